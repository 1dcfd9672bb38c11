/* storage/embedded/records.c - the shelves of records. */
#include "storage/embedded/embedded.h"

void embedded_change_record(struct embedded *db, const struct store_op *op)
{
    const char *shelf = op->change_record.shelf;
    const struct store_record *record = &op->change_record.record;
    if (op->kind == STORE_PUT_RECORD)
        sql_run(db, "INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)",
                WITH(TEXT(shelf), TEXT(record->key), INT(record->expires_ms), BLOB(record->value)));
    else
        sql_run(db, "DELETE FROM records WHERE shelf = ? AND key = ?",
                WITH(TEXT(shelf), TEXT(record->key)));
}

void embedded_swap_record(struct embedded *db, struct store_op *op)
{
    const char *shelf = op->change_record.shelf;
    const struct store_record *record = &op->change_record.record;
    sql_run(db,
            "INSERT INTO records VALUES (?1, ?2, ?3, ?4) ON CONFLICT (shelf, key) DO UPDATE "
            "SET expires = ?3, value = ?4 WHERE value IN (?4, ?5) OR expires BETWEEN 1 AND ?6",
            WITH(TEXT(shelf), TEXT(record->key), INT(record->expires_ms), BLOB(record->value),
                 BLOB(op->change_record.expected), INT(wall_ms())));
    sqlite3_stmt *query = sql_query(db, "SELECT value FROM records WHERE shelf = ? AND key = ?",
                                    WITH(TEXT(shelf), TEXT(record->key)));
    while (sql_next(db, query))
        buf_append(&op->reply, sql_blob(query, 0));
}

/* Each value is fetched on its own, so that a corrupt one hides no other. */
bool embedded_list_records(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    const struct store_list_records *list = &op->list_records;
    sqlite3_stmt *keys =
        sql_query(db, "SELECT key, rowid FROM records WHERE shelf = ? AND key >= ? ORDER BY key",
                  WITH(TEXT(list->shelf), TEXT(list->from_key)));
    while (op->result == STORE_DONE && sql_next(db, keys)) {
        const char *key = sql_text(keys, 0);
        sqlite3_stmt *query = sql_query(
            db,
            "SELECT expires, value FROM records WHERE rowid = ? AND (expires = 0 OR expires > ?)",
            WITH(INT(sqlite3_column_int64(keys, 1)), INT(wall_ms())));
        for (; sql_next(db, query); store_count_reply(op, list->limit))
            store_record_put(
                &op->reply,
                &(struct store_record){ key, sqlite3_column_int64(query, 0), sql_blob(query, 1) });
        if (damage_take(store)) {
            char *cause = xasprintf("a page of queue.db that holds the record %s/%s is corrupt",
                                    list->shelf, key);
            damage_report(store, DAMAGE_REMAINS, "", cause);
            free(cause);
        }
    }
    sqlite3_reset(keys);
    return sql_ok(db);
}

bool embedded_expire_records(struct embedded *db)
{
    return sql_run(db,
                   "DELETE FROM records WHERE rowid IN "
                   "(SELECT rowid FROM records WHERE expires > 0 AND expires <= ? LIMIT ?)",
                   WITH(INT(wall_ms()), INT(STORE_SWEEP_SLICE))) == STORE_SWEEP_SLICE;
}
