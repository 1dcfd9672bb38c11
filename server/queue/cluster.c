#include "server/queue/cluster.h"

#include <string.h>

#include "server/queue/queue.h"

const struct cluster_node *cluster_node_at(size_t index)
{
    static struct cluster_node self;
    self = (struct cluster_node){ queue.config->queue.instance_id, .live = true, .self = true };
    return index == 0 ? &self : NULL;
}

size_t cluster_live_nodes(void)
{
    return 1;
}

bool cluster_node_is_live(const char *instance_id)
{
    return strcmp(instance_id, queue.config->queue.instance_id) == 0;
}

bool cluster_zone_is_run(const char *zone)
{
    return config_zone(queue.config, zone) != NULL;
}

bool cluster_zone_is_run_elsewhere(const char *zone)
{
    return false;
}
