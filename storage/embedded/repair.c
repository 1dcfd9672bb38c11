/* storage/embedded/repair.c - the operations of storage/op_repair.h. */
#include <string.h>

#include "storage/embedded/embedded.h"

#define SELECT_MESSAGES                                                                            \
    "SELECT id, created, length, envelope, body, "                                                 \
    "EXISTS (SELECT 1 FROM deliveries WHERE deliveries.id = messages.id), "                        \
    "EXISTS (SELECT 1 FROM pending WHERE pending.id = messages.id) FROM messages "

static void reply_messages(struct embedded *db, sqlite3_stmt *query, struct store_op *op,
                           int64_t *bytes)
{
    while (op->result == STORE_DONE && sql_next(db, query)) {
        int64_t length = sqlite3_column_int64(query, 2);
        struct listed_message message = {
            .id = sql_text(query, 0),
            .stored_ms = sqlite3_column_int64(query, 1),
            .stored = { .length = length,
                        .chunk_count = length / STORE_CHUNK_SIZE + (length % STORE_CHUNK_SIZE > 0),
                        .envelope = sql_blob(query, 3) },
            .named = sqlite3_column_int(query, 5) != 0,
            .marked = sqlite3_column_int(query, 6) != 0,
        };
        message.settled = message.stored_ms < wall_ms() - ORPHAN_AGE_MS;
        message.at_hand = length <= STORE_CHUNK_SIZE && (int64_t)sql_blob(query, 4).len == length;
        if (message.at_hand)
            message.stored.first_chunk = sql_blob(query, 4);
        if (listing_admits(op, bytes, &message.stored))
            listed_message_put(&op->reply, &message);
    }
    sqlite3_reset(query);
}

bool embedded_list_messages(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    int64_t bytes = 0;
    sql_begin(db);
    if (op->list_messages.ids.len == 0)
        reply_messages(db,
                       sql_query(db, SELECT_MESSAGES "WHERE id > ? ORDER BY id",
                                 WITH(TEXT(op->list_messages.after_id))),
                       op, &bytes);
    for (struct wire ids = { .rest = op->list_messages.ids };
         op->result == STORE_DONE && wire_more(&ids);) {
        const char *id = wire_text(&ids);
        reply_messages(db, sql_query(db, SELECT_MESSAGES "WHERE id = ?", WITH(TEXT(id))), op,
                       &bytes);
    }
    return sql_end(db);
}

static void reply_chunk(struct store_op *op, int64_t number, struct span bytes)
{
    size_t room = (size_t)(op->list_chunks.length - number * STORE_CHUNK_SIZE);
    if (bytes.len > 0 && room > 0)
        listed_chunk_put(&op->reply, &(struct listed_chunk){ number++, span_head(bytes, room) });
    if (bytes.len > room)
        listed_chunk_put(&op->reply, &(struct listed_chunk){ number, span_skip(bytes, room) });
}

static void list_chunks_of_file(struct embedded *db, struct store_op *op)
{
    const struct store_list_chunks *list = &op->list_chunks;
    struct buf chunk = { 0 };
    for (int64_t n = list->from_number; body_read(db, list->id, n, &chunk) == STORE_DONE;) {
        reply_chunk(op, n++, buf_peek(&chunk));
        buf_clear(&chunk);
        if (n * STORE_CHUNK_SIZE > list->length || !store_count_reply(op, CHUNKS_LISTED))
            break;
    }
    buf_free(&chunk);
}

bool embedded_list_chunks(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    if (op->list_chunks.length > STORE_CHUNK_SIZE) {
        list_chunks_of_file(db, op);
        return sql_ok(db);
    }
    sqlite3_stmt *query =
        sql_query(db, "SELECT body FROM messages WHERE id = ?", WITH(TEXT(op->list_chunks.id)));
    while (sql_next(db, query))
        reply_chunk(op, 0, sql_blob(query, 0));
    return sql_ok(db);
}

/* A file is made after its marker and removed before it, so it must be there on both sides of the
 * look at the tables. */
static bool is_stray(struct embedded *db, const char *id)
{
    return sql_number(db,
                      "SELECT 1 FROM pending WHERE id = ?1 UNION ALL "
                      "SELECT 1 FROM messages WHERE id = ?1 AND length > ?2",
                      WITH(TEXT(id), INT(STORE_CHUNK_SIZE))) == 0 &&
           body_size(db, id) >= 0;
}

