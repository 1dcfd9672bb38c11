/* storage/op_nodes.h - the operations on the leases of nodes that share a queue. All times are by
 * the store's clock. A store that cannot be shared gives STORE_UNSUPPORTED. */
#ifndef GODWIT_STORAGE_OP_NODES_H
#define GODWIT_STORAGE_OP_NODES_H

#include "storage/fields.h"

/* Any other holder is the random name of one queue process. */
#define HOLDER_LEFT "left"
#define HOLDER_REVOKED "revoked"

struct store_node {
    const char *id, *holder, *host;
    const char *place; /* Equal only where one godwit's lock keeps another from starting. */
    struct span zones; /* The names of those that it runs, each packed by wire_put_text(). */
    int64_t renewed_ms, lease_ms;
    int64_t remaining_ms; /* Read only; 0 or less once the lease has lapsed. */
};

void store_node_put(struct buf *out, const struct store_node *item);
bool store_node_next(struct wire *items, struct store_node *item);
bool store_node_is_live(const struct store_node *node);
bool store_node_runs(const struct store_node *node, const char *zone);

extern const struct packed_field store_node_fields[];

/* Writes the node as renewed now, on condition that `holder` still holds it, or else gives
 * STORE_LOST. Either way it replies every store_node. It must come first in its batch. */
struct store_renew {
    struct store_node node;
    const char *holder;
    bool may_take; /* It also succeeds if there is no such node, or one with that renewed_ms. */
};

/* Revokes the node's lease, or gives STORE_LOST if that was renewed since. Then frees the rows that
 * the node claimed before its lease ended, and replies how many. STORE_MORE until none is left and
 * the node is forgotten. */
struct store_adopt {
    struct store_node node;
    bool without_lease; /* The instance has none, so it is given a revoked one. */
    int64_t limit;
};

/* Frees an instance's unclaimed rows that are due, and replies how many. */
struct store_adopt_due {
    const char *instance_id;
    struct span zones; /* As in store_node. */
    int64_t due_by_ms, limit;
};

/* The rows that are assigned to one instance. */
struct store_assigned {
    const char *instance_id;
    int64_t waiting, claimed;
};

void store_assigned_put(struct buf *out, const struct store_assigned *item);
bool store_assigned_next(struct wire *items, struct store_assigned *item);

#endif
