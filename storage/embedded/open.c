/* storage/embedded/open.c - the database file, its format and its settings. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "storage/embedded/embedded.h"
#include "storage/embedded/wal_file.h"

enum {
    FORMAT_VERSION = 2,
    APPLICATION_ID = 0x67647774, /* "gdwt" */
    BUSY_TIMEOUT_MS = 500,
};

/* messages.body is empty if the body is a file.
 * A row delivered straight from memory is claimed from birth, and touches only `claimed`. */
static const char since_version_1[] =
    "CREATE TABLE messages (id TEXT NOT NULL UNIQUE, created INTEGER NOT NULL,"
    " length INTEGER NOT NULL, envelope BLOB NOT NULL, body BLOB NOT NULL);"
    "CREATE TABLE pending (id TEXT PRIMARY KEY, state TEXT NOT NULL, expires INTEGER NOT NULL)"
    " WITHOUT ROWID;"
    "CREATE TABLE deliveries (id TEXT NOT NULL, seq TEXT NOT NULL, zone TEXT NOT NULL,"
    " domain TEXT NOT NULL, recipient TEXT NOT NULL, session TEXT NOT NULL, due INTEGER NOT NULL,"
    " created INTEGER NOT NULL, locked INTEGER NOT NULL, defer_count INTEGER NOT NULL,"
    " first_deferred INTEGER NOT NULL, last_deferred INTEGER NOT NULL, fields BLOB,"
    " flow TEXT NOT NULL, response TEXT, PRIMARY KEY (id, seq)) WITHOUT ROWID;"
    "CREATE TABLE traces (id TEXT NOT NULL, seq TEXT NOT NULL, trace BLOB NOT NULL,"
    " UNIQUE (id, seq));"
    "CREATE INDEX pending_by_expiry ON pending (expires);"
    "CREATE INDEX claimed ON deliveries (locked) WHERE locked = 1;";

/* A file of version 1 may have any of these tables and indexes already. */
static const char since_version_2[] =
    "CREATE TABLE IF NOT EXISTS records (shelf TEXT NOT NULL, key TEXT NOT NULL,"
    " expires INTEGER NOT NULL, value BLOB NOT NULL, UNIQUE (shelf, key));"
    "CREATE TABLE IF NOT EXISTS suppressions (key BLOB PRIMARY KEY, created INTEGER NOT NULL,"
    " address TEXT NOT NULL, domain TEXT NOT NULL) WITHOUT ROWID;"
    "CREATE INDEX IF NOT EXISTS suppressed_address ON suppressions (address) WHERE address != '';"
    "CREATE INDEX IF NOT EXISTS suppressed_domain ON suppressions (domain) WHERE domain != '';"
    "CREATE INDEX IF NOT EXISTS records_by_expiry ON records (expires) WHERE expires > 0;"
    "DROP INDEX IF EXISTS waiting_by_age;"
    "CREATE INDEX waiting_by_age ON deliveries (created) WHERE locked = 0 AND " NOT_HELD ";";

/* With `locked` among its columns, SQLite reads such an index without visiting the rows. So a bad
 * page of rows hides no other row. Any godwit can use these, so they need no new version. */
static const char covering_indexes[] =
    "BEGIN IMMEDIATE; DROP INDEX IF EXISTS waiting_by_domain; DROP INDEX IF EXISTS waiting_by_time;"
    "CREATE INDEX waiting_by_domain ON deliveries (locked, zone, domain, flow, due)"
    " WHERE locked = 0;"
    "CREATE INDEX waiting_by_time ON deliveries (locked, zone, due, domain, flow) WHERE locked = 0;"
    "COMMIT";

/* These two pragmas only take effect on an empty file. Larger pages make a lone commit slower. */
static const char file_layout[] = "PRAGMA page_size = 4096; PRAGMA auto_vacuum = INCREMENTAL;";

/* Distributions turn secure_delete on, which writes every body a second time. */
static const char writer_settings[] = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                                      "PRAGMA secure_delete = OFF; PRAGMA temp_store = MEMORY;"
                                      "PRAGMA journal_size_limit = 67108864;";

