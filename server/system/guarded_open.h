/* server/system/guarded_open.h - open() for root. Whoever can write to a folder can leave a link in
 * it, and so choose which file root appends to or gives away. */
#ifndef GODWIT_SERVER_SYSTEM_GUARDED_OPEN_H
#define GODWIT_SERVER_SYSTEM_GUARDED_OPEN_H

#include <sys/types.h>

/* As open(), but root fails with EMLINK at a symbolic link, or a file with several names, in any
 * folder on the way that is not root's alone. */
int guarded_open(const char *path, int flags, mode_t mode);
const char *guarded_open_error(int error); /* As strerror(). */

#endif
