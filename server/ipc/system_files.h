/* server/ipc/system_files.h - this process's copies of the system files that may change while
 * godwit runs. A confined child could not open a file that has been replaced, so the master watches
 * them and sends each new version. */
#ifndef GODWIT_SERVER_IPC_SYSTEM_FILES_H
#define GODWIT_SERVER_IPC_SYSTEM_FILES_H

#include "base/buf.h"

enum system_file { SYSTEM_RESOLV_CONF, SYSTEM_HOSTS, SYSTEM_PASSWD, SYSTEM_FILES };

/* Read at the first use, and empty if that fails. Valid until the loop's next turn. */
struct span system_file(enum system_file which);
unsigned system_file_version(enum system_file which); /* Differs after each change. */
void system_file_replace(enum system_file which, struct span bytes);
/* For the master: reads the file again if it has changed, and then returns true. */
bool system_file_refresh(enum system_file which);

#endif
