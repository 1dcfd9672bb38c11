/* storage/embedded/salvage.c - works around damaged pages of the database file, and finds them.
 * A transaction that has met one can write no more, so here every read stands alone. */
#include <string.h>

#include "storage/embedded/embedded.h"
#include "storage/envelope.h"

/* The envelope comes before the body in its row, and says whom to tell. */
static bool load_envelope_alone(struct embedded *db, struct store_op *op)
{
    sqlite3_stmt *query =
        sql_query(db, "SELECT envelope FROM messages WHERE id = ?", WITH(TEXT(op->message.id)));
    while (sql_next(db, query))
        reply_loaded(&db->store, op, &(struct store_message){ .envelope = sql_blob(query, 0) },
                     "a page of queue.db that holds it is corrupt");
    return sql_ok(db) && buf_len(&op->reply) > 0;
}

/* The query gives ids and seqs from an index. */
static bool reply_readable_rows(struct embedded *db, sqlite3_stmt *keys, struct store_op *op,
                                int64_t limit)
{
    while (op->result == STORE_DONE && sql_next(db, keys)) {
        sqlite3_stmt *query =
            sql_query(db, "SELECT " ROW_COLUMNS " FROM deliveries WHERE id = ? AND seq = ?",
                      WITH(TEXT(sql_text(keys, 0)), TEXT(sql_text(keys, 1))));
        embedded_reply_rows(db, query, op, limit);
        if (damage_take(&db->store))
            damage_report(&db->store, DAMAGE_REMAINS, sql_text(keys, 0),
                          "a page of queue.db that holds its row is corrupt");
    }
    sqlite3_reset(keys);
    return sql_ok(db);
}

static bool claim_readable_rows(struct embedded *db, struct store_op *op)
{
    sqlite3_stmt *keys =
        sql_query(db,
                  "SELECT id, seq FROM deliveries INDEXED BY waiting_by_domain WHERE locked = 0 "
                  "AND zone = ? AND domain = ? AND flow = ? AND due <= ? ORDER BY due",
                  WITH(TEXT(op->claim.zone), TEXT(op->claim.domain), TEXT(op->claim.flow),
                       INT(op->claim.due_by_ms)));
    reply_readable_rows(db, keys, op, op->claim.limit);
    sql_begin(db);
    embedded_set_locked(db, buf_peek(&op->reply), true);
    return sql_end(db);
}

bool embedded_salvage(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    op->result = STORE_DONE;
    switch (op->kind) {
    case STORE_LOAD:
        return load_envelope_alone(db, op);
    case STORE_REMOVE:
        /* The message and the traces may have to stay, but without its rows it is not sent again.
         */
        sql_begin(db);
        embedded_delete_rows(db, op->remove.rows, WITHOUT_TRACES);
        return sql_end(db);
    case STORE_DEFER:
        /* A deferral that is not counted would be repeated each minute, and never end in a bounce.
         */
        sql_begin(db);
        embedded_defer_rows(db, op->row_list, WITHOUT_TRACES);
        return sql_end(db);
    case STORE_CLAIM:
        return claim_readable_rows(db, op);
    case STORE_LIST_CLAIMED:
        return reply_readable_rows(
            db,
            sql_query(db, "SELECT id, seq FROM deliveries INDEXED BY claimed WHERE locked = 1",
                      NULL),
            op, op->most_listed);
    default:
        return false;
    }
}

static void reply_finding(struct store_op *op, const char *id, const char *detail)
{
    store_finding_put(&op->reply, &(struct store_finding){ FINDING_DATABASE, id, detail });
}

static void check_message(struct embedded *db, struct store_op *op, const char *id)
{
    struct store_op load = { .kind = STORE_LOAD, .message.id = id };
    struct store_message message;
    embedded_read(&db->store, (struct store_batch){ &load, 1 });
    if (damage_take(&db->store))
        reply_finding(op, id, "a page that holds it is corrupt");
    else if (store_message_next(&(struct wire){ .rest = buf_peek(&load.reply) }, &message) &&
             envelope_damage(message.envelope) != NULL)
        reply_finding(op, id, envelope_damage(message.envelope));
    buf_free(&load.reply);
    sql_run(db, "SELECT " ROW_COLUMNS " FROM deliveries WHERE id = ?", WITH(TEXT(id)));
    if (damage_take(&db->store))
        reply_finding(op, id, "a page that holds its rows is corrupt");
}

/* SQLite names pages. This names the mail that is on them. */
static void name_damaged_messages(struct embedded *db, struct store_op *op)
{
    for (char *id = xstrdup(""); id != NULL;) {
        char *after = id;
        sqlite3_stmt *next = sql_query(
            db, "SELECT id FROM messages WHERE id > ? ORDER BY id LIMIT 1", WITH(TEXT(after)));
        for (id = NULL; sql_next(db, next);)
            id = xstrdup(sql_text(next, 0));
        free(after);
        if (id != NULL)
            check_message(db, op, id);
    }
    damage_take(&db->store);
}

/* Bad enough damage stops the check itself, which is a finding too. */
bool embedded_check(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    sqlite3_stmt *query = sql_query(db, "PRAGMA integrity_check(20)", NULL);
    while (sql_next(db, query))
        if (strcmp(sql_text(query, 0), "ok") != 0)
            reply_finding(op, "", sql_text(query, 0));
    int code = sqlite3_errcode(db->db);
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB) {
        reply_finding(op, "", sqlite3_errmsg(db->db));
        buf_clear(&store->error);
        if (query == NULL || code == SQLITE_NOTADB)
            return true;
    }
    if (buf_len(&op->reply) > 0)
        name_damaged_messages(db, op);
    return sql_ok(db);
}
