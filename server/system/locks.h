/* server/system/locks.h - what keeps a second godwit off the same pidfile or queue.
 * Each lock is a descriptor, held until every copy is closed. `inherited` is the one from before an
 * upgrade, or -1, and is taken over. On failure the result is -1, with a line in error. */
#ifndef GODWIT_SERVER_SYSTEM_LOCKS_H
#define GODWIT_SERVER_SYSTEM_LOCKS_H

#include "server/system/account.h"

int pidfile_take(const char *path, int inherited, struct buf *error);
void pidfile_remove(const char *path, int fd); /* Closes fd. */

/* Also makes the embedded store's folder. Store workers keep a copy of this lock, and those of a
 * killed master take a moment to die, so this waits a few seconds before it gives up. */
int queue_lock_take(const struct queue_config *queue, const struct account *account, int inherited,
                    struct buf *error);
/* Whether the folder could be opened or made. Takes no lock and makes nothing. */
bool queue_lock_check(const struct queue_config *queue, struct buf *error);

#endif
