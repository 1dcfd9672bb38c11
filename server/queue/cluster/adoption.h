/* server/queue/cluster/adoption.h - frees another instance's rows, a slice at a time, for any node
 * to claim. One that fails is not repeated from here: the next look at the nodes begins it again.
 */
#ifndef GODWIT_SERVER_QUEUE_CLUSTER_ADOPTION_H
#define GODWIT_SERVER_QUEUE_CLUSTER_ADOPTION_H

#include "server/ipc/methods.h"
#include "server/queue/cluster/cluster.h"

/* Each of these two does nothing while it is under way for that node. */
void adopt_lapsed(const struct store_node *node);
void adopt_due(const char *instance_id, struct span zone_names);

/* node is NULL for an instance that has no lease. Answers when it is over, or after a few seconds
 * with "done": false, and then goes on. */
void adopt_on_command(const char *instance_id, const struct store_node *node,
                      struct question *question);

void adoptions_start(const struct queue_context *queue, const struct cluster_events *listener);
void adoptions_stop(void);

#endif
