#include "server/queue/client/shared_counts.h"

#include <assert.h>
#include <string.h>

/* It exists while it has counts that are not stored. */
struct key_counts {
    struct shared_record record;
    struct index_entry entry;
    struct shared_counts *table;
    int64_t gathering[SHARED_COUNTS_LIMIT], storing[SHARED_COUNTS_LIMIT];
    char key[];
};

static void begin(struct shared_record *record)
{
    struct key_counts *counts = CONTAINER_OF(record, struct key_counts, record);
    memcpy(counts->storing, counts->gathering, sizeof counts->storing);
    memset(counts->gathering, 0, sizeof counts->gathering);
}

static void apply(struct shared_record *record, json_t *value)
{
    const struct key_counts *counts = CONTAINER_OF(record, struct key_counts, record);
    const char *const *names = counts->table->names;
    for (int i = 0; i < counts->table->name_count; i++)
        if (counts->storing[i] != 0)
            json_set_int(value, names[i], json_get_int(value, names[i]) + counts->storing[i]);
}

static void on_stored(struct shared_record *record, const json_t *value)
{
    struct key_counts *counts = CONTAINER_OF(record, struct key_counts, record);
    if (!shared_record_is_idle(record))
        return;
    index_remove(&counts->table->unstored, &counts->entry);
    counts->table->unstored_count--;
    shared_record_end(record);
    free(counts);
}

static struct key_counts *counts_new(struct shared_counts *table,
                                     const struct queue_context *context, const char *key)
{
    assert(table->name_count <= SHARED_COUNTS_LIMIT);
    table->kind = (struct shared_record_kind){ table->shelf, begin, apply, on_stored };
    size_t size = strlen(key) + 1;
    struct key_counts *counts = xcalloc(1, sizeof *counts + size);
    memcpy(counts->key, key, size);
    counts->table = table;
    counts->record = (struct shared_record){
        .kind = &table->kind, .context = context, .key = counts->key, .keep_ms = table->keep_ms
    };
    index_add(&table->unstored, &counts->entry, span_of(counts->key), counts);
    table->unstored_count++;
    return counts;
}

bool shared_counts_has_unstored(const struct shared_counts *table, const char *key)
{
    return index_find(&table->unstored, span_of(key)) != NULL;
}

void shared_counts_add(struct shared_counts *table, const struct queue_context *context,
                       const char *key, int which, int64_t count)
{
    struct key_counts *counts = index_find(&table->unstored, span_of(key));
    if (counts == NULL)
        counts = counts_new(table, context, key);
    counts->gathering[which] += count;
    shared_record_store_soon(&counts->record);
}

void shared_counts_sum(const struct shared_counts *table, json_t *object, struct span value)
{
    json_t *counts = value.len > 0 ? json_read(value, NULL) : NULL;
    for (int i = 0; i < table->name_count; i++) {
        const char *name = table->names[i];
        json_set_int(object, name, json_get_int(object, name) + json_get_int(counts, name));
    }
    json_decref(counts);
}
