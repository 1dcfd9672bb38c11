/* server/master/supervisor.h - tells whoever started godwit how it is doing: the command that waits
 * for --daemon, and systemd through NOTIFY_SOCKET. */
#ifndef GODWIT_SERVER_MASTER_SUPERVISOR_H
#define GODWIT_SERVER_MASTER_SUPERVISOR_H

#include "base/buf.h"

/* Returns only in the daemon, unless it fails. The calling process exits once the daemon is ready,
 * or has ended, with the daemon's status. */
bool supervisor_detach(struct buf *error);

void supervisor_ready(void);
void supervisor_reloading(void);
void supervisor_reload_failed(struct span lines); /* systemctl status shows the first. */
void supervisor_stopping(void);
/* Logs why godwit cannot start, and also shows it on the stderr that it was started with. */
void supervisor_start_failed(struct span lines);

#endif
