/* storage/mongo/inventory.h - the operations of storage/inventory.h. */
#ifndef GODWIT_STORAGE_MONGO_INVENTORY_H
#define GODWIT_STORAGE_MONGO_INVENTORY_H

#include "storage/inventory_backend.h"
#include "storage/mongo/mongo.h"

/* listing.c */
store_op_fn mongo_list_messages, mongo_list_chunks, mongo_list_strays;

/* inventory.c */
store_op_fn mongo_list_users, mongo_list_expired, mongo_next_shelf, mongo_count_queue,
    mongo_add_rows, mongo_set_envelope, mongo_hasten, mongo_trim, mongo_expire_markers;

#endif
