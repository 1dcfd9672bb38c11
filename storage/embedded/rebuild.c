/* storage/embedded/rebuild.c - copies what can be read of a damaged database file into a new one.
 * A table is read straight through if it can be. Otherwise its indexes say which rows there are,
 * and each is fetched on its own. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "storage/embedded/embedded.h"

#define KEYS_IN(index, locked)                                                                     \
    "SELECT id, seq, id, 'its row ' || seq FROM deliveries INDEXED BY " index                      \
    " WHERE locked = " locked
#define INSERT(table, values) "INSERT OR IGNORE INTO " table " VALUES (" values ")"

/* `keys` gives two values for `one`, the id of the message concerned, and what to call the row.
 * `part` fetches what is still worth having if `one` fails. */
static const struct table {
    const char *all, *insert, *keys, *one, *part;
} tables[] = {
    { .all = "SELECT * FROM messages",
      .insert = INSERT("messages", "?, ?, ?, ?, ?"),
      .keys = "SELECT id, 0, id, 'its envelope' FROM messages ORDER BY id",
      .one = "SELECT * FROM messages WHERE id = ?1 AND ?2 = 0",
      .part = "SELECT id, created, length, envelope, x'' FROM messages WHERE id = ?1 AND ?2 = 0" },
    { .all = "SELECT * FROM deliveries",
      .insert = INSERT("deliveries", "?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?"),
      .keys = KEYS_IN("claimed", "1") " UNION ALL " KEYS_IN("waiting_by_domain", "0"),
      .one = "SELECT * FROM deliveries WHERE id = ? AND seq = ?" },
    { .all = "SELECT * FROM traces",
      .insert = INSERT("traces", "?, ?, ?"),
      .keys = "SELECT id, seq, id, 'the trace of its row ' || seq FROM traces ORDER BY id, seq",
      .one = "SELECT * FROM traces WHERE id = ? AND seq = ?" },
    { .all = "SELECT * FROM records",
      .insert = INSERT("records", "?, ?, ?, ?"),
      .keys = "SELECT shelf, key, '', 'the record ' || shelf || '/' || key FROM records ORDER BY "
              "shelf, "
              "key",
      .one = "SELECT * FROM records WHERE shelf = ? AND key = ?" },
    { .all = "SELECT * FROM suppressions",
      .insert = INSERT("suppressions", "?, ?, ?, ?"),
      .keys =
          "SELECT key, 0, '', 'the suppression of ' || address FROM suppressions WHERE address != "
          "'' "
          "UNION ALL "
          "SELECT key, 0, '', 'the suppression of ' || domain FROM suppressions WHERE domain != ''",
      .one = "SELECT * FROM suppressions WHERE key = ?1 AND ?2 = 0" },
    /* The sweep makes up for markers that are lost. */
    { .all = "SELECT * FROM pending", .insert = INSERT("pending", "?, ?, ?") },
};

struct copying {
    struct embedded *old, fresh;
    struct store_op *op;
};

/* With the parameters in the first two columns of `key`, if given. False if it met damage. */
static bool copy(struct copying *copying, const char *select, sqlite3_stmt *key, const char *insert)
{
    sqlite3_stmt *rows = sql_query(copying->old, select, NULL);
    for (int i = 0; rows != NULL && key != NULL && i < 2; i++)
        sqlite3_bind_value(rows, i + 1, sqlite3_column_value(key, i));
    while (sql_next(copying->old, rows)) {
        sqlite3_stmt *write = sql_query(&copying->fresh, insert, NULL);
        for (int i = 0; write != NULL && i < sqlite3_column_count(rows); i++)
            sqlite3_bind_value(write, i + 1, sqlite3_column_value(rows, i));
        sql_next(&copying->fresh, write);
    }
    return !damage_take(&copying->old->store);
}

static void note_lost(struct copying *copying, const char *id, const char *what)
{
    store_finding_put(&copying->op->reply, &(struct store_finding){ FINDING_LOST, id, what });
}

static void copy_table(struct copying *copying, const struct table *table)
{
    if (copy(copying, table->all, NULL, table->insert) || table->keys == NULL)
        return;
    sqlite3_stmt *keys = sql_query(copying->old, table->keys, NULL);
    while (sql_next(copying->old, keys))
        if (!copy(copying, table->one, keys, table->insert) &&
            (table->part == NULL || !copy(copying, table->part, keys, table->insert)))
            note_lost(copying, sql_text(keys, 2), sql_text(keys, 3));
    if (damage_take(&copying->old->store))
        note_lost(copying, "", "an unknown part of a table, as its index is damaged too");
}

/* Closing the last connection empties the log into the file. A log that stays would be taken for
 * the new file's. */
static bool swap_files(struct embedded *db, int folder)
{
    bodies_close(db);
    db->bodies_listing = NULL;
    sql_close(db);
    if (faccessat(folder, "queue.db-wal", F_OK, 0) == 0)
        return store_fail(&db->store, "another program has queue.db open");
    unlinkat(folder, "queue.damaged", 0);
    return (linkat(folder, "queue.db", folder, "queue.damaged", 0) == 0 &&
            renameat(folder, "queue.new", folder, "queue.db") == 0 && fsync(folder) == 0) ||
           store_fail(&db->store, "cannot replace queue.db: %s", strerror(errno));
}

bool embedded_rebuild(struct store *store, struct store_op *op)
{
    struct copying copying = { embedded_of(store), { .store.settings = store->settings }, op };
    struct embedded *fresh = &copying.fresh;
    int folder = open(store->settings.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    char *file = xasprintf("%s/queue.new", store->settings.path);
    unlinkat(folder, "queue.new-wal", 0);
    unlinkat(folder, "queue.new", 0);
    if (embedded_open_file(fresh, file)) {
        sql_begin(fresh);
        for (size_t i = 0; i < COUNT_OF(tables); i++)
            copy_table(&copying, &tables[i]);
        if (sql_end(fresh) && sqlite3_wal_checkpoint_v2(fresh->db, NULL, SQLITE_CHECKPOINT_TRUNCATE,
                                                        NULL, NULL) != SQLITE_OK)
            sql_fail(fresh);
    }
    sql_close(fresh);
    if (!sql_ok(fresh))
        store_fail(store, "%s", buf_text(&fresh->store.error));
    bool done = sql_ok(copying.old) && swap_files(copying.old, folder);
    if (!done)
        unlinkat(folder, "queue.new", 0);
    buf_free(&fresh->store.error);
    free(file);
    close(folder);
    return done;
}
