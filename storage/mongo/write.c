/* storage/mongo/write.c - a batch of writes as one command for each step, whatever its size:
 *     markers, chunks, files, records, rows (flushed),
 *     the uploads' markers, what the removals left.
 * The flush covers the steps before it. Those after it only tidy up under markers that are durable
 * by then, so the collector makes up for any that a restart of the server forgets.
 * The node's lease and any claims go before all this, and adoptions after it. */
#include "storage/mongo/mongo.h"

struct pass {
    struct mongo *db;
    struct store_batch batch;
    int64_t started, expires_ms;
};

static bool is_live_upload(const struct store_op *op)
{
    return store_op_uploads(op) && op->result != STORE_LOST;
}

static bool is_live_commit(const struct store_op *op)
{
    return op->kind == STORE_COMMIT && op->result != STORE_LOST;
}

/* Of an upload or a removal. */
static struct store_key file_of(const struct store_op *op)
{
    return store_op_uploads(op) ? op->upload.file : op->remove.file;
}

static const struct store_op *earlier_on_same_file(const struct pass *pass,
                                                   const struct store_op *op)
{
    for (const struct store_op *other = op; other-- > pass->batch.ops;)
        if ((store_op_uploads(op) ? store_op_uploads(other) : other->kind == STORE_REMOVE) &&
            store_key_equal(file_of(other), file_of(op)))
            return other;
    return NULL;
}

static bool makes_marker(const struct pass *pass, const struct store_op *op)
{
    return (store_op_uploads(op) && op->upload.opens) ||
           (removal_has_file(op) && earlier_on_same_file(pass, op) == NULL);
}

/* A delete takes over whatever marker it finds: an aborted upload's, or another node's. */
static bool write_markers(const struct pass *pass)
{
    struct write insert = { .verb = INSERT, .collection = MARKERS };
    struct write takeover = { .verb = UPDATE, .collection = MARKERS };
    const struct store_op **makers = xcalloc(pass->batch.count, sizeof(struct store_op *));
    insert.duplicates = xcalloc(pass->batch.count, sizeof(bool));
    FOR_EACH_OP (op, pass->batch) {
        if (!makes_marker(pass, op))
            continue;
        makers[insert.count] = op;
        marker_add(&insert, file_of(op), store_op_message_id(op),
                   store_op_uploads(op) ? "writing" : "deleting", pass->expires_ms);
    }
    bool ok = write_run(pass->db, &insert, BUFFERED, "markers-insert");
    for (size_t i = 0; ok && i < insert.count; i++) {
        if (!insert.duplicates[i] || store_op_uploads(makers[i]))
            continue;
        write_add_update(&takeover, BCON_NEW("_id", KEY(makers[i]->remove.file)),
                         BCON_NEW("id", BCON_UTF8(makers[i]->remove.id), "state", "deleting",
                                  "expires", BCON_DATE_TIME(pass->expires_ms)),
                         true);
    }
    free(makers);
    free(insert.duplicates);
    return ok && write_run(pass->db, &takeover, BUFFERED, "markers-take-over");
}

/* Nothing is stored except under a marker that this very batch made or extended. */
static bool extend_markers(const struct pass *pass)
{
    FOR_EACH_OP (op, pass->batch) {
        if (!store_op_uploads(op) || (op->upload.opens && !op->replay))
            continue;
        const struct store_op *earlier = earlier_on_same_file(pass, op);
        int64_t held = earlier != NULL ? earlier->result != STORE_LOST
                                       : marker_extend(pass->db, op->upload.file, "writing");
        if (held < 0)
            return false;
        if (held == 0)
            op->result = STORE_LOST;
    }
    return true;
}