static bool run_script(struct embedded *db, const char *script)
{
    return sqlite3_exec(db->db, script, NULL, NULL, NULL) == SQLITE_OK || sql_fail(db);
}

/* The version of an empty file is 0. */
static bool check_format(struct embedded *db, int64_t *version)
{
    const char *path = db->store.settings.path;
    int64_t application = sql_number(db, "PRAGMA application_id", NULL);
    bool empty = sql_number(db, "SELECT count(*) FROM sqlite_master", NULL) == 0;
    *version = empty ? 0 : sql_number(db, "PRAGMA user_version", NULL);
    if (!sql_ok(db) || empty)
        return sql_ok(db);
    if (application != APPLICATION_ID)
        return store_fail(&db->store, "%s: queue.db is not a godwit queue", path);
    if (*version > FORMAT_VERSION)
        return store_fail(&db->store,
                          "%s: the queue has format version %d, and this godwit reads up to "
                          "version %d: run the newer godwit that wrote it",
                          path, (int)*version, FORMAT_VERSION);
    return true;
}

/* Replaces SQLite's own checkpoints, which would run before the batch is answered. */
static int note_wal_size(void *arg, sqlite3 *handle, const char *name, int pages)
{
    struct embedded *db = arg;
    db->wal_pages = pages;
    return SQLITE_OK;
}

/* Version 1 had a table for what is now the shelf of server/queue/limits/warmup.c. */
static bool shelve_warmup_counts(struct embedded *db)
{
    if (sql_number(db, "SELECT 1 FROM sqlite_master WHERE name = 'counts'", NULL) == 0)
        return sql_ok(db);
    sql_run(db,
            "INSERT INTO records SELECT 'warmup', ?1 || char(10) || name, time + 2 * ?2,"
            " CAST((time / ?2) || ' ' || number AS BLOB) FROM counts",
            WITH(TEXT(db->store.settings.instance_id), INT(DAY_MS)));
    return sql_ok(db) && run_script(db, "DROP TABLE counts");
}

/* After a failure, closing the file rolls the upgrade back. */
static bool bring_up_to_date(struct embedded *db, int64_t version)
{
    char *stamp = xasprintf("PRAGMA application_id = %d; PRAGMA user_version = %d", APPLICATION_ID,
                            FORMAT_VERSION);
    bool done = run_script(db, "BEGIN IMMEDIATE") &&
                (version > 0 || run_script(db, since_version_1)) &&
                run_script(db, since_version_2) && shelve_warmup_counts(db) &&
                run_script(db, stamp) && run_script(db, "COMMIT");
    free(stamp);
    return done;
}

/* A file that is damaged already keeps the indexes that it has. */
static bool make_covering_indexes(struct embedded *db)
{
    if (sql_number(db, "SELECT 1 FROM pragma_index_info('waiting_by_time') WHERE name = 'locked'",
                   NULL) == 0 &&
        sql_ok(db) && !run_script(db, covering_indexes) && damage_take(&db->store))
        sqlite3_exec(db->db, "ROLLBACK", NULL, NULL, NULL);
    return sql_ok(db);
}

static bool prepare_for_writing(struct embedded *db)
{
    int64_t version = 0;
    if (!check_format(db, &version) || (version == 0 && !run_script(db, file_layout)) ||
        !run_script(db, writer_settings))
        return false;
    sqlite3_wal_hook(db->db, note_wal_size, db);
    return (version == FORMAT_VERSION || bring_up_to_date(db, version)) &&
           make_covering_indexes(db);
}

