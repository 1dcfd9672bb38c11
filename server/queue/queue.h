/* server/queue/queue.h - what the parts of the queue process share. A delivery passes through
 *     ingest -> flow -> schedule -> attempt <-> senders -> outcome (-> notice) -> delivery,
 * and every change that they want made to the store goes down one of the two lanes. */
#ifndef GODWIT_SERVER_QUEUE_QUEUE_H
#define GODWIT_SERVER_QUEUE_QUEUE_H

#include "server/queue/client/context.h"

extern struct queue_context queue;

/* Every time in a row is by the store's clock, so that a node with a wrong one expires nothing. */
int64_t queue_now_ms(void);

/* Call when some work has ended: in a drain, it may have been the last. */
void queue_progressed(void);

#endif
