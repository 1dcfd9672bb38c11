/* server/master/reload_waiters.h - those who wait to hear what becomes of a reload; see
 * server/ipc/reload_socket.h. Only root and the master's own user may wait. Each is told of the
 * first reload that reads the settings after it has connected. */
#ifndef GODWIT_SERVER_MASTER_RELOAD_WAITERS_H
#define GODWIT_SERVER_MASTER_RELOAD_WAITERS_H

#include "base/buf.h"

/* Needs the loop. On failure, error gets a line. */
bool reload_waiters_listen(struct buf *error);

/* Call this before the settings are read, and one of the next two before the loop runs again. */
void reload_waiters_gather(void);
void reload_waiters_refused(struct span reasons);
void reload_waiters_accepted(void);

/* For those whose reload was accepted. */
void reload_waiters_done(void);
void reload_waiters_failed(struct span reasons);

#endif
