/* server/queue/admin/admin.h - the queue process's side of seeing and steering the queue: the
 * handlers of server/ipc/routes.list, and what they keep in memory. Only queue.c depends on it. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_ADMIN_H
#define GODWIT_SERVER_QUEUE_ADMIN_ADMIN_H

#include "server/queue/client/context.h"

void admin_start(const struct queue_context *given);
void admin_stop(void);

#endif
