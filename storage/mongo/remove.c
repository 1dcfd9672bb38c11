/* storage/mongo/remove.c - removes a message once its last row is gone: the chunks, then the file,
 * then the marker. The marker is written before each row's deletion, as any row may be the last. */
#include "storage/mongo/mongo.h"

bool removal_has_file(const struct store_op *op)
{
    return op->kind == STORE_REMOVE && !store_key_equal(op->remove.file, (struct store_key){ 0 });
}

/* `shared` gets the messages of which another instance has a row locked. That instance may be
 * relying on the marker to cover the deletion of that row, so we must not remove it. Having deleted
 * its row just before we looked, it would escape notice; hence the second look at what is named. */
static bool find_named(struct mongo *db, const struct array *ids, bson_t *named, bson_t *shared)
{
    bson_init(shared);
    if (!mongo_distinct(db, ROWS, "id", field_in("id", ids), named))
        return false;
    if (bson_empty(named))
        return true;

    bson_t *locked_by_others = BCON_NEW("locked", BCON_BOOL(true), "assigned", "{", "$ne",
                                        BCON_UTF8(db->store.settings.instance_id), "}", "id", "{",
                                        "$in", BCON_ARRAY(named), "}");
    bson_destroy(shared);
    if (!mongo_distinct(db, ROWS, "id", locked_by_others, shared))
        return false;
    bson_destroy(named);
    return mongo_distinct(db, ROWS, "id", field_in("id", ids), named);
}

static bool delete_messages(struct mongo *db, const struct array *files)
{
    return files->count == 0 ||
           (mongo_delete(db, CHUNKS, field_in("files_id", files), BUFFERED, "chunks-delete") >= 0 &&
            mongo_delete(db, FILES, field_in("_id", files), BUFFERED, "files-delete") >= 0);
}

/* Removes only markers that are as we left them. A later expiry means that another node has begun a
 * delete of its own. */
static bool delete_markers(struct mongo *db, const struct array *files, int64_t expires_ms)
{
    if (files->count == 0)
        return true;
    bson_t *filter = field_in("_id", files);
    BSON_APPEND_DATE_TIME(filter, "expires", expires_ms);
    return mongo_delete(db, MARKERS, filter, BUFFERED, "markers-delete") >= 0;
}

static bool finish(struct mongo *db, struct store_batch batch, const bson_t *named,
                   const bson_t *shared, int64_t expires_ms)
{
    struct array messages = EMPTY_ARRAY, markers = EMPTY_ARRAY;
    int64_t chunk_budget = 8 * (int64_t)STORE_PURGE_SLICE;
    FOR_EACH_OP (op, batch) {
        if (!removal_has_file(op))
            continue;
        op->result = STORE_DONE;
        if (values_hold_text(named, op->remove.id)) {
            if (!values_hold_text(shared, op->remove.id))
                array_add_key(&markers, op->remove.file);
        } else if (op->remove.chunk_count > 1 && (op->remove.chunk_count > STORE_PURGE_SLICE ||
                                                  op->remove.chunk_count > chunk_budget)) {
            op->result = STORE_MORE;
        } else {
            chunk_budget -= op->remove.chunk_count > 1 ? op->remove.chunk_count : 0;
            array_add_key(&messages, op->remove.file);
            array_add_key(&markers, op->remove.file);
        }
    }
    bool ok = delete_messages(db, &messages) && delete_markers(db, &markers, expires_ms);
    array_destroy(&messages);
    array_destroy(&markers);
    return ok;
}

bool mongo_finish_removals(struct mongo *db, struct store_batch batch, int64_t expires_ms)
{
    struct array ids = EMPTY_ARRAY;
    FOR_EACH_OP (op, batch)
        if (removal_has_file(op))
            array_add_text(&ids, op->remove.id);
    bool ok = true;
    if (ids.count > 0) {
        bson_t named, shared;
        ok =
            find_named(db, &ids, &named, &shared) && finish(db, batch, &named, &shared, expires_ms);
        bson_destroy(&named);
        bson_destroy(&shared);
    }
    array_destroy(&ids);
    FOR_EACH_OP (op, batch)
        if (!ok && removal_has_file(op))
            op->result = STORE_AGAIN;
    return ok;
}

static bool note_number(const bson_t *chunk, void *last)
{
    *(int64_t *)last = get_number(chunk, "n");
    return true;
}

bool mongo_purge(struct mongo *db, struct store_op *op)
{
    int64_t held = marker_extend(db, op->message.file, "deleting");
    if (held <= 0) {
        op->result = held == 0 ? STORE_DONE : STORE_AGAIN; /* Somebody else finished it. */
        return held == 0;
    }

    int64_t next_slice = -1;
    bson_t *options =
        BCON_NEW("sort", "{", "n", ONE, "}", "skip", BCON_INT64(STORE_PURGE_SLICE), "limit",
                 BCON_INT64(1), "projection", "{", "_id", BCON_INT32(0), "n", ONE, "}");
    if (!mongo_find(db, CHUNKS, BCON_NEW("files_id", KEY(op->message.file)), options, note_number,
                    &next_slice))
        return false;
    if (next_slice > 0) {
        bson_t *slice = BCON_NEW("files_id", KEY(op->message.file), "n", "{", "$lt",
                                 BCON_INT64(next_slice), "}");
        int64_t deleted = mongo_delete(db, CHUNKS, slice, BUFFERED, "chunks-slice");
        if (deleted != 0) {
            op->result = deleted > 0 ? STORE_MORE : STORE_AGAIN;
            return deleted > 0;
        }
    }

    struct array file = EMPTY_ARRAY;
    array_add_key(&file, op->message.file);
    bool ok = delete_messages(db, &file) &&
              mongo_delete(db, MARKERS, field_in("_id", &file), BUFFERED, "markers-delete") >= 0;
    array_destroy(&file);
    op->result = ok ? STORE_DONE : STORE_AGAIN;
    return ok;
}
