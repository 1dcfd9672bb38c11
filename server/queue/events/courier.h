/* server/queue/events/courier.h - empties an outbox: reads a few records, posts them, and drops
 * them once they are taken. It holds one request's worth, however long the backlog. Each node posts
 * its own records, and the live node whose name sorts first also those of nodes that are gone.
 *
 * A batch that is refused for what it holds is sifted: posted in ever smaller parts, until each
 * entry has been taken or is known to be refused. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_COURIER_H
#define GODWIT_SERVER_QUEUE_EVENTS_COURIER_H

#include "server/queue/events/outbox.h"

struct courier *courier_new(struct outbox *outbox); /* Borrows it. */
void courier_free(struct courier **handle);

void courier_wake(struct courier *courier);  /* A record was stored. */
void courier_hurry(struct courier *courier); /* The settings are new: ends any back-off. */

#endif
