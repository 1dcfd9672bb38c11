/* storage/embedded/rows.c - the deliveries table. */
#include "storage/embedded/embedded.h"

#define SELECT_ROWS "SELECT " ROW_COLUMNS " FROM deliveries "

/* Traces are kept apart, as a long row would cost a page of its own. */
static void keep_trace(struct embedded *db, const struct store_row *row)
{
    if (row->defer_count > 0)
        sql_run(db, "INSERT OR REPLACE INTO traces VALUES (?, ?, ?)",
                WITH(TEXT(row->id), TEXT(row->seq), BLOB(row->trace)));
}

void embedded_insert_rows(struct embedded *db, const struct store_op *op)
{
    struct store_row row;
    FOR_EACH_ROW (row, op) {
        sql_run(db, "INSERT INTO deliveries VALUES (?, ?, ?, ?, ?, ?, ?, ?, 1, ?, ?, ?, ?, ?, ?)",
                WITH(TEXT(row.id), TEXT(row.seq), TEXT(row.zone), TEXT(row.domain),
                     TEXT(row.recipient), TEXT(row.session_id), INT(row.due_ms),
                     INT(row.created_ms), INT(row.defer_count), INT(row.first_deferred_ms),
                     INT(row.last_deferred_ms), BLOB(row.fields), TEXT(row.flow),
                     TEXT(row.response)));
        keep_trace(db, &row);
    }
}

void embedded_delete_rows(struct embedded *db, const struct store_op *op)
{
    struct store_row row;
    FOR_EACH_ROW (row, op) {
        sql_run(db, "DELETE FROM deliveries WHERE id = ? AND seq = ?",
                WITH(TEXT(row.id), TEXT(row.seq)));
        if (row.defer_count > 0)
            sql_run(db, "DELETE FROM traces WHERE id = ? AND seq = ?",
                    WITH(TEXT(row.id), TEXT(row.seq)));
    }
}

void embedded_defer_rows(struct embedded *db, const struct store_op *op)
{
    struct store_row row;
    FOR_EACH_ROW (row, op) {
        int found = sql_run(
            db,
            "UPDATE deliveries SET locked = 0, due = ?, defer_count = ?, first_deferred = ?, "
            "last_deferred = ?, response = ? WHERE id = ? AND seq = ?",
            WITH(INT(row.due_ms), INT(row.defer_count), INT(row.first_deferred_ms),
                 INT(row.last_deferred_ms), TEXT(row.response), TEXT(row.id), TEXT(row.seq)));
        if (found > 0)
            keep_trace(db, &row);
    }
}

void embedded_set_locked(struct embedded *db, struct span packed, bool locked)
{
    struct wire rows = { .rest = packed };
    for (struct store_row row; store_row_next(&rows, &row);)
        sql_run(db, "UPDATE deliveries SET locked = ? WHERE id = ? AND seq = ?",
                WITH(INT(locked), TEXT(row.id), TEXT(row.seq)));
}

void embedded_release_rows(struct embedded *db, const struct store_op *op)
{
    embedded_set_locked(db, op->rows, false);
}

bool embedded_has_rows(struct embedded *db, const char *id)
{
    return sql_number(db, "SELECT 1 FROM deliveries WHERE id = ?", WITH(TEXT(id))) != 0;
}

struct store_row embedded_row(sqlite3_stmt *query)
{
    return (struct store_row){
        .id = sql_text(query, 0),
        .seq = sql_text(query, 1),
        .zone = sql_text(query, 2),
        .domain = sql_text(query, 3),
        .recipient = sql_text(query, 4),
        .session_id = sql_text(query, 5),
        .due_ms = sqlite3_column_int64(query, 6),
        .created_ms = sqlite3_column_int64(query, 7),
        .defer_count = sqlite3_column_int64(query, 8),
        .first_deferred_ms = sqlite3_column_int64(query, 9),
        .last_deferred_ms = sqlite3_column_int64(query, 10),
        .fields = sql_blob(query, 11),
        .flow = sql_text(query, 12),
    };
}

static enum store_result reply_rows(struct embedded *db, sqlite3_stmt *query, struct store_op *op)
{
    int64_t count = 0;
    for (; sql_next(db, query); count++) {
        struct store_row row = embedded_row(query);
        store_row_put(&op->reply, &row);
        if (store_op_reply_is_full(op)) {
            sqlite3_reset(query);
            return STORE_MORE;
        }
    }
    return count == op->limit ? STORE_MORE : STORE_DONE;
}

static enum store_result claim_rows(struct embedded *db, sqlite3_stmt *query, struct store_op *op)
{
    enum store_result result = reply_rows(db, query, op);
    embedded_set_locked(db, buf_peek(&op->reply), true);
    return result;
}

enum store_result embedded_claim(struct embedded *db, struct store_op *op)
{
    sqlite3_stmt *query = sql_query(
        db,
        SELECT_ROWS "INDEXED BY waiting_by_domain WHERE locked = 0 AND zone = ? AND "
                    "domain = ? AND flow = ? AND due <= ? ORDER BY due LIMIT ?",
        WITH(TEXT(op->zone), TEXT(op->domain), TEXT(op->flow), INT(op->time_ms), INT(op->limit)));
    return claim_rows(db, query, op);
}

bool embedded_claim_expired(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    sql_begin(db);
    /* The index is ordered by zone first, so the query steps from each zone to the next. */
    sqlite3_stmt *query = sql_query(
        db,
        "WITH RECURSIVE zones (name) AS (SELECT min(zone) FROM deliveries WHERE locked = 0 "
        "UNION ALL SELECT (SELECT min(zone) FROM deliveries WHERE locked = 0 AND zone > name) "
        "FROM zones WHERE name IS NOT NULL) " SELECT_ROWS
        "INDEXED BY waiting_by_time WHERE locked = 0 AND zone IN zones AND due < ? LIMIT ?",
        WITH(INT(op->time_ms), INT(op->limit)));
    op->result = claim_rows(db, query, op);
    return sql_end(db);
}

bool embedded_list_claimed(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    sqlite3_stmt *query = sql_query(db, SELECT_ROWS "INDEXED BY claimed WHERE locked = 1 LIMIT ?",
                                    WITH(INT(op->limit)));
    op->result = reply_rows(db, query, op);
    return sql_ok(db);
}
