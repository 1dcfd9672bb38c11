/* storage/mongo/repair.c - the operations of storage/op_repair.h, but for those in listing.c. */
#include <string.h>

#include "storage/mongo/mongo.h"

struct listing {
    struct mongo *db;
    struct store_op *op;
    struct array seen;
};

static bool reply_marker(const bson_t *document, void *arg)
{
    struct store_op *op = arg;
    struct store_marker marker = { .id = get_text(document, "id"),
                                   .was_writing =
                                       strcmp(get_text(document, "state"), "writing") == 0 };
    get_key(document, "_id", &marker.file);
    store_marker_put(&op->reply, &marker);
    op->result = STORE_MORE;
    return true;
}

bool mongo_list_expired(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    return mongo_find(
        db, MARKERS,
        BCON_NEW("_id", "{", "$gt", KEY(op->list_expired.after_file), "}", "expires", "{", "$lt",
                 BCON_DATE_TIME(mongo_now_ms(db)), "}"),
        BCON_NEW("sort", "{", "_id", ONE, "}", "limit", BCON_INT64(op->list_expired.limit)),
        reply_marker, op);
}

static bool reply_if_live(const bson_t *document, void *arg)
{
    struct listing *listing = arg;
    struct store_node node = { .id = get_text(document, "_id"),
                               .holder = get_text(document, "holder"),
                               .remaining_ms = get_number(document, "renewed") +
                                               get_number(document, "lease") -
                                               mongo_now_ms(listing->db) };
    array_add_text(&listing->seen, node.id);
    if (store_node_is_live(&node))
        store_user_put(&listing->op->reply,
                       &(struct store_user){ node.id, get_text(document, "host"), true });
    return true;
}

/* The locks of a node whose lease has ended mean nothing. */
bool mongo_list_users(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    struct listing listing = { db, op, EMPTY_ARRAY };
    array_add_text(&listing.seen, store->settings.instance_id);
    bson_t locking;
    bool ok = mongo_distinct(db, ROWS, "assigned", BCON_NEW("locked", BCON_BOOL(true)), &locking) &&
              mongo_find(db, NODES, bson_new(), bson_new(), reply_if_live, &listing);
    bson_iter_t each;
    for (bson_iter_init(&each, &locking); bson_iter_next(&each);)
        if (text_at(&each) != NULL && !values_hold_text(&listing.seen.bson, text_at(&each)))
            store_user_put(&op->reply, &(struct store_user){ .instance_id = text_at(&each) });
    bson_destroy(&locking);
    array_destroy(&listing.seen);
    return ok;
}

bool mongo_next_shelf(struct store *store, struct store_op *op)
{
    char *beyond =
        op->after_shelf[0] != '\0' ? xasprintf("%s%c", op->after_shelf, '/' + 1) : xstrdup("");
    bson_t *record;
    bool ok = mongo_find_one(
        mongo_of(store), RECORDS,
        BCON_NEW("_id", "{", "$gte", BCON_UTF8(beyond), "$regex", "^[^/]+/", "}"),
        BCON_NEW("sort", "{", "_id", ONE, "}", "projection", "{", "_id", ONE, "}"), &record);
    op->result = record != NULL ? STORE_DONE : STORE_MISSING;
    if (record != NULL) {
        struct span name = span_of(get_text(record, "_id"));
        buf_append(&op->reply, span_cut(&name, '/'));
    }
    bson_destroy(record);
    free(beyond);
    return ok;
}

static bool reply_count(struct mongo *db, struct store_op *op, enum collection collection,
                        bson_t *exact)
{
    if (op->most_counted == 0)
        bson_reinit(exact);
    int64_t count = mongo_count(db, collection, exact, op->most_counted);
    wire_put_int(&op->reply, count);
    return count >= 0;
}

bool mongo_count_queue(struct store *store, struct store_op *op)
{
    return reply_count(mongo_of(store), op, ROWS,
                       BCON_NEW("_id", "{", "$exists", BCON_BOOL(true), "}")) &&
           reply_count(mongo_of(store), op, FILES,
                       BCON_NEW("filename", "{", "$regex", "^" FILENAME_PREFIX, "}"));
}

struct adding {
    struct listing listing;
    struct write insert;
};

/* A row that this instance added may not be durable yet. Its insert is repeated, which collides and
 * flushes. */
