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

void embedded_insert_rows(struct embedded *db, struct span rows)
{
    struct store_row row;
    FOR_EACH_ROW (row, rows) {
        sql_run(db, "INSERT INTO deliveries VALUES (?, ?, ?, ?, ?, ?, ?, ?, 1, ?, ?, ?, ?, ?, ?)",
                WITH(TEXT(row.id), TEXT(row.seq), TEXT(row.zone), TEXT(row.domain),
                     TEXT(row.recipient), TEXT(row.session_id), INT(row.due_ms),
                     INT(row.created_ms), INT(row.defer_count), INT(row.first_deferred_ms),
                     INT(row.last_deferred_ms), BLOB(row.fields), TEXT(row.flow),
                     TEXT(row.response)));
        keep_trace(db, &row);
    }
}

void embedded_delete_rows(struct embedded *db, struct span rows, enum traces traces)
{
    struct store_row row;
    FOR_EACH_ROW (row, rows) {
        sql_run(db, "DELETE FROM deliveries WHERE id = ? AND seq = ?",
                WITH(TEXT(row.id), TEXT(row.seq)));
        if ((row.defer_count > 0 || row.first_deferred_ms != 0) && traces == WITH_TRACES)
            sql_run(db, "DELETE FROM traces WHERE id = ? AND seq = ?",
                    WITH(TEXT(row.id), TEXT(row.seq)));
    }
}

void embedded_defer_rows(struct embedded *db, struct span rows, enum traces traces)
{
    struct store_row row;
    FOR_EACH_ROW (row, rows) {
        int found = sql_run(
            db,
            "UPDATE deliveries SET locked = 0, due = ?, defer_count = ?, first_deferred = ?, "
            "last_deferred = ?, response = ?, fields = ? WHERE id = ? AND seq = ?",
            WITH(INT(row.due_ms), INT(row.defer_count), INT(row.first_deferred_ms),
                 INT(row.last_deferred_ms), TEXT(row.response), BLOB(row.fields), TEXT(row.id),
                 TEXT(row.seq)));
        if (found > 0 && traces == WITH_TRACES)
            keep_trace(db, &row);
    }
}

void embedded_set_locked(struct embedded *db, struct span packed, bool locked)
{
    struct store_row row;
    FOR_EACH_ROW (row, packed)
        sql_run(db, "UPDATE deliveries SET locked = ? WHERE id = ? AND seq = ?",
                WITH(INT(locked), TEXT(row.id), TEXT(row.seq)));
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

void embedded_reply_rows(struct embedded *db, sqlite3_stmt *query, struct store_op *op,
                         int64_t limit)
{
    for (bool more = true; more && sql_next(db, query); more = store_count_reply(op, limit)) {
        struct store_row row = embedded_row(query);
        store_row_put(&op->reply, &row);
    }
    sqlite3_reset(query);
}

static void claim_rows(struct embedded *db, sqlite3_stmt *query, struct store_op *op, int64_t limit)
{
    op->result = STORE_DONE;
    embedded_reply_rows(db, query, op, limit);
    embedded_set_locked(db, buf_peek(&op->reply), true);
}

enum store_result embedded_claim(struct embedded *db, struct store_op *op)
{
    sqlite3_stmt *query =
        sql_query(db,
                  SELECT_ROWS "INDEXED BY waiting_by_domain WHERE locked = 0 AND zone = ? AND "
                              "domain = ? AND flow = ? AND due <= ? ORDER BY due LIMIT ?",
                  WITH(TEXT(op->claim.zone), TEXT(op->claim.domain), TEXT(op->claim.flow),
                       INT(op->claim.due_by_ms), INT(op->claim.limit)));
    claim_rows(db, query, op, op->claim.limit);
    return op->result;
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
        WITH(INT(op->claim_expired.due_before_ms), INT(op->claim_expired.limit)));
    claim_rows(db, query, op, op->claim_expired.limit);
    return sql_end(db);
}

bool embedded_list_claimed(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    sqlite3_stmt *query = sql_query(db, SELECT_ROWS "INDEXED BY claimed WHERE locked = 1 LIMIT ?",
                                    WITH(INT(op->most_listed)));
    embedded_reply_rows(db, query, op, op->most_listed);
    return sql_ok(db);
}
