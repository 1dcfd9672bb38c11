/* storage/mongo/command.c - sends commands and reads what came of them.
 * Writes are plain commands: batches are replayed whole, so the driver's retries add only cost. */
#include <string.h>

#include "base/log.h"
#include "storage/bson_json.h"
#include "storage/mongo/mongo.h"

enum {
    DUPLICATE_KEY = 11000,
    COMMAND_BYTES = 8 << 20, /* A longer write is split; one document may still be up to 16 MB. */
    MAJORITY_TIMEOUT_MS = 10000,
};

void write_add(struct write *write, bson_t *document)
{
    bson_move_out(document, &write->items);
    write->count++;
}

void write_add_update(struct write *write, bson_t *filter, bson_t *change, bool upsert)
{
    /* Left to itself, the planner may prefer an index on `locked` and read a whole backlog. */
    bool many = get_bytes(filter, "_id").len > 0;
    write_add(write,
              BCON_NEW("q", BCON_DOCUMENT(filter), "u", "{", "$set", BCON_DOCUMENT(change), "}",
                       "upsert", BCON_BOOL(upsert), "multi", BCON_BOOL(many), "hint", "_id_"));
    bson_destroy(filter);
    bson_destroy(change);
}

void write_add_delete(struct write *write, bson_t *filter)
{
    write_add(write, BCON_NEW("q", BCON_DOCUMENT(filter), "limit", BCON_INT32(0)));
    bson_destroy(filter);
}

void mongo_append_write_concern(const struct mongo *db, bson_t *command, enum durability durability)
{
    bson_t concern;
    BSON_APPEND_DOCUMENT_BEGIN(command, "writeConcern", &concern);
    if (db->replicated) {
        BSON_APPEND_UTF8(&concern, "w", "majority");
        BSON_APPEND_INT32(&concern, "wtimeout", MAJORITY_TIMEOUT_MS);
    } else {
        BSON_APPEND_INT32(&concern, "w", 1);
    }
    if (durability == FLUSHED)
        BSON_APPEND_BOOL(&concern, "j", true);
    bson_append_document_end(command, &concern);
}

void mongo_append_read_concern(const struct mongo *db, bson_t *command)
{
    if (db->replicated)
        BCON_APPEND(command, "readConcern", "{", "level", "majority", "}");
}

static bool driver_failed(struct mongo *db, const char *message)
{
    return store_fail(&db->store, "MongoDB: %s", message);
}

bool mongo_command(struct mongo *db, bson_t *command, bson_t *reply)
{
    bson_error_t error;
    bool sent =
        mongoc_client_command_simple(db->client, db->database, command, NULL, reply, &error);
    bson_destroy(command);
    if (!sent)
        return driver_failed(db, error.message);
    if (bson_has_field(reply, "writeConcernError"))
        return driver_failed(db, get_text(reply, "writeConcernError.errmsg"));
    return true;
}

/* A write that is repeated collides with itself. In a unique index that an operator has made on
 * other fields, it is a different document that it collides with. */
static bool is_repeat(const struct write *write, const bson_t *error)
{
    static const char *const own_keys[] = { "keyPattern._id", "keyPattern.files_id",
                                            "keyPattern.filename" };
    if (get_number(error, "code") != DUPLICATE_KEY ||
        (write->verb != INSERT && write->collection != NODES && write->duplicates == NULL))
        return false;
    for (size_t i = 0; i < COUNT_OF(own_keys); i++)
        if (bson_has_field(error, own_keys[i]))
            return true;
    return !bson_has_field(error, "keyPattern") ||
           (bson_has_field(error, "keyPattern.id") &&
            (bson_has_field(error, "keyPattern.seq") ||
             bson_has_field(error, "keyPattern.recipient")));
}

