/* server/queue/dispatch/attempt.h - takes a delivery from its flow to a sender, and back: loads the
 * message, chooses the source address, asks the limits, and gathers the recipients that can go with
 * it. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_ATTEMPT_H
#define GODWIT_SERVER_QUEUE_DISPATCH_ATTEMPT_H

#include "server/ipc/link.h"
#include "server/queue/dispatch/flow.h"

void attempt_begin(struct flow *flow); /* With the first of its window. */
/* Takes over a delivery that a sender was given. */
void attempt_end(struct delivery *delivery, const struct outcome *outcome);

#endif
