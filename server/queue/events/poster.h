/* server/queue/events/poster.h - empties an outbox: reads a few records, posts them, and drops
 * them once they are taken. It holds one request's worth, however long the backlog. Each node posts
 * its own records, and the live node whose name sorts first also those of nodes that are gone.
 *
 * A batch that is refused for what it holds is sifted: posted in ever smaller parts, until each
 * entry has been taken or is known to be refused. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_POSTER_H
#define GODWIT_SERVER_QUEUE_EVENTS_POSTER_H

#include "server/queue/events/outbox.h"

struct poster *poster_new(const struct queue_context *context,
                          struct outbox *outbox); /* Borrows it. */
void poster_free(struct poster **handle);

void poster_wake(struct poster *poster);  /* A record was stored. */
void poster_hurry(struct poster *poster); /* The settings are new: ends any back-off. */
/* Looks for records that it has not heard of. An outbox of the operator's does so by itself. */
void poster_patrol(struct poster *poster);

#endif
