/* storage/reach.h - what a MongoDB URI has the driver open and connect to, for the jails. */
#ifndef GODWIT_STORAGE_REACH_H
#define GODWIT_STORAGE_REACH_H

#include "base/buf.h"

struct store_reach {
    struct buf ports, files; /* Numbers and texts, as base/wire.h packs them. */
    bool logs_in, uses_kerberos;
};

struct store_reach store_reach_of(const char *uri);
void store_reach_free(struct store_reach *reach);

#endif
