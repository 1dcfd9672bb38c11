/* storage/embedded/suppressions.c - the suppression list. */
#include "storage/embedded/embedded.h"

#define SELECT_ENTRIES "SELECT key, created, address, domain FROM suppressions "
#define KEY(key) BLOB(((struct span){ (const char *)(key).bytes, sizeof(key).bytes }))

bool embedded_add_suppressed(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    struct wire entries = { .rest = op->suppressions };
    sql_begin(db);
    for (struct suppression entry; suppression_next(&entries, &entry);)
        sql_run(
            db, "INSERT OR REPLACE INTO suppressions VALUES (?, ?, ?, ?)",
            WITH(KEY(entry.key), INT(entry.created_ms), TEXT(entry.address), TEXT(entry.domain)));
    return sql_end(db) && store_step_done(store, "suppressions-flushed");
}

bool embedded_drop_suppressed(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    struct wire entries = { .rest = op->suppressions };
    sql_begin(db);
    for (struct suppression entry; suppression_next(&entries, &entry);)
        sql_run(db, "DELETE FROM suppressions WHERE key = ?", WITH(KEY(entry.key)));
    return sql_end(db) && store_step_done(store, "suppressions-flushed");
}

static bool reply_entries(struct embedded *db, sqlite3_stmt *query, struct store_op *op,
                          int64_t limit)
{
    for (bool more = true; more && sql_next(db, query); more = store_count_reply(op, limit)) {
        struct suppression entry = { .created_ms = sqlite3_column_int64(query, 1),
                                     .address = sql_text(query, 2),
                                     .domain = sql_text(query, 3) };
        wire_raw(&(struct wire){ .rest = sql_blob(query, 0) }, &entry.key, sizeof entry.key);
        suppression_put(&op->reply, &entry);
    }
    sqlite3_reset(query);
    return sql_ok(db);
}

bool embedded_list_suppressed(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    const char *sql = op->kind == STORE_SUPPRESSED_AFTER
                          ? SELECT_ENTRIES "WHERE key > ? ORDER BY key"
                          : SELECT_ENTRIES "WHERE key < ? ORDER BY key DESC";
    wire_put_int(&op->reply, 0);
    return reply_entries(db, sql_query(db, sql, WITH(KEY(op->list_suppressed.beyond))), op,
                         op->list_suppressed.limit);
}

bool embedded_match_suppressed(struct store *store, struct store_op *op)
{
    const struct store_match_suppressed *wanted = &op->match_suppressed;
    struct embedded *db = embedded_of(store);
    sqlite3_stmt *query =
        sql_query(db,
                  SELECT_ENTRIES "WHERE address = ? AND address != '' UNION " SELECT_ENTRIES
                                 "WHERE domain = ? AND domain != '' LIMIT ?",
                  WITH(TEXT(wanted->address), TEXT(wanted->domain), INT(wanted->limit)));
    return reply_entries(db, query, op, wanted->limit);
}
