/* storage/embedded/write.c - a batch of writes as one transaction, and so one flush.
 * Only an upload or a delete that spans transactions needs a marker, as all do that use a file. */
#include <sys/statvfs.h>

#include "storage/embedded/embedded.h"

enum { LEAST_ROOM = 8192 };

/* Removing mail needs room too, for the log and for bounces, so others leave some of the disk. */
static void refuse_without_room(struct embedded *db, struct store_batch batch)
{
    struct statvfs disk = { 0 };
    int64_t needed = 0;
    FOR_EACH_OP (op, batch) {
        if (!store_op_uploads(op) ||
            (op->kind == STORE_APPEND && !op->upload.opens && op->upload.chunk.len == 0))
            continue;
        if (disk.f_frsize == 0 && statvfs(db->store.settings.path, &disk) != 0)
            return;
        needed +=
            2 * (int64_t)(op->upload.chunk.len + op->upload.envelope.len + op->upload.rows.len) +
            LEAST_ROOM;
        int64_t reserve = db->store.settings.min_free / (op->upload.frees_space ? 4 : 1);
        if ((int64_t)(disk.f_bavail * disk.f_frsize) < needed + reserve)
            op->result = STORE_FULL;
    }
}

static bool extend_marker(struct embedded *db, const char *id, const char *state)
{
    return sql_run(db, "UPDATE pending SET expires = ? WHERE id = ? AND state = ?",
                   WITH(INT(wall_ms() + MARKER_LEASE_MS), TEXT(id), TEXT(state))) > 0;
}

static void remove_marker(struct embedded *db, const char *id)
{
    sql_run(db, "DELETE FROM pending WHERE id = ?", WITH(TEXT(id)));
}

static void insert_marker(struct embedded *db, const char *id)
{
    sql_run(db, "INSERT OR IGNORE INTO pending VALUES (?, 'writing', ?)",
            WITH(TEXT(id), INT(wall_ms() + MARKER_LEASE_MS)));
}

/* New markers get a transaction of their own, as they must be durable before a file is made. */
static void open_uploads(struct embedded *db, struct store_batch batch)
{
    bool begun = false;
    FOR_EACH_OP (op, batch) {
        if (op->kind != STORE_APPEND || !op->upload.opens || op->result == STORE_FULL)
            continue;
        if (!begun)
            sql_begin(db);
        begun = true;
        insert_marker(db, op->upload.id);
    }
    if (begun && sql_end(db))
        store_step_done(&db->store, "markers-flushed");
}

static enum store_result append(struct embedded *db, const struct store_op *op)
{
    if (!extend_marker(db, op->upload.id, "writing"))
        return STORE_LOST;
    return op->upload.chunk.len > 0 ? body_write(db, &op->upload, false) : STORE_DONE;
}

static enum store_result commit(struct embedded *db, const struct store_op *op)
{
    bool in_file = op->upload.chunk_count > 1;
    /* A repeat looks for the message with a write, which forces a flush: the worker that stored it
     * may have died before its own. */
    if (op->replay && sql_run(db, "UPDATE messages SET created = created + 1 WHERE id = ?",
                              WITH(TEXT(op->upload.id))))
        return STORE_DONE;
    if (!op->upload.opens) {
        enum store_result result = !extend_marker(db, op->upload.id, "writing") ? STORE_LOST
                                   : in_file ? body_write(db, &op->upload, true)
                                             : STORE_DONE;
        if (result != STORE_DONE)
            return result;
        remove_marker(db, op->upload.id);
    }
    sql_run(db, "INSERT INTO messages VALUES (?, ?, ?, ?, ?)",
            WITH(TEXT(op->upload.id), INT(wall_ms()), INT(op->upload.length),
                 BLOB(op->upload.envelope), BLOB(in_file ? SPAN("") : op->upload.chunk)));
    embedded_insert_rows(db, op->upload.rows);
    return STORE_DONE;
}

