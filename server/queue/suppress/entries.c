#include "server/queue/suppress/entries.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/bloom.h"

#define OPERATOR "-"

bool owner_find(const char *tenant, struct owner *owner)
{
    const struct tenant *found = tenant != NULL ? tenant_find(tenant) : NULL;
    *owner = (struct owner){ OPERATOR };
    if (found != NULL)
        snprintf(owner->text, sizeof owner->text, "%s:%s", found->name, found->id);
    return tenant == NULL || found != NULL;
}

bool owner_exists(struct span owner)
{
    if (span_is(owner, OPERATOR))
        return true;
    char name[TENANT_NAME_LIMIT + 1];
    span_copy(name, sizeof name, span_cut(&owner, ':'));
    const struct tenant *tenant = tenant_find(name);
    return tenant != NULL && span_is(owner, tenant->id);
}

void entry_prefix(const struct owner *owner, const char *address, struct buf *out)
{
    buf_printf(out, "%s\t", owner->text);
    if (address != NULL)
        buf_printf(out, "%s\t", address);
}

void entry_key(const struct owner *owner, const struct suppression_entry *entry, struct buf *out)
{
    entry_prefix(owner, entry->address, out);
    buf_printf(out, "%s\t%s", entry->list, suppression_reason_name(entry->reason));
}

uint64_t entry_hash(struct span key)
{
    struct span rest = key;
    span_cut(&rest, '\t');
    span_cut(&rest, '\t');
    return bloom_hash(span_head(key, key.len - rest.len));
}

void entry_pack(const struct suppression_entry *entry, int64_t now_ms, struct buf *value)
{
    buf_printf(value, "%" PRId64 " %" PRId64, entry->created_ms, now_ms);
}

static int64_t next_time(struct span *value)
{
    uint64_t time_ms;
    return span_to_u64(span_cut(value, ' '), &time_ms) ? (int64_t)time_ms : 0;
}

bool entry_unpack(const struct store_record *record, struct suppression_entry *entry)
{
    struct span key = span_of(record->key), value = record->value;
    span_cut(&key, '\t');
    span_copy(entry->address, sizeof entry->address, span_cut(&key, '\t'));
    span_copy(entry->list, sizeof entry->list, span_cut(&key, '\t'));
    entry->created_ms = next_time(&value);
    entry->expires_ms = record->expires_ms;
    return suppression_reason_read(key, &entry->reason);
}

int64_t entry_stored_ms(const struct store_record *record)
{
    struct span value = record->value;
    next_time(&value);
    return next_time(&value);
}
