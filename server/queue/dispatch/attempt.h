/* server/queue/dispatch/attempt.h - takes a delivery from the scheduler to a sender, and back.
 * Routing loads its message, screens it and chooses its source address. It may then wait for long,
 * with its message unloaded, so all of that is checked again when it is sent. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_ATTEMPT_H
#define GODWIT_SERVER_QUEUE_DISPATCH_ATTEMPT_H

#include "server/ipc/link.h"
#include "server/queue/mail/delivery.h"

void attempt_route(struct delivery *delivery);                                /* For SCHED_ROUTE. */
void attempt_begin(struct delivery *leader, int64_t slot, bool slot_is_open); /* For SCHED_SEND. */
/* Takes over a delivery that a sender was given. */
void attempt_end(struct delivery *delivery, const struct outcome *outcome);

#endif