static enum store_result remove_rows(struct embedded *db, const struct store_op *op)
{
    embedded_delete_rows(db, op->remove.rows, WITH_TRACES);
    if (embedded_has_rows(db, op->remove.id) ||
        sql_run(db, "DELETE FROM messages WHERE id = ? AND length <= ?",
                WITH(TEXT(op->remove.id), INT(STORE_CHUNK_SIZE))) > 0)
        return STORE_DONE;
    sql_run(db, "INSERT OR REPLACE INTO pending VALUES (?, 'deleting', ?)",
            WITH(TEXT(op->remove.id), INT(wall_ms() + MARKER_LEASE_MS)));
    return STORE_MORE;
}

static enum store_result purge(struct embedded *db, const struct store_op *op)
{
    if (!extend_marker(db, op->message.id, "deleting"))
        return STORE_DONE;
    if (body_remove_slice(db, op->message.id) == STORE_MORE)
        return STORE_MORE;
    sql_run(db, "DELETE FROM messages WHERE id = ?", WITH(TEXT(op->message.id)));
    remove_marker(db, op->message.id);
    return STORE_DONE;
}

static enum store_result run_op(struct embedded *db, struct store_op *op)
{
    switch (op->kind) {
    case STORE_APPEND:
        return append(db, op);
    case STORE_COMMIT:
        return commit(db, op);
    case STORE_REMOVE:
        return remove_rows(db, op);
    case STORE_PURGE:
        return purge(db, op);
    case STORE_DEFER:
        embedded_defer_rows(db, op->row_list, WITH_TRACES);
        return STORE_DONE;
    case STORE_RELEASE:
        embedded_set_locked(db, op->row_list, false);
        return STORE_DONE;
    case STORE_PUT_RECORD:
    case STORE_DROP_RECORD:
        embedded_change_record(db, op);
        return STORE_DONE;
    case STORE_SWAP_RECORD:
        embedded_swap_record(db, op);
        return STORE_DONE;
    case STORE_CLAIM:
        return embedded_claim(db, op);
    default:
        return STORE_UNSUPPORTED;
    }
}

bool embedded_write(struct store *store, struct store_batch batch)
{
    static const char *const written[STORE_OP_KINDS] = {
        [STORE_APPEND] = "append-written",      [STORE_COMMIT] = "commit-written",
        [STORE_REMOVE] = "remove-written",      [STORE_PURGE] = "purge-written",
        [STORE_DEFER] = "defer-written",        [STORE_RELEASE] = "release-written",
        [STORE_CLAIM] = "claim-written",        [STORE_PUT_RECORD] = "record-written",
        [STORE_DROP_RECORD] = "record-written", [STORE_SWAP_RECORD] = "swap-written",
    };
    static const char *const flushed[STORE_OP_KINDS] = {
        [STORE_APPEND] = "append-flushed",      [STORE_COMMIT] = "commit-flushed",
        [STORE_REMOVE] = "remove-flushed",      [STORE_PURGE] = "purge-flushed",
        [STORE_DEFER] = "defer-flushed",        [STORE_RELEASE] = "release-flushed",
        [STORE_CLAIM] = "claim-flushed",        [STORE_PUT_RECORD] = "record-flushed",
        [STORE_DROP_RECORD] = "record-flushed", [STORE_SWAP_RECORD] = "swap-flushed",
    };
    struct embedded *db = embedded_of(store);
    bool may_claim = store_batch_may_claim(batch);

    refuse_without_room(db, batch);
    open_uploads(db, batch);
    sql_begin(db);
    FOR_EACH_OP (op, batch) {
        if (op->result == STORE_FULL || (op->kind == STORE_CLAIM && !may_claim))
            continue;
        op->result = run_op(db, op);
        store_step_done(store, written[op->kind]);
    }
    bodies_flush(db);
    if (sql_end(db))
        FOR_EACH_OP (op, batch)
            store_step_done(store, flushed[op->kind]);
    if (!sql_ok(db))
        FOR_EACH_OP (op, batch)
            op->result = STORE_AGAIN;
    return sql_ok(db);
}