static bool write_chunks(const struct pass *pass)
{
    struct write insert = { .verb = INSERT, .collection = CHUNKS };
    enum durability durability = BUFFERED;
    FOR_EACH_OP (op, pass->batch) {
        if (!is_live_upload(op) || op->upload.chunk.len == 0 || op->upload.replaces)
            continue;
        /* A chunk that is written twice collides on the unique index of files_id and n. */
        bson_t *chunk = bson_sized_new(op->upload.chunk.len + 128);
        append_key(chunk, "_id", store_key_new(mongo_now_ms(pass->db)));
        append_key(chunk, "files_id", op->upload.file);
        bson_append_number(chunk, "n", op->upload.chunk_number);
        BSON_APPEND_BINARY(chunk, "data", BSON_SUBTYPE_BINARY,
                           (const uint8_t *)op->upload.chunk.ptr, (uint32_t)op->upload.chunk.len);
        write_add(&insert, chunk);
        if (op->kind == STORE_APPEND)
            durability = FLUSHED; /* No later step of this batch need be. */
    }
    return write_run(pass->db, &insert, durability, "chunks-insert");
}

/* A command for each, as they are rare, and a later one for the same chunk must win. */
static bool replace_chunks(const struct pass *pass)
{
    FOR_EACH_OP (op, pass->batch) {
        if (!is_live_upload(op) || !op->upload.replaces)
            continue;
        struct write update = { .verb = UPDATE, .collection = CHUNKS };
        write_add(&update,
                  BCON_NEW("q", "{", "files_id", KEY(op->upload.file), "n",
                           BCON_INT64(op->upload.chunk_number), "}", "u", "{", "$set", "{", "data",
                           BCON_BIN(BSON_SUBTYPE_BINARY, (const uint8_t *)op->upload.chunk.ptr,
                                    (uint32_t)op->upload.chunk.len),
                           "}", "}"));
        if (!write_run(pass->db, &update, FLUSHED, "chunks-replace"))
            return false;
    }
    return true;
}

/* ZoneMTA's collector ignores markers, and may have eaten into a slow upload. */
static bool count_chunks(const struct pass *pass)
{
    FOR_EACH_OP (op, pass->batch) {
        if (!is_live_commit(op) || op->upload.chunk_count <= 1)
            continue;
        int64_t count =
            mongo_count(pass->db, CHUNKS, BCON_NEW("files_id", KEY(op->upload.file)), 0);
        if (count < 0)
            return false;
        if (count != op->upload.chunk_count)
            op->result = STORE_LOST;
    }
    return true;
}

static void add_file(struct write *insert, const struct store_op *op, int64_t now_ms)
{
    bson_t *file = bson_sized_new(op->upload.envelope.len + 512);
    bson_t metadata, envelope;
    char *filename = xasprintf(FILENAME_PREFIX "%s", op->upload.id);
    append_key(file, "_id", op->upload.file);
    bson_append_number(file, "length", op->upload.length);
    bson_append_number(file, "chunkSize", STORE_CHUNK_SIZE);
    BSON_APPEND_DATE_TIME(file, "uploadDate", now_ms);
    BSON_APPEND_UTF8(file, "filename", filename);
    BSON_APPEND_UTF8(file, "contentType", "message/rfc822");
    BSON_APPEND_DOCUMENT_BEGIN(file, "metadata", &metadata);
    BSON_APPEND_DATE_TIME(&metadata, "created", op->upload.began_ms);
    if (bson_view(op->upload.envelope, &envelope))
        BSON_APPEND_DOCUMENT(&metadata, "data", &envelope);
    bson_append_document_end(file, &metadata);
    free(filename);
    write_add(insert, file);
}

static bool write_files(const struct pass *pass)
{
    struct write insert = { .verb = INSERT, .collection = FILES };
    FOR_EACH_OP (op, pass->batch)
        if (is_live_commit(op))
            add_file(&insert, op, wall_ms() + store_clock_offset_ms(&pass->db->store));
    return write_run(pass->db, &insert, BUFFERED, "files-insert");
}

