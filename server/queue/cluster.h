/* server/queue/cluster.h - what this node knows of the nodes that share its queue, itself included.
 * The answers come from memory, and are a few seconds old at most. */
#ifndef GODWIT_SERVER_QUEUE_CLUSTER_H
#define GODWIT_SERVER_QUEUE_CLUSTER_H

#include <stdbool.h>
#include <stddef.h>

struct cluster_node {
    const char *instance_id;
    bool live; /* It holds a lease. A ZoneMTA instance holds none, and is not listed. */
    bool self;
};

/* NULL past the last. Valid until the loop's next turn. */
const struct cluster_node *cluster_node_at(size_t index);

size_t cluster_live_nodes(void); /* At least 1. */
bool cluster_node_is_live(const char *instance_id);
bool cluster_zone_is_run(const char *zone); /* By any live node. */
bool cluster_zone_is_run_elsewhere(const char *zone);

#endif
