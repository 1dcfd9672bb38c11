/* server/queue/dispatch/senders.h - the queue's side of the sender processes: hands out jobs, feeds
 * them their bodies, and takes back at once whatever a dead sender held. A slot stays with the
 * sender that got its first job. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_SENDERS_H
#define GODWIT_SERVER_QUEUE_DISPATCH_SENDERS_H

#include "server/queue/dispatch/sources.h"

/* Takes over a sender's channel; it names its zone itself. */
void senders_attach(const struct queue_context *queue, int fd);
bool senders_attached(void);
/* Whether all of the zone's senders return their jobs, for lack of descriptors, ports or memory. */
bool senders_are_short(const char *zone_name);

/* Takes over a loaded delivery and those that share its transaction. Its zone must have capacity,
 * and its slot must be new or still be open. */
void senders_give(struct delivery *leader, struct deliveries *companions,
                  const struct sources *sources);
void senders_close_slot(int64_t id);

#endif
