/* storage/tenant_shelves.h - where tenants are stored. server/queue/tenant/journal.h says how. */
#ifndef GODWIT_STORAGE_TENANT_SHELVES_H
#define GODWIT_STORAGE_TENANT_SHELVES_H

#include <inttypes.h>
#include <stdio.h>

#define TENANT_SHELF "tenants"         /* Changes as JSON, by their serial numbers. */
#define TENANT_KEY_SHELF "tenant-keys" /* Private DKIM keys as PEM text. */

struct change_key {
    char text[24];
};

static inline struct change_key change_key(int64_t serial)
{
    struct change_key key;
    snprintf(key.text, sizeof key.text, "%016" PRId64, serial);
    return key;
}

#endif
