/* storage/mongo/claim.c - takes rows for this instance: finds candidates, locks them all in one
 * write, and looks again only if another instance got to some first. */
#include "storage/mongo/mongo.h"

struct gathering {
    struct store_op *op;
    int64_t count;
};

static bool gather_row(const bson_t *document, void *arg)
{
    struct gathering *gathering = arg;
    row_read(document, &gathering->op->reply);
    gathering->count++;
    return !store_op_reply_is_full(gathering->op);
}

/* How many, or -1. Rows without an ObjectId are nobody's format, and are left alone. */
static int64_t find_rows(struct mongo *db, bson_t *filter, bson_t *options, struct store_op *op)
{
    struct gathering gathering = { .op = op };
    buf_clear(&op->reply);
    bson_t *usable = BCON_NEW("$and", "[", BCON_DOCUMENT(filter), "{", "_id", "{", "$type",
                              "objectId", "}", "}", "]");
    bson_destroy(filter);
    BCON_APPEND(options, "limit", BCON_INT64(op->limit), "batchSize", BCON_INT64(op->limit + 1),
                "projection", "{", "_deferred.log", BCON_INT32(0), "}");
    return mongo_find(db, ROWS, usable, options, gather_row, &gathering) ? gathering.count : -1;
}

static enum store_result result_of_search(const struct store_op *op, int64_t count)
{
    return count == op->limit || store_op_reply_is_full(op) ? STORE_MORE : STORE_DONE;
}

/* The time tells this claim from one that we held already, which a stale search would not show. */
static bool keep_only_claimed(struct mongo *db, struct store_op *op, int64_t lock_time)
{
    struct array keys;
    array_init(&keys);
    rows_add_keys(&keys, buf_peek(&op->reply));
    bson_t *filter = own_claim(db);
    append_number(filter, "lockTime", lock_time);
    BCON_APPEND(filter, "_id", "{", "$in", BCON_ARRAY(&keys.bson), "}");
    array_destroy(&keys);
    return find_rows(db, filter, bson_new(), op) >= 0;
}

/* A renewal in the same batch has its reply by now too, and that holds nodes. */
static bool has_candidates(const struct store_op *op)
{
    return op->kind != STORE_RENEW && op->result != STORE_AGAIN && buf_len(&op->reply) > 0;
}

/* Flushed, because a lock that a restart forgot would let us claim the row a second time. */
static bool lock_candidates(struct mongo *db, struct store_batch batch, bson_t *still_free)
{
    struct array keys;
    array_init(&keys);
    FOR_EACH_OP (op, batch)
        if (has_candidates(op))
            rows_add_keys(&keys, buf_peek(&op->reply));
    int64_t wanted = keys.count, locked = 0, now = mongo_now_ms(db);
    BCON_APPEND(still_free, "_id", "{", "$in", BCON_ARRAY(&keys.bson), "}");
    array_destroy(&keys);
    if (wanted > 0) {
        bson_t *change = own_claim(db);
        append_number(change, "lockTime", now);
        locked = mongo_update(db, ROWS, still_free, change, FLUSHED, "rows-claim");
    } else {
        bson_destroy(still_free);
    }
    FOR_EACH_OP (op, batch)
        if (locked >= 0 && locked < wanted && has_candidates(op) && !keep_only_claimed(db, op, now))
            return false;
    return locked >= 0;
}

static bson_t *claimable_filter(const struct mongo *db)
{
    return BCON_NEW("locked", BCON_BOOL(false), "assigned", "{", "$in", "[", "no",
                    BCON_UTF8(db->store.settings.instance_id), "]", "}");
}

bson_t *waiting_filter(const struct mongo *db, const char *zone, int64_t due_by_ms)
{
    bson_t *filter = claimable_filter(db);
    BCON_APPEND(filter, "sendingZone", BCON_UTF8(zone), "queued", "{", "$lte",
                BCON_DATE_TIME(due_by_ms), "}");
    return filter;
}

/* A field that is not there reads as "". */
static void require_text(bson_t *filter, const char *field, const char *text)
{
    if (text[0] != '\0')
        BSON_APPEND_UTF8(filter, field, text);
    else
        BCON_APPEND(filter, field, "{", "$in", "[", "", BCON_NULL, "]", "}");
}

static bool find_candidates(struct mongo *db, struct store_batch batch)
{
    FOR_EACH_OP (op, batch) {
        if (op->kind != STORE_CLAIM || store_batch_over_budget(batch))
            continue;
        bson_t *filter = waiting_filter(db, op->zone, op->time_ms);
        require_text(filter, "domain", op->domain);
        require_text(filter, "_flow", op->flow);
        bson_t *options =
            BCON_NEW("sort", "{", "queued", BCON_INT32(1), "}", "hint", WAITING_BY_DOMAIN);
        int64_t count = find_rows(db, filter, options, op);
        if (count < 0)
            return false;
        op->result = result_of_search(op, count);
    }
    return true;
}

bool mongo_claim(struct mongo *db, struct store_batch batch)
{
    if (!store_batch_may_claim(batch))
        return true;
    if (find_candidates(db, batch) && lock_candidates(db, batch, claimable_filter(db)))
        return true;
    FOR_EACH_OP (op, batch)
        if (op->kind == STORE_CLAIM)
            op->result = STORE_AGAIN;
    return false;
}

/* Any instance's rows, even locked ones if the lock is long dead: those of an instance that never
 * came back must get an outcome too. */
static bson_t *unheld_filter(const struct mongo *db, int64_t cutoff_ms)
{
    int64_t day_ago = mongo_now_ms(db) - DAY_MS;
    return BCON_NEW("$or", "[", "{", "locked", BCON_BOOL(false), "}", "{", "lockTime", "{", "$lt",
                    BCON_INT64(cutoff_ms < day_ago ? cutoff_ms : day_ago), "}", "assigned", "{",
                    "$ne", BCON_UTF8(db->store.settings.instance_id), "}", "}", "]");
}

bool mongo_claim_expired(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    bson_oid_t born = oid_of(store_key_at(op->time_ms));
    bson_t *unheld = unheld_filter(db, op->time_ms);
    BCON_APPEND(unheld, "queued", "{", "$not", "{", "$gte", BCON_DATE_TIME(STORE_HOLD_MS), "}",
                "}");
    bson_t *filter = BCON_NEW("$and", "[", BCON_DOCUMENT(unheld), "{", "$or", "[", "{", "_id", "{",
                              "$lt", BCON_OID(&born), "}", "}", "{", "created", "{", "$lt",
                              BCON_DATE_TIME(op->time_ms), "}", "}", "]", "}", "]");
    int64_t count = find_rows(db, filter, bson_new(), op);
    op->result = result_of_search(op, count);
    if (count < 0) {
        bson_destroy(unheld);
        return false;
    }
    return lock_candidates(db, (struct store_batch){ op, 1 }, unheld);
}

/* This follows any trouble, so it is also when indexes that somebody dropped come back. */
bool mongo_list_claimed(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    if (!mongo_create_indexes(db))
        return false;
    int64_t count = find_rows(db, own_claim(db), bson_new(), op);
    op->result = result_of_search(op, count);
    return count >= 0;
}
