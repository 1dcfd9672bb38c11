/* storage/embedded/read.c - the reader's operations. */
#include "storage/embedded/embedded.h"

static enum store_result read_chunk(struct embedded *db, struct store_op *op)
{
    enum store_result result = body_read(db, op->read.id, op->read.chunk_number, &op->reply);
    if (result != STORE_MISSING || op->read.chunk_number > 0)
        return result;
    sqlite3_stmt *query = sql_query(db, "SELECT body FROM messages WHERE id = ? AND length <= ?",
                                    WITH(TEXT(op->read.id), INT(STORE_CHUNK_SIZE)));
    for (; sql_next(db, query); result = STORE_DONE)
        buf_append(&op->reply, sql_blob(query, 0));
    return result;
}

static enum store_result load(struct embedded *db, struct store_op *op)
{
    enum store_result result = STORE_MISSING;
    sqlite3_stmt *query = sql_query(db, "SELECT length, envelope, body FROM messages WHERE id = ?",
                                    WITH(TEXT(op->message.id)));
    for (; sql_next(db, query); result = STORE_DONE) {
        struct store_message message = { .length = sqlite3_column_int64(query, 0),
                                         .envelope = sql_blob(query, 1),
                                         .first_chunk = sql_blob(query, 2) };
        message.chunk_count = (message.length + STORE_CHUNK_SIZE - 1) / STORE_CHUNK_SIZE;
        bool cut = length_is_in_doubt(&message, STORE_CHUNK_SIZE) &&
                   body_size(db, op->message.id) > message.length;
        reply_loaded(&db->store, op, &message,
                     cut ? FLAW_CUT_BODY : small_body_flaw(&message, false));
    }
    return result;
}

/* Returns how many flows it replied. */
static int64_t reply_flows(struct embedded *db, sqlite3_stmt *query, struct store_op *op)
{
    int64_t count = 0, due_by_ms = op->kind == STORE_WALK ? op->walk.due_by_ms : op->scan.due_by_ms;
    for (; sql_next(db, query); count++)
        store_flow_put(&op->reply,
                       &(struct store_flow){ sql_text(query, 0), sql_text(query, 1),
                                             sqlite3_column_int64(query, 2) <= due_by_ms });
    return count;
}

#define DUE_ROWS(order)                                                                            \
    "SELECT domain, flow, due FROM deliveries INDEXED BY waiting_by_time WHERE locked = 0 AND "    \
    "zone = ? AND due <= ? ORDER BY due " order " LIMIT ?"

static enum store_result scan(struct embedded *db, struct store_op *op)
{
    sqlite3_stmt *query =
        sql_query(db, op->kind == STORE_SCAN_OLDEST ? DUE_ROWS("ASC") : DUE_ROWS("DESC"),
                  WITH(TEXT(op->scan.zone), INT(op->scan.due_by_ms), INT(op->scan.limit)));
    return reply_flows(db, query, op) == op->scan.limit ? STORE_MORE : STORE_DONE;
}

#define FIRST_ROW(condition)                                                                       \
    "SELECT domain, flow, due FROM deliveries INDEXED BY waiting_by_domain WHERE locked = 0 AND "  \
    "zone = ? AND " condition " ORDER BY domain, flow, due LIMIT 1"

/* Hops from one flow to the next, so that the size of a backlog costs nothing. */
static enum store_result walk(struct embedded *db, struct store_op *op)
{
    struct store_flow at = { .domain = op->walk.after_domain, .name = op->walk.after_flow };
    struct buf last = { 0 };
    int64_t count = 0;
    for (; count < op->walk.limit; count++) {
        size_t start = buf_len(&op->reply);
        if (reply_flows(db,
                        sql_query(db, FIRST_ROW("domain = ? AND flow > ?"),
                                  WITH(TEXT(op->walk.zone), TEXT(at.domain), TEXT(at.name))),
                        op) == 0 &&
            reply_flows(
                db,
                sql_query(db, FIRST_ROW("domain > ?"), WITH(TEXT(op->walk.zone), TEXT(at.domain))),
                op) == 0)
            break;
        buf_clear(&last);
        buf_append(&last, span_skip(buf_peek(&op->reply), start));
        store_flow_next(&(struct wire){ .rest = buf_peek(&last) }, &at);
    }
    buf_free(&last);
    return count == op->walk.limit ? STORE_MORE : STORE_DONE;
}

static enum store_result run_op(struct embedded *db, struct store_op *op)
{
    switch (op->kind) {
    case STORE_LOAD:
        return load(db, op);
    case STORE_READ:
        return read_chunk(db, op);
    case STORE_SCAN:
    case STORE_SCAN_OLDEST:
        return scan(db, op);
    case STORE_WALK:
        return walk(db, op);
    default:
        return STORE_UNSUPPORTED;
    }
}

bool embedded_read(struct store *store, struct store_batch batch)
{
    struct embedded *db = embedded_of(store);
    size_t replied = 0;
    sql_begin(db);
    FOR_EACH_OP (op, batch) {
        enum store_result result = run_op(db, op);
        if (!sql_ok(db))
            break;
        op->result = result;
        replied += buf_len(&op->reply);
        if (replied > STORE_REPLY_BUDGET)
            break;
    }
    return sql_end(db);
}
