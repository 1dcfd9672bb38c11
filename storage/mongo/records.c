/* storage/mongo/records.c - the shelves of records, in <gfs>.records as
 *     {_id: "SHELF/KEY", expires: <date or null>, value: <binary>}.
 * An index with a time to live removes those that have expired. */
#include <string.h>

#include "storage/mongo/mongo.h"

/* Returns a new filter. */
static bson_t *record_named(const struct store_change_record *change)
{
    char *name = xasprintf("%s/%s", change->shelf, change->record.key);
    bson_t *filter = BCON_NEW("_id", BCON_UTF8(name));
    free(name);
    return filter;
}

/* Writes are unordered, so only the last change to a key is made. */
static bool changed_later(struct store_batch batch, const struct store_op *op)
{
    const struct store_change_record *change = &op->change_record;
    for (const struct store_op *later = op + 1; later < batch.ops + batch.count; later++)
        if (store_op_changes_record(later) &&
            strcmp(later->change_record.record.key, change->record.key) == 0 &&
            strcmp(later->change_record.shelf, change->shelf) == 0)
            return true;
    return false;
}

#define BYTES(span)                                                                                \
    BCON_BIN(BSON_SUBTYPE_BINARY, (const uint8_t *)((span).len > 0 ? (span).ptr : ""),             \
             (uint32_t)(span).len)

static bson_t *record_fields(const struct store_record *record)
{
    return record->expires_ms != 0 ? BCON_NEW("expires", BCON_DATE_TIME(record->expires_ms),
                                              "value", BYTES(record->value))
                                   : BCON_NEW("expires", BCON_NULL, "value", BYTES(record->value));
}

bool mongo_change_records(struct mongo *db, struct store_batch batch)
{
    struct write update = { .verb = UPDATE, .collection = RECORDS };
    struct write delete = { .verb = DELETE, .collection = RECORDS };
    enum durability durability = FLUSHED;
    FOR_EACH_OP (op, batch) {
        if (store_op_rows(op).len > 0 && op->result != STORE_LOST)
            durability = BUFFERED; /* The rows' flush covers it. */
        if (!store_op_changes_record(op) || changed_later(batch, op))
            continue;
        bson_t *filter = record_named(&op->change_record);
        if (op->kind == STORE_PUT_RECORD)
            write_add_update(&update, filter, record_fields(&op->change_record.record), true);
        else
            write_add_delete(&delete, filter);
    }
    bool ok = write_run(db, &update, delete.count > 0 ? BUFFERED : durability, "records-update") &&
              write_run(db, &delete, durability, "records-delete");
    buf_free(&delete.items);
    return ok;
}

static bool reply_standing_value(struct mongo *db, struct store_op *op)
{
    bson_t *record, *options = bson_new();
    mongo_append_read_concern(db, options);
    bool ok = mongo_find_one(db, RECORDS, record_named(&op->change_record), options, &record);
    if (record != NULL)
        buf_append(&op->reply, get_bytes(record, "value"));
    bson_destroy(record);
    return ok;
}

/* A record that does not meet the filter makes the upsert collide with it. */
bool mongo_swap_records(struct mongo *db, struct store_batch batch)
{
    struct write update = { .verb = UPDATE, .collection = RECORDS };
    FOR_EACH_OP (op, batch) {
        if (op->kind != STORE_SWAP_RECORD)
            continue;
        const struct store_change_record *swap = &op->change_record;
        bson_t *filter = record_named(swap);
        BCON_APPEND(filter, "$or", "[", "{", "value", "{", "$in", "[", BYTES(swap->expected),
                    BYTES(swap->record.value), "]", "}", "}", "{", "expires", "{", "$lte",
                    BCON_DATE_TIME(mongo_now_ms(db)), "}", "}", "]");
        write_add_update(&update, filter, record_fields(&swap->record), true);
    }
    if (update.count == 0)
        return true;
    update.duplicates = xcalloc(update.count, sizeof(bool));
    bool ok = write_run(db, &update, FLUSHED, "records-swap");
    const bool *collided = update.duplicates;
    FOR_EACH_OP (op, batch) {
        if (!ok || op->kind != STORE_SWAP_RECORD)
            continue;
        if (*collided++)
            ok = reply_standing_value(db, op);
        else
            buf_append(&op->reply, op->change_record.record.value);
        op->result = ok ? STORE_DONE : STORE_AGAIN;
    }
    free(update.duplicates);
    return ok;
}

static bool reply_record(const bson_t *document, void *arg)
{
    struct store_op *op = arg;
    store_record_put(
        &op->reply,
        &(struct store_record){ get_text(document, "_id") + strlen(op->list_records.shelf) + 1,
                                get_number(document, "expires"), get_bytes(document, "value") });
    return store_count_reply(op, op->list_records.limit);
}

bool mongo_list_records(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    char *from = xasprintf("%s/%s", op->list_records.shelf, op->list_records.from_key);
    char *end = xasprintf("%s%c", op->list_records.shelf, '/' + 1);
    bson_t *filter =
        BCON_NEW("_id", "{", "$gte", BCON_UTF8(from), "$lt", BCON_UTF8(end), "}", "expires", "{",
                 "$not", "{", "$lte", BCON_DATE_TIME(mongo_now_ms(db)), "}", "}");
    free(from);
    free(end);
    bson_t *options = BCON_NEW("sort", "{", "_id", ONE, "}", "hint", "_id_", "limit",
                               BCON_INT64(op->list_records.limit));
    return mongo_find(db, RECORDS, filter, options, reply_record, op);
}
