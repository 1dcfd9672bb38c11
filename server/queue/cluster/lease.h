/* server/queue/cluster/lease.h - this node's right to its instanceId in a MongoDB queue, and so to
 * the rows that bear it. While the lease is in doubt, the writer's client and the fence hold
 * everything back. If it proves lost, so is every claim in memory: the process exits, and all start
 * afresh. */
#ifndef GODWIT_SERVER_QUEUE_CLUSTER_LEASE_H
#define GODWIT_SERVER_QUEUE_CLUSTER_LEASE_H

#include "server/queue/client/context.h"
#include "storage/op.h"

int64_t lease_length_ms(void);

/* `renewed` gets every node, packed, after each renewal. */
void lease_start(const struct queue_context *queue, void (*renewed)(struct span nodes),
                 void (*may_deliver)(void));
void lease_renew_now(void);  /* So that the others learn which zones this node runs. */
bool lease_is_awaited(void); /* It has been asked for, and not yet granted. */
/* Call it until it is true, which is at once if no lease was taken. */
bool lease_give_up(void);

#endif
