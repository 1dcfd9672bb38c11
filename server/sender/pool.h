/* server/sender/pool.h - every connection of a sender starts and ends here, and rests here between
 * jobs. How many there are is the queue's to decide, by the slots that it lends. */
#ifndef GODWIT_SERVER_SENDER_POOL_H
#define GODWIT_SERVER_SENDER_POOL_H

#include "server/sender/connection.h"
#include "server/sender/slots.h"

TAILQ_HEAD(connection_list, connection);

struct pool {
    const struct zone_config *zone;
    int64_t open;
    struct connection_list idle, quitting;
    struct timer report;
    bool closing;
    struct task *on_empty;
};

/* on_empty is scheduled whenever the last connection goes. Both are borrowed. */
void pool_init(struct pool *pool, const struct zone_config *zone, struct task *on_empty);
/* Closes the slot's connection now if the slot has no job, and otherwise only marks it. */
void pool_close_slot(struct sender_slot *slot);
void pool_close(struct pool *pool); /* Keeps no idle connection from now on. */
void pool_free(struct pool *pool);  /* Drops what it holds; none may be out. */

struct connection *pool_open(struct pool *pool, const struct route *route,
                             const struct target *target);
void pool_take(struct connection *idle);
/* Whether the connection could carry another transaction after those that it has begun. */
bool pool_would_keep(const struct connection *connection);

/* What can become of a connection that its user is done with. */
enum connection_fate {
    CONNECTION_REUSE, /* It is ready for MAIL. */
    CONNECTION_QUIT,  /* It is between commands. */
    CONNECTION_DROP,  /* Anything else. */
};

void pool_return(struct connection **handle, enum connection_fate fate); /* Clears it. */

#endif
