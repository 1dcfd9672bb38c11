#include "storage/op_nodes.h"

#include <string.h>

const struct packed_field store_node_fields[] = {
    PACKED(store_node, id),       PACKED(store_node, holder),       PACKED(store_node, host),
    PACKED(store_node, place),    PACKED(store_node, zones),        PACKED(store_node, renewed_ms),
    PACKED(store_node, lease_ms), PACKED(store_node, remaining_ms), { 0 },
};
DEFINE_PACKING(store_node)

static const struct packed_field store_assigned_fields[] = {
    PACKED(store_assigned, instance_id),
    PACKED(store_assigned, waiting),
    PACKED(store_assigned, claimed),
    { 0 },
};
DEFINE_PACKING(store_assigned)

bool store_node_is_live(const struct store_node *node)
{
    return node->remaining_ms > 0 && strcmp(node->holder, HOLDER_LEFT) != 0 &&
           strcmp(node->holder, HOLDER_REVOKED) != 0;
}

bool store_node_runs(const struct store_node *node, const char *zone)
{
    for (struct wire zones = { .rest = node->zones }; wire_more(&zones);)
        if (strcmp(wire_text(&zones), zone) == 0)
            return true;
    return false;
}
