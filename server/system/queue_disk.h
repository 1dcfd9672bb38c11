/* server/system/queue_disk.h - the room on the embedded queue's disk, for a process whose account
 * may be unable to reach the queue's folder, as `nobody` is in a home folder. */
#ifndef GODWIT_SERVER_SYSTEM_QUEUE_DISK_H
#define GODWIT_SERVER_SYSTEM_QUEUE_DISK_H

#include <stdint.h>

/* Call it before the change of account. What it keeps can neither list nor lock the folder. */
void queue_disk_open(const char *folder);
/* In bytes, or INT64_MAX if that is unknown. The kernel answers from memory, without blocking. */
int64_t queue_disk_room(void);
int64_t queue_disk_size(void); /* Likewise, with what is in use. */

#endif
