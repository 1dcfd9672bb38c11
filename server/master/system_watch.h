/* server/master/system_watch.h - notices when /etc/resolv.conf or the like changes, since a
 * confined child cannot open a file that has been replaced. */
#ifndef GODWIT_SERVER_MASTER_SYSTEM_WATCH_H
#define GODWIT_SERVER_MASTER_SYSTEM_WATCH_H

#include "server/ipc/system_files.h"

/* Looks now, and then every second. */
void system_watch_start(void (*changed)(enum system_file file));

#endif
