/* server/queue/admin/resumption.h - makes the mail that a user's or sender's pause put off due,
 * once that pause has ended. A record in the store says that this is owed, so a restart only delays
 * it. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_RESUMPTION_H
#define GODWIT_SERVER_QUEUE_ADMIN_RESUMPTION_H

#include "server/queue/client/context.h"

void resumption_start(const struct queue_context *given);
void resumption_stop(void);
void resumption_add(const char *kind, const char *name); /* The kind is "user" or "sender". */

#endif
