/* storage/inventory_backend.h - what a back end gives to the operations of storage/inventory.h.
 * Failures are as in storage/backend.h. */
#ifndef GODWIT_STORAGE_INVENTORY_BACKEND_H
#define GODWIT_STORAGE_INVENTORY_BACKEND_H

#include "storage/backend.h"
#include "storage/inventory.h"

enum { CHUNKS_LISTED = 16 };

/* By kind. NULL where the store has nothing to say or do. */
typedef bool inventory_fn(struct store *store, struct store_op *op);
extern inventory_fn *const embedded_inventory[STORE_OP_KINDS];
extern inventory_fn *const mongo_inventory[STORE_OP_KINDS];

bool inventory_run(struct store *store, struct store_op *op);

struct listing_budget {
    int64_t count, bytes;
};

/* Counts the message in, or cuts the listing short before it. A body counts whole even if it is not
 * at hand, so that working through one reply takes a bounded time. */
bool listing_admits(struct listing_budget *budget, struct store_op *op,
                    const struct store_message *message);

#endif
