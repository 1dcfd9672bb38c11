/* storage/embedded/embedded.h - shared by the files of the SQLite back end. */
#ifndef GODWIT_STORAGE_EMBEDDED_EMBEDDED_H
#define GODWIT_STORAGE_EMBEDDED_EMBEDDED_H

#include <dirent.h>
#include <sqlite3.h>

#include "storage/damage.h"

enum { EMBEDDED_STATEMENTS = 256 }; /* Well above the number of SQL literals in this folder. */

struct embedded {
    struct store store;
    sqlite3 *db;
    struct {
        const char *sql;
        sqlite3_stmt *prepared;
    } statements[EMBEDDED_STATEMENTS];
    int wal_pages, wal_pages_copied; /* The second is as of the last checkpoint. */
    int64_t next_wait_ms;
    int bodies; /* The folder, open whenever db is. */
    bool bodies_changed;
    DIR *bodies_listing;
    int64_t sweep_position;
};

static inline struct embedded *embedded_of(struct store *store)
{
    return CONTAINER_OF(store, struct embedded, store);
}

/* open.c */
bool embedded_open_file(struct embedded *db, const char *file); /* A writer makes it if need be. */

/* sql.c. A failure sticks until the batch ends: later statements do nothing and yield no rows,
 * so a caller checks sql_ok() once, when it matters. */
struct sql_value {
    enum { SQL_END, SQL_INT, SQL_TEXT, SQL_BLOB } type;
    int64_t number;
    struct span bytes;
};

#define INT(value) ((struct sql_value){ SQL_INT, .number = (value) })
#define TEXT(value) ((struct sql_value){ SQL_TEXT, .bytes = span_of(value) })
#define BLOB(value) ((struct sql_value){ SQL_BLOB, .bytes = (value) })
#define WITH(...) ((const struct sql_value[]){ __VA_ARGS__, { SQL_END } })

/* sql is a literal, prepared once. Values, or NULL, are borrowed until the last row is read. */
sqlite3_stmt *sql_query(struct embedded *db, const char *sql, const struct sql_value *values);
bool sql_next(struct embedded *db, sqlite3_stmt *query); /* Resets the query at its end. */
/* Returns the number of rows changed. */
int sql_run(struct embedded *db, const char *sql, const struct sql_value *values);
/* The first column of the first row, or 0. */
int64_t sql_number(struct embedded *db, const char *sql, const struct sql_value *values);
const char *sql_text(sqlite3_stmt *query, int column);
struct span sql_blob(sqlite3_stmt *query, int column);
bool sql_ok(const struct embedded *db);
bool sql_fail(struct embedded *db); /* Records SQLite's last error; returns false. */
void sql_begin(struct embedded *db);
bool sql_end(struct embedded *db); /* Commits, or rolls back after a failure. */
void sql_close(struct embedded *db);

/* bodies.c. Failures stick here too. */
bool bodies_open(struct embedded *db);
char *body_name(const char *id); /* Of its file in the folder. The caller frees it. */
enum store_result body_write(struct embedded *db, const struct store_upload *upload, bool is_last);
enum store_result body_read(struct embedded *db, const char *id, int64_t chunk_number,
                            struct buf *out);
enum store_result body_remove_slice(struct embedded *db, const char *id);
int64_t body_size(struct embedded *db, const char *id); /* -1 if there is no such file. */
void body_cut(struct embedded *db, const char *id, int64_t length); /* 0 removes the file. */
/* Sets *id to that of the next file. False after the last, and then it starts over. */
bool bodies_next(struct embedded *db, struct buf *id);
void bodies_close(struct embedded *db);
void bodies_flush(struct embedded *db); /* Makes the batch's new and removed names durable. */

/* write.c */
bool embedded_write(struct store *store, struct store_batch batch);

/* rows.c */
#define ROW_COLUMNS                                                                                \
    "id, seq, zone, domain, recipient, session, due, created, defer_count, first_deferred, "       \
    "last_deferred, fields, flow"
enum { ROW_COLUMN_COUNT = 13 };
/* STORE_HOLD_MS is spelled out, as a partial index serves no query with a parameter there. */
#define NOT_HELD "due < 220000000000000"
_Static_assert(STORE_HOLD_MS == 220000000000000, "NOT_HELD must agree");

struct store_row embedded_row(sqlite3_stmt *query); /* From ROW_COLUMNS. */
void embedded_reply_rows(struct embedded *db, sqlite3_stmt *query, struct store_op *op,
                         int64_t limit);
void embedded_set_locked(struct embedded *db, struct span packed, bool locked);
enum traces { WITH_TRACES, WITHOUT_TRACES };
void embedded_insert_rows(struct embedded *db, struct span rows);
void embedded_delete_rows(struct embedded *db, struct span rows, enum traces traces);
void embedded_defer_rows(struct embedded *db, struct span rows, enum traces traces);
bool embedded_has_rows(struct embedded *db, const char *id);
enum store_result embedded_claim(struct embedded *db, struct store_op *op);
bool embedded_claim_expired(struct store *store, struct store_op *op);
bool embedded_list_claimed(struct store *store, struct store_op *op);

/* records.c */
void embedded_change_record(struct embedded *db, const struct store_op *op);
void embedded_swap_record(struct embedded *db, struct store_op *op);
bool embedded_list_records(struct store *store, struct store_op *op);
bool embedded_expire_records(struct embedded *db); /* One slice. True if there may be more. */

/* suppressions.c */
store_op_fn embedded_add_suppressed, embedded_drop_suppressed;
store_op_fn embedded_list_suppressed, embedded_match_suppressed;

/* steer.c */
store_op_fn embedded_claim_named, embedded_move;
bool embedded_each_row(struct store *store, const struct row_search *search, int64_t limit,
                       row_visit_fn *visit, void *arg);
bool embedded_each_envelope(struct store *store, const char *const *ids, size_t count,
                            enum envelope_part part, envelope_visit_fn *visit, void *arg);
bool embedded_tally(struct store *store, struct span from, struct tallying *tallying);

/* repair.c */
store_op_fn embedded_list_messages, embedded_list_chunks, embedded_list_strays,
    embedded_list_expired, embedded_next_shelf, embedded_count_queue, embedded_add_rows,
    embedded_set_envelope, embedded_hasten, embedded_trim, embedded_expire_markers;

/* read.c */
bool embedded_read(struct store *store, struct store_batch batch);

/* salvage.c */
store_op_fn embedded_salvage, embedded_check;

/* rebuild.c */
store_op_fn embedded_rebuild;

/* upkeep.c */
bool embedded_take_expired_marker(struct store *store, struct store_marker *marker);
bool embedded_find_delivery(struct store *store, struct store_marker *marker);
bool embedded_drop_taken_marker(struct store *store, const struct store_marker *marker);
bool embedded_sweep(struct store *store, struct store_op *op);
bool embedded_compact(struct store *store, struct store_op *op);
void embedded_tidy(struct store *store);

#endif
