/* server/queue/queue.h - what the parts of the queue process share. A delivery passes through
 *     ingest -> flow -> schedule -> attempt <-> senders -> outcome (-> notice) -> delivery,
 * and every change that they want made to the store goes down one of the two lanes. */
#ifndef GODWIT_SERVER_QUEUE_QUEUE_H
#define GODWIT_SERVER_QUEUE_QUEUE_H

#include "server/config/config.h"
#include "server/queue/client/store_client.h"

struct queue {
    const struct config *config; /* A reload replaces it: keep no pointer into it across turns. */
    struct store_client *writer, *reader;
    bool opened; /* The store has answered, so its tables and indexes exist. */
};

extern struct queue queue;

/* Every time in a row is by the store's clock, so that a node with a wrong one expires nothing. */
int64_t queue_now_ms(void);

/* Call when some work has ended: in a drain, it may have been the last. */
void queue_progressed(void);

#endif
