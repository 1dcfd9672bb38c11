/* server/queue/cluster/cluster.h - what this node knows of the nodes that share its queue, itself
 * included. The answers come from memory. They are a few seconds old at most, unless the store is
 * away. */
#ifndef GODWIT_SERVER_QUEUE_CLUSTER_CLUSTER_H
#define GODWIT_SERVER_QUEUE_CLUSTER_CLUSTER_H

#include "base/json.h"
#include "server/queue/client/context.h"
#include "storage/op.h"

struct cluster_node {
    const char *instance_id;
    bool live; /* It holds a lease. A ZoneMTA instance holds none, and is not listed. */
    bool self;
    struct store_node lease;
    int64_t lapsed_since; /* By elapsed_ms(), as this node has seen it; or 0. */
};

struct cluster_events {
    void (*may_deliver)(void);          /* The lease was in doubt, or not yet had, and now holds. */
    void (*adopting)(const char *node); /* What this asks of the writer precedes the adoption. */
    void (*adopted)(void);              /* Some rows have become anybody's. */
};

void cluster_start(const struct queue_context *queue, const struct cluster_events *events);
void cluster_configure(void); /* After a reload, and when a drain begins. */
/* The end of a drain. Call it until it is true: all is written, and the others have been told. */
bool cluster_leave(void);

/* NULL past the last, or if there is none. Valid until the loop's next turn. */
const struct cluster_node *cluster_node_at(size_t index);
const struct cluster_node *cluster_find_node(const char *instance_id);

json_t *cluster_dead_nodes(void); /* A new array: those of dead_nodes() that are not back. */

size_t cluster_live_nodes(void); /* At least 1. */
bool cluster_node_is_live(const char *instance_id);
bool cluster_zone_is_run(const char *zone); /* By any live node. */
bool cluster_zone_is_run_elsewhere(const char *zone);
/* Within the last hour a node left, or was found to be away. It may yet run its zones again. */
bool cluster_expects_node_back(void);

#endif
