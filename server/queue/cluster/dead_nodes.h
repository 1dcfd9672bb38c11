/* server/queue/cluster/dead_nodes.h - remembers the nodes that died, for a week. Adoption removes a
 * node's lease, so the adopter leaves a record in its place, which every node reads. */
#ifndef GODWIT_SERVER_QUEUE_CLUSTER_DEAD_NODES_H
#define GODWIT_SERVER_QUEUE_CLUSTER_DEAD_NODES_H

#include "base/json.h"
#include "server/queue/client/context.h"
#include "storage/op.h"

/* As last read: each is {id, host, renewed, zones, adoptedBy, adoptedAt, adopted}. A node that is
 * back has a lease as well. Borrowed until the loop's next turn; NULL before the first reading. */
const json_t *dead_nodes(void);
/* The reading is over before the reader answers any later request. */
void dead_nodes_read(const struct queue_context *context);

void dead_node_note(const struct queue_context *context, const struct store_node *lease,
                    int64_t adopted_rows);
void dead_node_forget(const struct queue_context *context, const char *instance_id,
                      request_done_fn *done, void *arg); /* done may be NULL. */

#endif
