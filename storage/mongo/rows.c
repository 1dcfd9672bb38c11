/* storage/mongo/rows.c - ZoneMTA's queue rows, to and from store_row. */
#include <string.h>

#include "storage/envelope.h"
#include "storage/mongo/mongo.h"

static void append_deferred(bson_t *document, const struct store_row *row)
{
    bson_t deferred, trace;
    BSON_APPEND_DOCUMENT_BEGIN(document, "_deferred", &deferred);
    bson_append_number(&deferred, "count", row->defer_count);
    bson_append_number(&deferred, "first", row->first_deferred_ms);
    bson_append_number(&deferred, "last", row->last_deferred_ms);
    if (bson_view(row->trace, &trace) && bson_validate(&trace, BSON_VALIDATE_UTF8, NULL))
        BSON_APPEND_ARRAY(&deferred, "log", &trace);
    bson_append_number(&deferred, "next", row->due_ms);
    BSON_APPEND_UTF8(&deferred, "response", row->response);
    bson_append_document_end(document, &deferred);
}

void rows_add_inserts(struct mongo *db, struct write *insert, struct span rows)
{
    struct store_row row;
    FOR_EACH_ROW (row, rows) {
        bson_t *document = bson_sized_new(512);
        append_key(document, "_id", row.key);
        BSON_APPEND_UTF8(document, "id", row.id);
        BSON_APPEND_UTF8(document, "seq", row.seq);
        BSON_APPEND_UTF8(document, "domain", row.domain);
        BSON_APPEND_UTF8(document, "sendingZone", row.zone);
        BSON_APPEND_UTF8(document, "recipient", row.recipient);
        BSON_APPEND_BOOL(document, "locked", true);
        bson_append_number(document, "lockTime", row.created_ms);
        BSON_APPEND_UTF8(document, "assigned", db->store.settings.instance_id);
        BSON_APPEND_DATE_TIME(document, "queued", row.due_ms);
        BSON_APPEND_DATE_TIME(document, "created", row.created_ms);
        if (row.session_id[0] != '\0')
            BSON_APPEND_UTF8(document, "sessionId", row.session_id);
        else
            BSON_APPEND_NULL(document, "sessionId");
        if (row.flow[0] != '\0')
            BSON_APPEND_UTF8(document, "_flow", row.flow);
        bson_t fields;
        if (bson_view(row.fields, &fields))
            bson_concat(document, &fields);
        if (row.first_deferred_ms != 0)
            append_deferred(document, &row);
        write_add(insert, document);
    }
}

bson_t *own_claim(const struct mongo *db)
{
    return BCON_NEW("locked", BCON_BOOL(true), "assigned",
                    BCON_UTF8(db->store.settings.instance_id));
}

bson_t *no_claim(const char *assigned)
{
    return BCON_NEW("locked", BCON_BOOL(false), "lockTime", BCON_INT32(0), "assigned",
                    BCON_UTF8(assigned));
}

/* `assigned` stays, so that the retry leaves from the same address. */
void rows_add_deferrals(struct mongo *db, struct write *update, struct span rows)
{
    struct store_row row;
    FOR_EACH_ROW (row, rows) {
        bson_t *filter = own_claim(db);
        append_key(filter, "_id", row.key);
        bson_t *change = BCON_NEW("locked", BCON_BOOL(false), "queued", BCON_DATE_TIME(row.due_ms));
        append_deferred(change, &row);
        bson_iter_t early;
        if (bson_find(row.fields, ROW_EARLY_KEY, &early))
            bson_append_iter(change, NULL, 0, &early);
        write_add_update(update, filter, change, false);
    }
}

static void add_release(struct mongo *db, struct write *update, struct array *keys,
                        const char *assigned)
{
    if (keys->count > 0) {
        bson_t *filter = own_claim(db);
        BCON_APPEND(filter, "_id", "{", "$in", BCON_ARRAY(&keys->bson), "}");
        write_add_update(update, filter, no_claim(assigned), false);
    }
    array_destroy(keys);
}

