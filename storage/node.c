#include "storage/node.h"

#include <string.h>

void store_node_put(struct buf *out, const struct store_node *node)
{
    wire_put_text(out, node->id);
    wire_put_text(out, node->holder);
    wire_put_text(out, node->host);
    wire_put_text(out, node->place);
    wire_put_span(out, node->zones);
    wire_put_int(out, node->renewed_ms);
    wire_put_int(out, node->lease_ms);
    wire_put_int(out, node->remaining_ms);
}

bool store_node_next(struct wire *nodes, struct store_node *node)
{
    if (!wire_more(nodes))
        return false;
    node->id = wire_text(nodes);
    node->holder = wire_text(nodes);
    node->host = wire_text(nodes);
    node->place = wire_text(nodes);
    node->zones = wire_span(nodes);
    node->renewed_ms = wire_int(nodes);
    node->lease_ms = wire_int(nodes);
    node->remaining_ms = wire_int(nodes);
    return !nodes->bad;
}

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

void store_assigned_put(struct buf *out, const struct store_assigned *assigned)
{
    wire_put_text(out, assigned->instance_id);
    wire_put_int(out, assigned->waiting);
    wire_put_int(out, assigned->claimed);
}

bool store_assigned_next(struct wire *counts, struct store_assigned *assigned)
{
    if (!wire_more(counts))
        return false;
    assigned->instance_id = wire_text(counts);
    assigned->waiting = wire_int(counts);
    assigned->claimed = wire_int(counts);
    return !counts->bad;
}
