/* storage/embedded/upkeep.c - expired markers, old orphans, checkpoints and free space. */
#include "storage/embedded/embedded.h"

enum {
    CHECKPOINT_AT_PAGES = 2048,
    /* Reads that overlap without a pause keep the log from starting over, so then wait for one. */
    WAIT_FOR_READER_AT_PAGES = 4 * CHECKPOINT_AT_PAGES,
    KEPT_FREE_PAGES = 64,
};

bool embedded_take_expired_marker(struct store *store, struct store_marker *marker)
{
    struct embedded *db = embedded_of(store);
    int64_t now = wall_ms();
    sqlite3_stmt *query = sql_query(
        db, "SELECT id, state = 'writing' FROM pending WHERE expires < ? LIMIT 1", WITH(INT(now)));
    while (sql_next(db, query)) {
        buf_clear(&store->taken_id);
        buf_append_text(&store->taken_id, sql_text(query, 0));
        marker->id = buf_text(&store->taken_id);
        marker->was_writing = sqlite3_column_int(query, 1) != 0;
    }
    if (marker->id != NULL)
        sql_run(db, "UPDATE pending SET state = 'deleting', expires = ? WHERE id = ?",
                WITH(INT(now + MARKER_LEASE_MS), TEXT(marker->id)));
    return sql_ok(db);
}

bool embedded_find_delivery(struct store *store, struct store_marker *marker)
{
    marker->named = embedded_has_rows(embedded_of(store), marker->id);
    return sql_ok(embedded_of(store));
}

bool embedded_drop_taken_marker(struct store *store, const struct store_marker *marker)
{
    sql_run(embedded_of(store), "DELETE FROM pending WHERE id = ?", WITH(TEXT(marker->id)));
    return sql_ok(embedded_of(store));
}

/* Transactions leave no orphans. What this finds was stored on purpose and never queued. */
bool embedded_sweep(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    int64_t from = db->sweep_position;
    int64_t to = sql_number(
        db, "SELECT max(rowid) FROM (SELECT rowid FROM messages WHERE rowid > ? LIMIT ?)",
        WITH(INT(from), INT(STORE_SWEEP_SLICE)));
    sql_run(db,
            "INSERT OR IGNORE INTO pending SELECT id, 'deleting', 0 FROM messages "
            "WHERE rowid > ? AND rowid <= ? AND created < ? "
            "AND NOT EXISTS (SELECT 1 FROM deliveries WHERE deliveries.id = messages.id)",
            WITH(INT(from), INT(to), INT(wall_ms() - ORPHAN_AGE_MS)));
    db->sweep_position = to;
    op->result = to > 0 ? STORE_MORE : STORE_DONE;
    return sql_ok(db);
}

/* Copies as much of the log as the readers allow. Returns whether they are worth waiting for: the
 * relay's own reads are short, so one that has not moved since the last time is somebody else's,
 * such as a backup. */
static bool checkpoint_up_to_readers(struct embedded *db)
{
    int logged = 0, before = db->wal_pages_copied;
    sqlite3_wal_checkpoint_v2(db->db, NULL, SQLITE_CHECKPOINT_PASSIVE, &logged,
                              &db->wal_pages_copied);
    return db->wal_pages_copied == logged || db->wal_pages_copied != before;
}

bool embedded_compact(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    if (embedded_expire_records(db)) {
        op->result = STORE_MORE;
    } else if (sql_number(db, "PRAGMA freelist_count", NULL) > KEPT_FREE_PAGES) {
        /* SQLite searches its list of free pages for each, so this slows as the list grows. */
        int64_t began_ms = elapsed_ms();
        sql_run(db, "PRAGMA incremental_vacuum(512)", NULL);
        wire_put_int(&op->reply, elapsed_ms() - began_ms);
        op->result = STORE_MORE;
    } else if (db->wal_pages > 0 && checkpoint_up_to_readers(db) &&
               sqlite3_wal_checkpoint_v2(db->db, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL) ==
                   SQLITE_OK) {
        db->wal_pages = 0;
    }
    return sql_ok(db);
}

/* A checkpoint that fails loses nothing, and the next batch tries again. */
void embedded_tidy(struct store *store)
{
    struct embedded *db = embedded_of(store);
    if (db->wal_pages < CHECKPOINT_AT_PAGES)
        return;
    bool wait = checkpoint_up_to_readers(db) && db->wal_pages >= WAIT_FOR_READER_AT_PAGES &&
                elapsed_ms() >= db->next_wait_ms;
    /* A reader that outlasts the wait may stay for long. */
    if (wait && sqlite3_wal_checkpoint_v2(db->db, NULL, SQLITE_CHECKPOINT_RESTART, NULL, NULL) ==
                    SQLITE_BUSY)
        db->next_wait_ms = elapsed_ms() + MINUTE_MS;
    db->wal_pages = 1;
}
