/* server/sender/pool.h - every connection of a sender starts and ends here, so that there are
 * not more than its limit, counting those that are idle or saying goodbye. */
#ifndef GODWIT_SERVER_SENDER_POOL_H
#define GODWIT_SERVER_SENDER_POOL_H

#include "server/sender/connection.h"
#include "server/sender/slots.h"

struct pool_waiter {
    bool waiting;
    loop_fn *room;
    void *arg;
    TAILQ_ENTRY(pool_waiter) link;
};

TAILQ_HEAD(connection_list, connection);

struct pool {
    const struct zone_config *zone;
    int64_t limit, open, waiting, quitting_count;
    struct connection_list idle; /* Most recently used first. */
    struct connection_list quitting;
    TAILQ_HEAD(, pool_waiter) waiters;
    struct task admit;
    struct timer report;
    bool closing;
    struct task *on_empty;
};

/* on_empty is scheduled whenever the last connection goes. Both are borrowed. */
void pool_init(struct pool *pool, const struct zone_config *zone, struct task *on_empty);
/* It starts as the zone's `connections`. Those in use are left to finish when it falls. */
void pool_set_limit(struct pool *pool, int64_t limit);
/* Closes the slot's connection now if the slot has no job, and otherwise only marks it. */
void pool_close_slot(struct sender_slot *slot);
void pool_close(struct pool *pool); /* Keeps no idle connection from now on. */
void pool_free(struct pool *pool);  /* Drops what it holds; none may be out. */

/* The connection that the route's mail might reuse, or NULL. A slot's may be busy with its
 * current job. */
struct connection *pool_find(struct pool *pool, const struct route *route);
void pool_take(struct connection *idle);
/* Whether the connection could carry another transaction after those that it has begun. */
bool pool_would_keep(const struct connection *connection);

/* Calls room from the loop once a connection may be opened, closing an idle one if need be. */
void pool_wait(struct pool *pool, struct pool_waiter *waiter, loop_fn *room, void *arg);
void pool_cancel(struct pool *pool, struct pool_waiter *waiter); /* Harmless if not waiting. */
/* Only from inside `room`. */
struct connection *pool_open(struct pool *pool, const struct route *route,
                             const struct target *target);

/* What can become of a connection that its user is done with. */
enum connection_fate {
    CONNECTION_REUSE, /* It is ready for MAIL. */
    CONNECTION_QUIT,  /* It is between commands. */
    CONNECTION_DROP,  /* Anything else. */
};

void pool_return(struct connection **handle, enum connection_fate fate); /* Clears it. */

#endif