/* Mail is private, and SQLite gives its other files the mode of this one. */
static bool create_private_file(struct embedded *db, const char *file)
{
    int fd = open(file, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return store_fail(&db->store, "%s: %s", file, strerror(errno));
    close(fd);
    return true;
}

bool embedded_open_file(struct embedded *db, const char *file)
{
    bool writer = db->store.settings.writer;
    int flags = SQLITE_OPEN_NOMUTEX | (writer ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY);
    if (writer && !create_private_file(db, file))
        return false;
    if (sqlite3_open_v2(file, &db->db, flags, writer ? wal_file_system() : NULL) != SQLITE_OK)
        return sql_fail(db);
    sqlite3_busy_timeout(db->db, BUSY_TIMEOUT_MS);
    return !writer || prepare_for_writing(db);
}

static bool embedded_connect(struct store *store)
{
    struct embedded *db = embedded_of(store);
    if (db->db != NULL)
        return true;
    char *file = xasprintf("%s/queue.db", store->settings.path);
    bool opened = embedded_open_file(db, file) && bodies_open(db);
    free(file);
    if (!opened)
        sql_close(db);
    return opened;
}

static void embedded_close(struct store *store)
{
    struct embedded *db = embedded_of(store);
    if (db->db != NULL)
        bodies_close(db);
    sql_close(db);
}

static const struct store_backend backend = {
    .connect = embedded_connect,
    .write = embedded_write,
    .read = embedded_read,
    .salvage = embedded_salvage,
    .tidy = embedded_tidy,
    .close = embedded_close,
    .take_expired_marker = embedded_take_expired_marker,
    .find_delivery = embedded_find_delivery,
    .drop_taken_marker = embedded_drop_taken_marker,
    .each_row = embedded_each_row,
    .each_envelope = embedded_each_envelope,
    .tally = embedded_tally,
    .alone = {
        [STORE_CLAIM_EXPIRED] = embedded_claim_expired,
        [STORE_LIST_CLAIMED] = embedded_list_claimed,
        [STORE_COLLECT] = collector_run,
        [STORE_SWEEP] = embedded_sweep,
        [STORE_COMPACT] = embedded_compact,
        [STORE_LIST_RECORDS] = embedded_list_records,
        [STORE_CLAIM_NAMED] = embedded_claim_named,
        [STORE_MOVE] = embedded_move,
        [STORE_ADD_SUPPRESSED] = embedded_add_suppressed,
        [STORE_DROP_SUPPRESSED] = embedded_drop_suppressed,
        [STORE_FIND] = search_run,
        [STORE_ENVELOPE] = envelope_run,
        [STORE_TALLY] = tally_run,
        [STORE_SUPPRESSED_AFTER] = embedded_list_suppressed,
        [STORE_SUPPRESSED_BEFORE] = embedded_list_suppressed,
        [STORE_MATCH_SUPPRESSED] = embedded_match_suppressed,
        [STORE_LIST_MESSAGES] = embedded_list_messages,
        [STORE_LIST_CHUNKS] = embedded_list_chunks,
        [STORE_LIST_STRAYS] = embedded_list_strays,
        [STORE_LIST_EXPIRED] = embedded_list_expired,
        [STORE_LIST_USERS] = store_do_nothing,
        [STORE_NEXT_SHELF] = embedded_next_shelf,
        [STORE_COUNT] = embedded_count_queue,
        [STORE_CHECK] = embedded_check,
        [STORE_REBUILD] = embedded_rebuild,
        [STORE_ADD_ROWS] = embedded_add_rows,
        [STORE_SET_ENVELOPE] = embedded_set_envelope,
        [STORE_HASTEN] = embedded_hasten,
        [STORE_TRIM] = embedded_trim,
        [STORE_EXPIRE_MARKERS] = embedded_expire_markers,
    },
};

struct store *embedded_open(const struct store_settings *settings, struct buf *error)
{
    sqlite3_config(SQLITE_CONFIG_SINGLETHREAD);
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    struct embedded *db = xcalloc(1, sizeof *db);
    db->store = (struct store){ .backend = &backend, .settings = *settings };
    struct store *store = &db->store;
    /* The reader opens on first use, by when the writer has made the file. */
    if (settings->writer && !embedded_connect(store)) {
        buf_append(error, buf_peek(&store->error));
        store_close(&store);
    }
    return store;
}
