/* server/queue/suppress/entries.h - scoped suppressions in the store. Each is one record, which
 * ZoneMTA never reads. Its key is its owner, address, list and reason, with a tab after each but
 * the last. So an owner's entries lie together, and one reason never replaces another. */
#ifndef GODWIT_SERVER_QUEUE_SUPPRESS_ENTRIES_H
#define GODWIT_SERVER_QUEUE_SUPPRESS_ENTRIES_H

#include "proto/suppression_entry.h"
#include "server/queue/client/context.h"
#include "server/queue/tenant/registry.h"

#define ENTRY_SHELF "suppressed"

/* A tenant's name and id, so that a later tenant of that name inherits nothing; or "-". */
struct owner {
    char text[TENANT_NAME_LIMIT + 1 + TENANT_ID_SIZE];
};

bool owner_find(const char *tenant, struct owner *owner); /* NULL is the operator. */
bool owner_exists(struct span owner);

/* Appends what the keys begin with of all the owner's entries, or of those for an address. */
void entry_prefix(const struct owner *owner, const char *address, struct buf *out);
void entry_key(const struct owner *owner, const struct suppression_entry *entry, struct buf *out);
uint64_t entry_hash(struct span key); /* Of its owner and address. */

void entry_pack(const struct suppression_entry *entry, int64_t now_ms, struct buf *value);
bool entry_unpack(const struct store_record *record, struct suppression_entry *entry);
int64_t entry_stored_ms(const struct store_record *record);

#endif
