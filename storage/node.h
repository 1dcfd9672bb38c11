/* storage/node.h - the leases of the nodes that share a MongoDB queue. In these operations `value`
 * is a packed store_node, and all times are by the database's clock.
 *
 * STORE_RENEW: id, value, opens. Writes the node, as renewed now, on condition that its holder is
 *     still `id`; with `opens` also if there is none, or if its renewed_ms is still the given one.
 *     Otherwise STORE_LOST. Either way it replies every node.
 * STORE_ADOPT: value, opens, limit. Revokes the node's lease, or gives STORE_LOST if that was
 *     renewed since; with `opens` it makes a revoked one for an instance that has none. Then frees
 *     the rows that the node claimed before its lease ended, and replies how many. STORE_MORE until
 *     none is left and the node is forgotten.
 * STORE_ADOPT_DUE: value, time_ms, limit. Frees the node's unclaimed rows in `zones` that are due
 *     by then, and replies how many. STORE_MORE if the limit cut it short.
 * STORE_COUNT_ASSIGNED: replies a store_assigned for each instance that has rows. */
#ifndef GODWIT_STORAGE_NODE_H
#define GODWIT_STORAGE_NODE_H

#include "base/wire.h"

/* Any other holder is the random name of one queue process. */
#define HOLDER_LEFT "left"
#define HOLDER_REVOKED "revoked"

/* Texts are borrowed and never NULL once unpacked. */
struct store_node {
    const char *id, *holder, *host;
    const char *place; /* Equal only where one godwit's lock keeps another from starting. */
    struct span zones; /* The names of those that it runs, each packed by wire_put_text(). */
    int64_t renewed_ms, lease_ms;
    int64_t remaining_ms; /* Read only; 0 or less once the lease has lapsed. */
};

void store_node_put(struct buf *out, const struct store_node *node);
bool store_node_next(struct wire *nodes, struct store_node *node); /* False at the end. */
bool store_node_is_live(const struct store_node *node);
bool store_node_runs(const struct store_node *node, const char *zone);

/* The rows that are assigned to one instance. */
struct store_assigned {
    const char *instance_id;
    int64_t waiting, claimed;
};

void store_assigned_put(struct buf *out, const struct store_assigned *assigned);
bool store_assigned_next(struct wire *counts, struct store_assigned *assigned);

#endif