static bool on_present_row(const bson_t *row, void *arg)
{
    struct adding *adding = arg;
    array_add_text(&adding->listing.seen, get_text(row, "seq"));
    row_read(row, &adding->listing.op->reply);
    if (strcmp(get_text(row, "assigned"), adding->listing.db->store.settings.instance_id) == 0)
        write_add(&adding->insert, bson_copy(row));
    return true;
}

static bson_t *same_seqs(const struct store_op *op)
{
    struct array seqs = EMPTY_ARRAY;
    struct store_row row;
    FOR_EACH_ROW (row, op->add_rows.rows)
        array_add_text(&seqs, row.seq);
    bson_t *filter = field_in("seq", &seqs);
    BSON_APPEND_UTF8(filter, "id", op->add_rows.id);
    array_destroy(&seqs);
    return filter;
}

bool mongo_add_rows(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    struct adding adding = { { db, op, EMPTY_ARRAY }, { .verb = INSERT, .collection = ROWS } };
    struct buf lacking = { 0 };
    struct store_row row;
    bool ok = mongo_find(db, ROWS, same_seqs(op), bson_new(), on_present_row, &adding);
    FOR_EACH_ROW (row, op->add_rows.rows)
        if (!values_hold_text(&adding.listing.seen.bson, row.seq))
            store_row_put(&lacking, &row);
    buf_append(&op->reply, buf_peek(&lacking));
    rows_add_inserts(db, &adding.insert, buf_peek(&lacking));
    ok = ok && write_run(db, &adding.insert, FLUSHED, "rows-add");
    buf_free(&adding.insert.items);
    buf_free(&lacking);
    array_destroy(&adding.listing.seen);
    return ok;
}

/* This and update_file() consume the filter and the change. */
static int64_t update_all(struct mongo *db, enum collection collection, bson_t *filter,
                          bson_t *change, const char *step)
{
    struct write update = { .verb = UPDATE, .collection = collection };
    write_add(&update, BCON_NEW("q", BCON_DOCUMENT(filter), "u", "{", "$set", BCON_DOCUMENT(change),
                                "}", "multi", BCON_BOOL(true)));
    bson_destroy(filter);
    bson_destroy(change);
    return write_run(db, &update, FLUSHED, step) ? update.matched : -1;
}

static bool update_file(struct mongo *db, struct store_key file, bson_t *filter, bson_t *change)
{
    append_key(filter, "_id", file);
    return mongo_update(db, FILES, filter, change, FLUSHED, NULL) >= 0;
}

/* A field cannot be set inside a `metadata` that is null. */
bool mongo_set_envelope(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    bson_t envelope;
    if (!bson_view(op->set_envelope.envelope, &envelope))
        return store_fail(store, "the envelope of %s is not BSON", op->set_envelope.id);
    return update_file(db, op->set_envelope.file,
                       BCON_NEW("metadata", "{", "$not", "{", "$type", "object", "}", "}"),
                       BCON_NEW("metadata", "{", "}")) &&
           update_file(db, op->set_envelope.file, bson_new(),
                       BCON_NEW("metadata.data", BCON_DOCUMENT(&envelope)));
}

bool mongo_hasten(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    int64_t now = mongo_now_ms(db);
    return update_all(db, ROWS,
                      BCON_NEW("id", BCON_UTF8(op->message.id), "locked", BCON_BOOL(false),
                               "queued", "{", "$gt", BCON_DATE_TIME(now), "$lt",
                               BCON_DATE_TIME(STORE_HOLD_MS), "}"),
                      BCON_NEW("queued", BCON_DATE_TIME(now)), NULL) >= 0;
}

bool mongo_trim(struct store *store, struct store_op *op)
{
    bson_t *filter = BCON_NEW("files_id", KEY(op->trim.file), "n", "{", "$not", "{", "$gte",
                              BCON_INT32(0), "$lt", BCON_INT64(op->trim.chunk_count), "}", "}");
    return mongo_delete(mongo_of(store), CHUNKS, filter, FLUSHED, NULL) >= 0;
}

bool mongo_expire_markers(struct store *store, struct store_op *op)
{
    struct array ids = EMPTY_ARRAY;
    array_add_texts(&ids, op->marked_ids);
    int64_t expired =
        update_all(mongo_of(store), MARKERS, ids.count > 0 ? field_in("id", &ids) : bson_new(),
                   BCON_NEW("expires", BCON_DATE_TIME(0)), "markers-expire");
    array_destroy(&ids);
    wire_put_int(&op->reply, expired);
    return expired >= 0;
}
