/* storage/mongo/inventory.h - the parts of mongo_inventory; see storage/inventory.h. */
#ifndef GODWIT_STORAGE_MONGO_INVENTORY_H
#define GODWIT_STORAGE_MONGO_INVENTORY_H

#include "storage/inventory_backend.h"
#include "storage/mongo/mongo.h"

/* listing.c */
inventory_fn mongo_list_messages, mongo_list_chunks, mongo_list_strays;

#endif
