/* storage/inventory_backend.h - what back ends share for the operations of storage/inventory.h.
 * Failures are as in storage/backend.h. */
#ifndef GODWIT_STORAGE_INVENTORY_BACKEND_H
#define GODWIT_STORAGE_INVENTORY_BACKEND_H

#include "storage/backend.h"
#include "storage/inventory.h"

enum { CHUNKS_LISTED = 16 };

struct listing_budget {
    int64_t count, bytes;
};

/* Counts the message in, or cuts the listing short before it. A body counts whole even if it is not
 * at hand, so that working through one reply takes a bounded time. */
bool listing_admits(struct listing_budget *budget, struct store_op *op,
                    const struct store_message *message);

#endif
