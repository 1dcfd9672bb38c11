/* server/queue/dispatch/senders.h - the queue's side of the sender processes: hands out jobs, feeds
 * them their bodies, and takes back at once whatever a dead sender held. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_SENDERS_H
#define GODWIT_SERVER_QUEUE_DISPATCH_SENDERS_H

#include "server/queue/dispatch/sources.h"

/* One zone's senders. A zeroed pool is empty. */
struct sender_pool {
    LIST_HEAD(, sender) senders;
    size_t capacity;
    size_t spare; /* Jobs that may be given beyond that; see crowding.h. */
};

void senders_attach(int fd); /* Takes over a sender's channel; it names its zone itself. */
bool senders_attached(void);

size_t senders_room(const struct sender_pool *pool);
bool sender_has_room(const struct sender *sender);
/* Takes over a loaded delivery and those that share its transaction. The pool must have room. */
void senders_give(struct sender_pool *pool, struct delivery *leader, struct deliveries *companions,
                  const struct sources *sources);
void senders_close_line(struct sender *sender, int64_t line);

#endif
