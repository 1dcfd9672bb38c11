#include "base/memo.h"

#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"

struct memo_entry {
    struct index_entry by_key;
    TAILQ_ENTRY(memo_entry) link;
    int64_t expiry_ms;
    void *value;
    char key[];
};

static void discard(struct memo *memo, struct memo_entry *entry)
{
    index_remove(&memo->index, &entry->by_key);
    TAILQ_REMOVE(&memo->entries, entry, link);
    memo->count--;
    memo->free_value(entry->value);
    free(entry);
}

static struct memo_entry *find_fresh(struct memo *memo, struct span key)
{
    struct memo_entry *entry = index_find(&memo->index, key);
    if (entry == NULL || elapsed_ms() < entry->expiry_ms)
        return entry;
    discard(memo, entry);
    return NULL;
}

void memo_init(struct memo *memo, void (*free_value)(void *value))
{
    *memo = (struct memo){ .free_value = free_value };
    TAILQ_INIT(&memo->entries);
}

void memo_free(struct memo *memo)
{
    for (struct memo_entry *entry; (entry = index_any(&memo->index)) != NULL;)
        discard(memo, entry);
}

void memo_put(struct memo *memo, struct span key, void *value, int64_t ttl_ms)
{
    if (key.len > MEMO_KEY_LIMIT) {
        memo->free_value(value);
        return;
    }
    struct memo_entry *ousted = index_find(&memo->index, key);
    if (ousted != NULL || memo->count == MEMO_LIMIT)
        discard(memo, ousted != NULL ? ousted : TAILQ_FIRST(&memo->entries));

    struct memo_entry *entry = xmalloc(sizeof *entry + key.len);
    *entry = (struct memo_entry){ .expiry_ms = elapsed_ms() + ttl_ms, .value = value };
    memcpy(entry->key, key.ptr, key.len);
    index_add(&memo->index, &entry->by_key, (struct span){ entry->key, key.len }, entry);
    TAILQ_INSERT_TAIL(&memo->entries, entry, link);
    memo->count++;
}

void memo_replace(struct memo *memo, struct span key, void *value)
{
    struct memo_entry *entry = find_fresh(memo, key);
    memo->free_value(entry != NULL ? entry->value : value);
    if (entry != NULL)
        entry->value = value;
}

void *memo_get(struct memo *memo, struct span key)
{
    const struct memo_entry *entry = find_fresh(memo, key);
    return entry != NULL ? entry->value : NULL;
}

void memo_forget(struct memo *memo, struct span key)
{
    struct memo_entry *entry = index_find(&memo->index, key);
    if (entry != NULL)
        discard(memo, entry);
}