static bool check_write_errors(struct mongo *db, struct write *write, size_t first,
                               const bson_t *reply)
{
    bson_iter_t errors, each;
    if (!bson_iter_init_find(&errors, reply, "writeErrors") || !bson_iter_recurse(&errors, &each))
        return true;
    while (bson_iter_next(&each)) {
        const uint8_t *bytes = NULL;
        uint32_t len = 0;
        bson_t error;
        bson_iter_document(&each, &len, &bytes);
        if (bytes == NULL || !bson_init_static(&error, bytes, len))
            return driver_failed(db, "a write failed");
        int code = (int)get_number(&error, "code");
        if (write->verb == UPDATE && write->collection == ROWS &&
            error_blames_item(FROM_MONGO_WRITE, code)) {
            /* The row stays claimed, and is tried again within a minute. */
            log_warn("MongoDB refused to update a row: %s", get_text(&error, "errmsg"));
            continue;
        }
        if (!is_repeat(write, &error))
            return store_fail_by(&db->store, error_blames_item(FROM_MONGO_WRITE, code),
                                 "MongoDB: %s", get_text(&error, "errmsg"));
        size_t position = first + (size_t)get_number(&error, "index");
        if (write->duplicates != NULL && position < write->count)
            write->duplicates[position] = true;
    }
    return true;
}

/* Moves as many items from *rest into the command as fit, and returns how many. */
static size_t append_items(bson_t *command, const char *name, struct span *rest)
{
    struct array items = { .count = 0 };
    bson_begin_array(command, name, &items.bson);
    while (rest->len > 0) {
        uint32_t len;
        memcpy(&len, rest->ptr, sizeof len);
        len = BSON_UINT32_FROM_LE(len);
        bson_t item;
        if ((items.count > 0 && items.bson.len + len > COMMAND_BYTES) ||
            !bson_init_static(&item, (const uint8_t *)rest->ptr, len))
            break;
        bson_append_document(&items.bson, array_next_key(&items), -1, &item);
        *rest = span_skip(*rest, len);
    }
    bson_append_array_end(command, &items.bson);
    return items.count;
}

/* A standalone server that restarted since the batch's first write may have forgotten it, and a
 * later flush would not show that. So the batch is run again. */
static bool same_server_since_first_write(struct mongo *db)
{
    if (!db->wrote)
        db->restarts_at_first_write = db->restarts;
    db->wrote = true;
    return db->replicated || db->restarts == db->restarts_at_first_write;
}

/* A worker that was frozen within a batch must not go on with it under a lease that has ended. */
static bool may_write(const struct mongo *db, const struct write *write)
{
    bool (*allows)(void) = db->store.settings.may_write;
    return write->count == 0 || write->collection == NODES || allows == NULL || allows();
}

bool write_run(struct mongo *db, struct write *write, enum durability durability, const char *step)
{
    static const char *const verbs[] = { "insert", "update", "delete" };
    static const char *const lists[] = { "documents", "updates", "deletes" };
    bool ok = may_write(db, write);
    size_t sent = 0;
    for (struct span rest = buf_peek(&write->items); ok && rest.len > 0;) {
        bson_t reply, *command = bson_sized_new(span_head(rest, COMMAND_BYTES).len + 1024);
        BSON_APPEND_UTF8(command, verbs[write->verb], db->names[write->collection]);
        BSON_APPEND_BOOL(command, "ordered", false);
        mongo_append_write_concern(db, command, durability);
        size_t count = append_items(command, lists[write->verb], &rest);
        ok = mongo_command(db, command, &reply) && check_write_errors(db, write, sent, &reply) &&
             same_server_since_first_write(db);
        write->matched += get_number(&reply, "n");
        bson_destroy(&reply);
        sent += count;
    }
    buf_free(&write->items);
    return ok && (sent == 0 || store_step_done(&db->store, step));
}

int64_t mongo_update(struct mongo *db, enum collection collection, bson_t *filter, bson_t *change,
                     enum durability durability, const char *step)
{
    struct write write = { .verb = UPDATE, .collection = collection };
    write_add_update(&write, filter, change, false);
    return write_run(db, &write, durability, step) ? write.matched : -1;
}

