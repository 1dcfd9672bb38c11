/* storage/mongo/steer.c - claims the rows that an operator names, whichever instance they are
 * assigned to, and moves them. */
#include "storage/mongo/mongo.h"

static bool reply_row(const bson_t *document, void *op)
{
    row_read(document, &((struct store_op *)op)->reply);
    return true;
}

static bool reply_rows(struct mongo *db, bson_t *filter, struct store_op *op)
{
    buf_clear(&op->reply);
    return mongo_find(
        db, ROWS, filter,
        BCON_NEW("hint", "_id_", "projection", "{", "_deferred.log", BCON_INT32(0), "}"), reply_row,
        op);
}

static bson_t *unlocked(void)
{
    return BCON_NEW("locked", BCON_BOOL(false));
}

/* The first look leaves out the rows that this instance holds already. */
bool mongo_claim_named(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    if (!reply_rows(db, among_rows(unlocked(), op->row_list), op))
        return false;
    if (buf_len(&op->reply) == 0)
        return true;
    bson_t *change = own_claim(db);
    append_number(change, "lockTime", mongo_now_ms(db));
    return mongo_update(db, ROWS, among_rows(unlocked(), buf_peek(&op->reply)), change, FLUSHED,
                        "rows-claim") >= 0 &&
           reply_rows(db, among_rows(own_claim(db), buf_peek(&op->reply)), op);
}

/* The rows become anybody's, as this instance may not run their zone. */
bool mongo_move(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    struct write update = { .verb = UPDATE, .collection = ROWS };
    struct store_row row;
    FOR_EACH_ROW (row, op->row_list) {
        bson_t *filter = own_claim(db);
        append_key(filter, "_id", row.key);
        bson_t *change = no_claim("no");
        BCON_APPEND(change, "sendingZone", BCON_UTF8(row.zone), "queued",
                    BCON_DATE_TIME(row.due_ms));
        write_add_update(&update, filter, change, false);
    }
    return write_run(db, &update, FLUSHED, "rows-move");
}