static bool write_rows(const struct pass *pass)
{
    struct mongo *db = pass->db;
    struct write delete = { .verb = DELETE, .collection = ROWS };
    struct write update = { .verb = UPDATE, .collection = ROWS };
    struct write insert = { .verb = INSERT, .collection = ROWS };
    struct array removed = EMPTY_ARRAY;
    FOR_EACH_OP (op, pass->batch) {
        if (op->kind == STORE_REMOVE)
            rows_add_keys(&removed, op->remove.rows);
        else if (op->kind == STORE_DEFER)
            rows_add_deferrals(db, &update, op->row_list);
        else if (is_live_commit(op))
            rows_add_inserts(db, &insert, op->upload.rows);
    }
    rows_add_releases(db, &update, pass->batch);
    if (removed.count > 0)
        write_add_delete(&delete, field_in("_id", &removed));
    array_destroy(&removed);

    bool ok = write_run(db, &delete, update.count + insert.count > 0 ? BUFFERED : FLUSHED,
                        "rows-delete") &&
              write_run(db, &update, insert.count > 0 ? BUFFERED : FLUSHED, "rows-update") &&
              write_run(db, &insert, FLUSHED, "rows-insert");
    buf_free(&update.items);
    buf_free(&insert.items);
    return ok;
}

/* The count does not say which marker was taken over, so then every commit of the batch is lost.
 * If the removal merely fails, a message stands whose rows were durable well within its lease:
 * any collector that comes later finds them. A message without rows has no such protection. */
static bool clear_upload_markers(const struct pass *pass)
{
    bool lease_held = elapsed_ms() - pass->started < MARKER_LEASE_MS / 3;
    enum durability durability = BUFFERED;
    struct array files = EMPTY_ARRAY;
    FOR_EACH_OP (op, pass->batch) {
        if (!is_live_commit(op))
            continue;
        array_add_key(&files, op->upload.file);
        if (op->upload.rows.len == 0)
            durability = FLUSHED;
    }
    int64_t cleared = 0;
    if (files.count > 0)
        cleared = mongo_delete(
            pass->db, MARKERS,
            BCON_NEW("_id", "{", "$in", BCON_ARRAY(&files.bson), "}", "state", "writing"),
            durability, "markers-clear");
    FOR_EACH_OP (op, pass->batch) {
        if (!is_live_commit(op))
            continue;
        bool stands = cleared < 0 ? lease_held && op->upload.rows.len > 0 : cleared == files.count;
        op->result = stands ? STORE_DONE : STORE_LOST;
    }
    array_destroy(&files);
    return cleared >= 0;
}

static void settle_flushed(const struct pass *pass)
{
    FOR_EACH_OP (op, pass->batch) {
        bool complete = op->kind == STORE_APPEND || op->kind == STORE_DEFER ||
                        op->kind == STORE_RELEASE || store_op_changes_record(op) ||
                        (op->kind == STORE_REMOVE && !removal_has_file(op));
        if (complete && op->result == STORE_AGAIN)
            op->result = STORE_DONE;
    }
}

bool mongo_write(struct store *store, struct store_batch batch)
{
    struct mongo *db = mongo_of(store);
    struct pass pass = { db, batch, elapsed_ms(), mongo_now_ms(db) + MARKER_LEASE_MS };
    if (!mongo_renew_lease(db, batch) || !mongo_claim(db, batch) || !write_markers(&pass) ||
        !extend_markers(&pass) || !write_chunks(&pass) || !replace_chunks(&pass) ||
        !count_chunks(&pass) || !write_files(&pass) || !mongo_change_records(db, batch) ||
        !mongo_swap_records(db, batch) || !write_rows(&pass))
        return false;
    settle_flushed(&pass);
    if (!clear_upload_markers(&pass) || !mongo_finish_removals(db, batch, pass.expires_ms))
        return false;
    FOR_EACH_OP (op, batch)
        if (op->kind == STORE_PURGE && !mongo_purge(db, op))
            return false;
    if (!mongo_adopt(db, batch))
        return false;
    /* By now only a claim that has to wait is unsettled, or an operation that no step knows. */
    FOR_EACH_OP (op, batch)
        if (op->result == STORE_AGAIN && op->kind != STORE_CLAIM)
            op->result = STORE_UNSUPPORTED;
    return true;
}