int64_t mongo_delete(struct mongo *db, enum collection collection, bson_t *filter,
                     enum durability durability, const char *step)
{
    struct write write = { .verb = DELETE, .collection = collection };
    write_add_delete(&write, filter);
    return write_run(db, &write, durability, step) ? write.matched : -1;
}

bool mongo_find(struct mongo *db, enum collection collection, bson_t *filter, bson_t *options,
                visit_fn *visit, void *arg)
{
    mongoc_cursor_t *cursor =
        mongoc_collection_find_with_opts(db->collections[collection], filter, options, NULL);
    bson_destroy(filter);
    bson_destroy(options);
    const bson_t *document;
    while (mongoc_cursor_next(cursor, &document) && visit(document, arg)) {
    }
    bson_error_t error;
    bool failed = mongoc_cursor_error(cursor, &error);
    mongoc_cursor_destroy(cursor);
    return !failed || driver_failed(db, error.message);
}

bson_t *with_limit(int64_t limit, bson_t *options)
{
    BCON_APPEND(options, "limit", BCON_INT64(limit), "batchSize", BCON_INT64(limit + 1));
    return options;
}

static bool keep_copy(const bson_t *document, void *arg)
{
    *(bson_t **)arg = bson_copy(document);
    return false;
}

bool mongo_find_one(struct mongo *db, enum collection collection, bson_t *filter, bson_t *options,
                    bson_t **found)
{
    *found = NULL;
    BSON_APPEND_INT64(options, "limit", 1);
    BSON_APPEND_BOOL(options, "singleBatch", true);
    return mongo_find(db, collection, filter, options, keep_copy, found);
}

bool mongo_confirm_absent(struct mongo *db, enum collection collection, bson_t *filter,
                          bool *absent)
{
    *absent = true;
    if (!db->replicated) {
        bson_destroy(filter);
        return true;
    }
    bson_t *found;
    bool ok = mongo_find_one(db, collection, filter,
                             BCON_NEW("readConcern", "{", "level", "linearizable", "}", "maxTimeMS",
                                      BCON_INT64(MAJORITY_TIMEOUT_MS), "projection", "{", "_id",
                                      ONE, "}"),
                             &found);
    *absent = ok && found == NULL;
    bson_destroy(found);
    return ok;
}

int64_t mongo_count(struct mongo *db, enum collection collection, bson_t *filter, int64_t limit)
{
    bson_t reply, *command = BCON_NEW("count", BCON_UTF8(db->names[collection]), "query",
                                      BCON_DOCUMENT(filter), "limit", BCON_INT64(limit));
    bson_destroy(filter);
    int64_t count = mongo_command(db, command, &reply) ? get_number(&reply, "n") : -1;
    bson_destroy(&reply);
    return count;
}

bool mongo_distinct(struct mongo *db, enum collection collection, const char *field, bson_t *filter,
                    bson_t *values)
{
    bson_t reply;
    bson_t *command = BCON_NEW("distinct", BCON_UTF8(db->names[collection]), "key",
                               BCON_UTF8(field), "query", BCON_DOCUMENT(filter));
    bson_destroy(filter);
    mongo_append_read_concern(db, command);
    bool ok = mongo_command(db, command, &reply);
    bson_init(values);
    bson_iter_t list, each;
    if (ok && bson_iter_init_find(&list, &reply, "values") && bson_iter_recurse(&list, &each))
        while (bson_iter_next(&each))
            bson_append_iter(values, NULL, 0, &each);
    else
        ok = driver_failed(db, "distinct gave no values");
    bson_destroy(&reply);
    return ok;
}

bool values_hold_text(const bson_t *values, const char *text)
{
    bson_iter_t each;
    if (bson_iter_init(&each, values))
        while (bson_iter_next(&each))
            if (text_at(&each) != NULL && strcmp(text_at(&each), text) == 0)
                return true;
    return false;
}
