/* storage/embedded/steer.c - lists and moves rows for operators. */
#include "storage/embedded/embedded.h"

#define SELECT_FOUND "SELECT " ROW_COLUMNS ", locked, response FROM deliveries "
#define BY_ID(condition, order)                                                                    \
    SELECT_FOUND "WHERE " condition " ORDER BY id " order ", seq " order " LIMIT ?3"
/* Claimed rows are in no index of due times, but they are few. */
#define BY_DUE(comparison, order)                                                                  \
    SELECT_FOUND "INDEXED BY waiting_by_time WHERE locked = 0 AND zone = ?1 AND due " comparison   \
                 " ?2 UNION ALL " SELECT_FOUND                                                     \
                 "INDEXED BY claimed WHERE locked = 1 AND zone = ?1 AND due " comparison           \
                 " ?2 ORDER BY due " order " LIMIT ?3 OFFSET ?4"

static const char *query_by_id(const struct row_search *search)
{
    bool from_end = search->descending && search->after.id[0] == '\0';
    if (search->filter.id[0] != '\0')
        return from_end             ? BY_ID("id = ?1", "DESC")
               : search->descending ? BY_ID("id = ?1 AND seq < ?2", "DESC")
                                    : BY_ID("id = ?1 AND seq > ?2", "ASC");
    return from_end             ? BY_ID("TRUE", "DESC")
           : search->descending ? BY_ID("(id, seq) < (?1, ?2)", "DESC")
                                : BY_ID("(id, seq) > (?1, ?2)", "ASC");
}

static bool visit_with_trace(struct embedded *db, struct found_row *found, row_visit_fn *visit,
                             void *arg)
{
    sqlite3_stmt *query = sql_query(db, "SELECT trace FROM traces WHERE id = ? AND seq = ?",
                                    WITH(TEXT(found->row.id), TEXT(found->row.seq)));
    if (sql_next(db, query))
        found->row.trace = sql_blob(query, 0);
    bool more = visit(arg, found);
    sqlite3_reset(query);
    return more;
}

bool embedded_each_row(struct store *store, const struct row_search *search, int64_t limit,
                       row_visit_fn *visit, void *arg)
{
    struct embedded *db = embedded_of(store);
    const struct row_position *after = &search->after;
    const char *id = search->filter.id[0] != '\0' ? search->filter.id : after->id;
    sqlite3_stmt *query =
        search->by_due
            ? sql_query(db, search->descending ? BY_DUE("<=", "DESC") : BY_DUE(">=", "ASC"),
                        WITH(TEXT(search->filter.zone), INT(after->due_ms), INT(limit),
                             INT(after->passed)))
            : sql_query(db, query_by_id(search), WITH(TEXT(id), TEXT(after->seq), INT(limit)));
    for (bool more = true; more && sql_next(db, query);) {
        struct found_row found = { .row = embedded_row(query),
                                   .claimed = sqlite3_column_int(query, ROW_COLUMN_COUNT) != 0 };
        found.row.response = sql_text(query, ROW_COLUMN_COUNT + 1);
        more = search->with_traces ? visit_with_trace(db, &found, visit, arg) : visit(arg, &found);
    }
    sqlite3_reset(query);
    return sql_ok(db);
}

bool embedded_each_envelope(struct store *store, const char *const *ids, size_t count,
                            enum envelope_part part, envelope_visit_fn *visit, void *arg)
{
    struct embedded *db = embedded_of(store);
    sql_begin(db);
    for (size_t i = 0; i < count; i++) {
        sqlite3_stmt *query =
            sql_query(db, "SELECT envelope FROM messages WHERE id = ?", WITH(TEXT(ids[i])));
        while (sql_next(db, query))
            visit(arg, ids[i], sql_blob(query, 0));
    }
    return sql_end(db);
}

static void count_row(struct tallying *tallying, sqlite3_stmt *query)
{
    tallying_count(tallying, sql_text(query, 0), sql_text(query, 1), sql_text(query, 3),
                   sqlite3_column_int64(query, 2));
}

enum { TALLY_COLUMNS = 6, TALLY_DUE = 2 };

static void stop_at_row(struct tallying *tallying, sqlite3_stmt *query)
{
    struct buf position = { 0 };
    wire_put_int(&position, sqlite3_column_int64(query, TALLY_DUE));
    for (int i = 0; i < TALLY_COLUMNS; i++)
        if (i != TALLY_DUE)
            wire_put_text(&position, sql_text(query, i));
    tallying_stop_at(tallying, buf_peek(&position));
    buf_free(&position);
}

/* The position is the index's whole key, as any number of rows may be due at once. */
static sqlite3_stmt *waiting_from(struct embedded *db, struct span position)
{
    struct wire from = { .rest = position };
    int64_t due_ms = wire_int(&from);
    const char *texts[TALLY_COLUMNS - 1];
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        texts[i] = wire_text(&from);
    return sql_query(db,
                     "SELECT zone, domain, due, flow, id, seq FROM deliveries "
                     "INDEXED BY waiting_by_time WHERE locked = 0 "
                     "AND (zone, due, domain, flow, id, seq) >= (?1, ?3, ?2, ?4, ?5, ?6) "
                     "ORDER BY zone, due, domain, flow, id, seq",
                     WITH(TEXT(texts[0]), TEXT(texts[1]), INT(due_ms), TEXT(texts[2]),
                          TEXT(texts[3]), TEXT(texts[4])));
}

bool embedded_tally(struct store *store, struct span from, struct tallying *tallying)
{
    struct embedded *db = embedded_of(store);
    sql_begin(db);
    sqlite3_stmt *query = NULL;
    if (from.len == 0)
        query = sql_query(
            db,
            "SELECT zone, domain, due, flow FROM deliveries INDEXED BY claimed WHERE locked = 1",
            NULL);
    while (sql_next(db, query))
        count_row(tallying, query);
    for (query = waiting_from(db, from); sql_next(db, query); count_row(tallying, query)) {
        if (tallying_is_full(tallying)) {
            stop_at_row(tallying, query);
            break;
        }
    }
    sqlite3_reset(query);
    return sql_end(db);
}

bool embedded_claim_named(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    struct store_row named;
    sql_begin(db);
    FOR_EACH_ROW (named, op->row_list) {
        sqlite3_stmt *query = sql_query(
            db, "SELECT " ROW_COLUMNS " FROM deliveries WHERE id = ? AND seq = ? AND locked = 0",
            WITH(TEXT(named.id), TEXT(named.seq)));
        embedded_reply_rows(db, query, op, INT64_MAX);
    }
    embedded_set_locked(db, buf_peek(&op->reply), true);
    return sql_end(db);
}

bool embedded_move(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    struct store_row row;
    sql_begin(db);
    FOR_EACH_ROW (row, op->row_list)
        sql_run(db, "UPDATE deliveries SET locked = 0, zone = ?, due = ? WHERE id = ? AND seq = ?",
                WITH(TEXT(row.zone), INT(row.due_ms), TEXT(row.id), TEXT(row.seq)));
    return sql_end(db);
}
