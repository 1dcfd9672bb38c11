/* server/queue/client/context.h - what the queue process hands to each of its parts: the settings,
 * the clients of the two store workers, and the time. It lasts as long as the process. A module
 * gets it when it is started, or from the object that it works on. */
#ifndef GODWIT_SERVER_QUEUE_CLIENT_CONTEXT_H
#define GODWIT_SERVER_QUEUE_CLIENT_CONTEXT_H

#include "server/config/config.h"
#include "server/queue/client/store_client.h"

struct queue_context {
    const struct config *config; /* A reload replaces it: keep no pointer into it across turns. */
    struct store_client *writer, *reader;
    struct metrics *metrics;  /* See server/queue/events/metrics.h. */
    bool opened;              /* The store has answered, so its tables and indexes exist. */
    void (*progressed)(void); /* Call it when some work has ended: a drain may be waiting. */
};

/* Every time in a row is by the store's clock, so that a node with a wrong one expires nothing. */
static inline int64_t context_now_ms(const struct queue_context *context)
{
    return store_client_now_ms(context->writer);
}

#endif