/* A row that was never tried is anybody's again. */
void rows_add_releases(struct mongo *db, struct write *update, struct store_batch batch)
{
    struct array fresh = EMPTY_ARRAY, tried = EMPTY_ARRAY;
    struct store_row row;
    FOR_EACH_OP (op, batch)
        if (op->kind == STORE_RELEASE)
            FOR_EACH_ROW (row, op->row_list)
                array_add_key(row.defer_count > 0 ? &tried : &fresh, row.key);
    add_release(db, update, &fresh, "no");
    add_release(db, update, &tried, db->store.settings.instance_id);
}

/* The rows become anybody's, as this instance may not run their zone. */
bool mongo_move(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    struct write update = { .verb = UPDATE, .collection = ROWS };
    struct store_row row;
    FOR_EACH_ROW (row, op->row_list) {
        bson_t *filter = own_claim(db);
        append_key(filter, "_id", row.key);
        bson_t *change = no_claim("no");
        BCON_APPEND(change, "sendingZone", BCON_UTF8(row.zone), "queued",
                    BCON_DATE_TIME(row.due_ms));
        write_add_update(&update, filter, change, false);
    }
    return write_run(db, &update, FLUSHED, "rows-move");
}

void rows_add_keys(struct array *keys, struct span rows)
{
    struct store_row row;
    FOR_EACH_ROW (row, rows)
        array_add_key(keys, row.key);
}

bson_t *among_rows(bson_t *filter, struct span rows)
{
    struct array keys = EMPTY_ARRAY;
    rows_add_keys(&keys, rows);
    BCON_APPEND(filter, "_id", "{", "$in", BCON_ARRAY(&keys.bson), "}");
    array_destroy(&keys);
    return filter;
}

static bool is_standard_field(const char *name)
{
    static const char *const standard[] = { "_id",       "id",      "seq",       "domain",
                                            "recipient", "locked",  "lockTime",  "assigned",
                                            "queued",    "created", "sessionId", "sendingZone",
                                            "_deferred", "_flow" };
    for (size_t i = 0; i < COUNT_OF(standard); i++)
        if (strcmp(name, standard[i]) == 0)
            return true;
    return false;
}

const char *row_flow(const bson_t *document)
{
    bson_iter_t flow;
    if (!bson_iter_init_find(&flow, document, "_flow") || BSON_ITER_HOLDS_NULL(&flow))
        return "";
    return BSON_ITER_HOLDS_UTF8(&flow) ? bson_iter_utf8(&flow, NULL) : MISTYPED_FLOW;
}

void row_read(const bson_t *document, struct buf *out)
{
    struct store_row row = {
        .id = get_text(document, "id"),
        .seq = get_text(document, "seq"),
        .zone = get_text(document, "sendingZone"),
        .domain = get_text(document, "domain"),
        .recipient = get_text(document, "recipient"),
        .session_id = get_text(document, "sessionId"),
        .flow = row_flow(document),
        .due_ms = get_number(document, "queued"),
        .created_ms = get_number(document, "created"),
        .defer_count = greater(get_number(document, "_deferred.count"), 0),
        .first_deferred_ms = get_number(document, "_deferred.first"),
        .last_deferred_ms = get_number(document, "_deferred.last"),
    };
    get_key(document, "_id", &row.key);
    if (row.created_ms == 0)
        row.created_ms = store_key_time_ms(row.key);

    bson_t fields = BSON_INITIALIZER;
    bson_iter_t each;
    if (bson_iter_init(&each, document))
        while (bson_iter_next(&each))
            if (!is_standard_field(bson_iter_key(&each)))
                bson_append_iter(&fields, NULL, 0, &each);
    if (!bson_empty(&fields))
        row.fields = (struct span){ (const char *)bson_get_data(&fields), fields.len };
    store_row_put(out, &row);
    bson_destroy(&fields);
}