bool embedded_list_strays(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    struct buf id = { 0 };
    wire_put_raw(&op->reply, &op->strays_after, sizeof op->strays_after);
    int seen = 0;
    for (; seen < STORE_SWEEP_SLICE && bodies_next(db, &id); seen++)
        if (is_stray(db, buf_text(&id)))
            store_marker_put(&op->reply, &(struct store_marker){ .id = buf_text(&id) });
    op->result = seen == STORE_SWEEP_SLICE ? STORE_MORE : STORE_DONE;
    buf_free(&id);
    return sql_ok(db);
}

bool embedded_list_expired(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    sqlite3_stmt *query = sql_query(
        db,
        "SELECT id, state = 'writing' FROM pending WHERE id > ? AND "
        "expires < ? ORDER BY id LIMIT ?",
        WITH(TEXT(op->list_expired.after_id), INT(wall_ms()), INT(op->list_expired.limit)));
    for (; sql_next(db, query); store_count_reply(op, op->list_expired.limit))
        store_marker_put(
            &op->reply, &(struct store_marker){ .id = sql_text(query, 0),
                                                .was_writing = sqlite3_column_int(query, 1) != 0 });
    return sql_ok(db);
}

bool embedded_next_shelf(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    sqlite3_stmt *query =
        sql_query(db, "SELECT shelf FROM records WHERE shelf > ? ORDER BY shelf LIMIT 1",
                  WITH(TEXT(op->after_shelf)));
    for (op->result = STORE_MISSING; sql_next(db, query); op->result = STORE_DONE)
        buf_append_text(&op->reply, sql_text(query, 0));
    return sql_ok(db);
}

#define COUNT_IN(table) "SELECT count(*) FROM (SELECT 1 FROM " table " LIMIT ?)"

bool embedded_count_queue(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    int64_t limit = op->most_counted > 0 ? op->most_counted : -1;
    wire_put_int(&op->reply, sql_number(db, COUNT_IN("deliveries"), WITH(INT(limit))));
    wire_put_int(&op->reply, sql_number(db, COUNT_IN("messages"), WITH(INT(limit))));
    return sql_ok(db);
}

bool embedded_add_rows(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    struct buf lacking = { 0 };
    struct store_row row;
    sql_begin(db);
    /* Forces a flush even if no row is added: whoever stored the message may have died first. */
    sql_run(db, "UPDATE messages SET created = created + 1 WHERE id = ?",
            WITH(TEXT(op->add_rows.id)));
    FOR_EACH_ROW (row, op->add_rows.rows) {
        sqlite3_stmt *query =
            sql_query(db, "SELECT " ROW_COLUMNS " FROM deliveries WHERE id = ? AND seq = ?",
                      WITH(TEXT(op->add_rows.id), TEXT(row.seq)));
        if (sql_next(db, query))
            row = embedded_row(query);
        else
            store_row_put(&lacking, &row);
        store_row_put(&op->reply, &row);
        sqlite3_reset(query);
    }
    embedded_insert_rows(db, buf_peek(&lacking));
    buf_free(&lacking);
    return sql_end(db) && store_step_done(store, "rows-add");
}

bool embedded_set_envelope(struct store *store, struct store_op *op)
{
    sql_run(embedded_of(store), "UPDATE messages SET envelope = ? WHERE id = ?",
            WITH(BLOB(op->set_envelope.envelope), TEXT(op->set_envelope.id)));
    return sql_ok(embedded_of(store));
}

bool embedded_hasten(struct store *store, struct store_op *op)
{
    sql_run(embedded_of(store),
            "UPDATE deliveries SET due = ?1 WHERE id = ?2 AND due > ?1 AND " NOT_HELD,
            WITH(INT(wall_ms()), TEXT(op->message.id)));
    return sql_ok(embedded_of(store));
}

bool embedded_trim(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    body_cut(db, op->trim.id, op->trim.length > STORE_CHUNK_SIZE ? op->trim.length : 0);
    bodies_flush(db);
    sql_run(db,
            "UPDATE messages SET body = substr(body, 1, length) "
            "WHERE id = ? AND length = ? AND length(body) > length",
            WITH(TEXT(op->trim.id), INT(op->trim.length)));
    return sql_ok(db);
}

bool embedded_expire_markers(struct store *store, struct store_op *op)
{
    struct embedded *db = embedded_of(store);
    sql_begin(db);
    int64_t expired =
        op->marked_ids.len == 0 ? sql_run(db, "UPDATE pending SET expires = 0", NULL) : 0;
    for (struct wire ids = { .rest = op->marked_ids }; wire_more(&ids);) {
        const char *id = wire_text(&ids);
        expired += sql_run(db, "UPDATE pending SET expires = 0 WHERE id = ?", WITH(TEXT(id)));
    }
    wire_put_int(&op->reply, expired);
    return sql_end(db);
}
