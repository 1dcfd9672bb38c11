/* storage/embedded/sql.c - prepared statements and transactions. */
#include <assert.h>
#include <string.h>

#include "storage/embedded/embedded.h"

bool sql_ok(const struct embedded *db)
{
    return buf_len(&db->store.error) == 0;
}

bool sql_fail(struct embedded *db)
{
    int code = sqlite3_extended_errcode(db->db), primary = code & 0xff;
    int system_error = sqlite3_system_errno(db->db);
    bool from_system = (primary == SQLITE_IOERR || primary == SQLITE_CANTOPEN) && system_error != 0;
    return store_fail_by(&db->store, error_blames_item(FROM_SQLITE, code), "%s: %s%s%s",
                         db->store.settings.path, sqlite3_errmsg(db->db), from_system ? ": " : "",
                         from_system ? strerror(system_error) : "");
}

static sqlite3_stmt *prepared(struct embedded *db, const char *sql)
{
    size_t i = 0;
    while (db->statements[i].sql != NULL && db->statements[i].sql != sql) {
        i++;
        assert(i < EMBEDDED_STATEMENTS);
    }
    if (db->statements[i].sql == NULL) {
        if (sqlite3_prepare_v3(db->db, sql, -1, SQLITE_PREPARE_PERSISTENT,
                               &db->statements[i].prepared, NULL) != SQLITE_OK)
            return NULL;
        db->statements[i].sql = sql;
    }
    return db->statements[i].prepared;
}

static int bind(sqlite3_stmt *query, int position, const struct sql_value *value)
{
    const char *bytes = value->bytes.ptr != NULL ? value->bytes.ptr : "";
    switch (value->type) {
    case SQL_TEXT:
        return sqlite3_bind_text(query, position, bytes, (int)value->bytes.len, SQLITE_STATIC);
    case SQL_BLOB:
        return sqlite3_bind_blob(query, position, bytes, (int)value->bytes.len, SQLITE_STATIC);
    default:
        return sqlite3_bind_int64(query, position, value->number);
    }
}

sqlite3_stmt *sql_query(struct embedded *db, const char *sql, const struct sql_value *values)
{
    if (!sql_ok(db))
        return NULL;
    sqlite3_stmt *query = prepared(db, sql);
    for (int i = 0; query != NULL && values != NULL && values[i].type != SQL_END; i++)
        if (bind(query, i + 1, &values[i]) != SQLITE_OK)
            query = NULL;
    if (query == NULL) /* Even if the file is corrupt, it is the schema and so no one item. */
        store_fail(&db->store, "%s: %s", db->store.settings.path, sqlite3_errmsg(db->db));
    return query;
}

bool sql_next(struct embedded *db, sqlite3_stmt *query)
{
    int status = query != NULL && sql_ok(db) ? sqlite3_step(query) : SQLITE_DONE;
    if (status == SQLITE_ROW)
        return true;
    if (status != SQLITE_DONE)
        sql_fail(db);
    sqlite3_reset(query);
    return false;
}

int sql_run(struct embedded *db, const char *sql, const struct sql_value *values)
{
    sqlite3_stmt *query = sql_query(db, sql, values);
    while (sql_next(db, query)) {
    }
    return sql_ok(db) ? sqlite3_changes(db->db) : 0;
}

int64_t sql_number(struct embedded *db, const char *sql, const struct sql_value *values)
{
    sqlite3_stmt *query = sql_query(db, sql, values);
    int64_t number = sql_next(db, query) ? sqlite3_column_int64(query, 0) : 0;
    sqlite3_reset(query);
    return number;
}

const char *sql_text(sqlite3_stmt *query, int column)
{
    const char *text = (const char *)sqlite3_column_text(query, column);
    return text != NULL ? text : "";
}

struct span sql_blob(sqlite3_stmt *query, int column)
{
    const char *bytes = sqlite3_column_blob(query, column);
    return (struct span){ bytes, (size_t)sqlite3_column_bytes(query, column) };
}

void sql_begin(struct embedded *db)
{
    sql_run(db, db->store.settings.writer ? "BEGIN IMMEDIATE" : "BEGIN", NULL);
}

bool sql_end(struct embedded *db)
{
    sql_run(db, "COMMIT", NULL);
    if (!sqlite3_get_autocommit(db->db))
        sqlite3_exec(db->db, "ROLLBACK", NULL, NULL, NULL);
    return sql_ok(db);
}

void sql_close(struct embedded *db)
{
    for (size_t i = 0; i < EMBEDDED_STATEMENTS; i++)
        sqlite3_finalize(db->statements[i].prepared);
    memset(db->statements, 0, sizeof db->statements);
    sqlite3_close(db->db);
    db->db = NULL;
}
