/* storage/mongo/claim.c - takes rows for this instance: finds candidates, locks them all in one
 * write, and looks again only if another instance got to some first. */
#include "storage/mongo/mongo.h"

static int64_t limit_of(const struct store_op *op)
{
    return op->kind == STORE_CLAIM           ? op->claim.limit
           : op->kind == STORE_CLAIM_EXPIRED ? op->claim_expired.limit
           : op->kind == STORE_LIST_CLAIMED  ? op->most_listed
                                             : INT32_MAX - 1;
}

static bool reply_row(const bson_t *document, void *arg)
{
    struct store_op *op = arg;
    row_read(document, &op->reply);
    return store_count_reply(op, limit_of(op));
}

/* Adds the rows to the reply. Rows without an ObjectId are nobody's format, and are left alone. */
static bool find_rows(struct mongo *db, bson_t *filter, bson_t *options, struct store_op *op)
{
    bson_t *usable = BCON_NEW("$and", "[", BCON_DOCUMENT(filter), "{", "_id", "{", "$type",
                              "objectId", "}", "}", "]");
    bson_destroy(filter);
    BCON_APPEND(options, "projection", "{", "_deferred.log", BCON_INT32(0), "}");
    return mongo_find(db, ROWS, usable, with_limit(limit_of(op), options), reply_row, op);
}

/* The lock time tells this claim from one that we held already, which a stale search would not
 * show. */
static bool keep_only_claimed(struct mongo *db, struct store_op *op, int64_t lock_time)
{
    bson_t *filter = own_claim(db);
    bson_append_number(filter, "lockTime", lock_time);
    among_rows(filter, buf_peek(&op->reply));
    buf_clear(&op->reply);
    op->replied = 0;
    return find_rows(db, filter, bson_new(), op);
}

/* A renewal in the same batch has a reply by now too, but of nodes and not of rows. */
static bool has_candidates(const struct store_op *op)
{
    return op->kind != STORE_RENEW && op->result != STORE_AGAIN && buf_len(&op->reply) > 0;
}

/* The write is flushed, because a lock that a restart forgot would let us claim the row a second
 * time. */
static bool lock_candidates(struct mongo *db, struct store_batch batch, bson_t *still_free)
{
    struct array keys = EMPTY_ARRAY;
    FOR_EACH_OP (op, batch)
        if (has_candidates(op))
            rows_add_keys(&keys, buf_peek(&op->reply));
    int64_t wanted = keys.count, locked = 0, now = mongo_now_ms(db);
    BCON_APPEND(still_free, "_id", "{", "$in", BCON_ARRAY(&keys.bson), "}");
    array_destroy(&keys);
    if (wanted > 0) {
        bson_t *change = own_claim(db);
        bson_append_number(change, "lockTime", now);
        locked = mongo_update(db, ROWS, still_free, change, FLUSHED, "rows-claim");
    } else {
        bson_destroy(still_free);
    }
    /* An operator's action writes the rows back, so it needs them as they are now. */
    bool look_again = locked < wanted || batch.ops->kind == STORE_CLAIM_NAMED;
    FOR_EACH_OP (op, batch)
        if (locked >= 0 && look_again && has_candidates(op) && !keep_only_claimed(db, op, now))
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

static void require_flow(bson_t *filter, const char *flow)
{
    if (!span_is(span_of(flow), MISTYPED_FLOW))
        require_text(filter, "_flow", flow);
    else
        BCON_APPEND(filter, "$or", "[", "{", "_flow", MISTYPED_FLOW, "}", "{", "_flow", "{",
                    "$type", "array", "}", "}", "{", "_flow", "{", "$ne", BCON_NULL, "$not", "{",
                    "$type", "string", "}", "}", "}", "]");
}

static bool find_candidates(struct mongo *db, struct store_batch batch)
{
    FOR_EACH_OP (op, batch) {
        if (op->kind != STORE_CLAIM || store_batch_over_budget(batch))
            continue;
        bson_t *filter = waiting_filter(db, op->claim.zone, op->claim.due_by_ms);
        require_text(filter, "domain", op->claim.domain);
        require_flow(filter, op->claim.flow);
        bson_t *options =
            with_hint(db, WAITING_BY_DOMAIN, BCON_NEW("sort", "{", "queued", ONE, "}"));
        op->result = STORE_DONE;
        if (!find_rows(db, filter, options, op) ||
            (op->replied > 0 && !store_step_done(&db->store, "rows-found")))
            return false;
    }
    return true;
}

/* Since the search, an operator may have held or rerouted a row through another instance. */
static bson_t *still_waiting_filter(const struct mongo *db, struct store_batch batch)
{
    struct array zones = EMPTY_ARRAY;
    int64_t due_by_ms = 0;
    FOR_EACH_OP (op, batch) {
        if (op->kind != STORE_CLAIM)
            continue;
        array_add_text(&zones, op->claim.zone);
        due_by_ms = op->claim.due_by_ms > due_by_ms ? op->claim.due_by_ms : due_by_ms;
    }
    bson_t *filter = claimable_filter(db);
    BCON_APPEND(filter, "sendingZone", "{", "$in", BCON_ARRAY(&zones.bson), "}", "queued", "{",
                "$lte", BCON_DATE_TIME(due_by_ms), "}");
    array_destroy(&zones);
    return filter;
}

bool mongo_claim(struct mongo *db, struct store_batch batch)
{
    if (!store_batch_may_claim(batch))
        return true;
    if (find_candidates(db, batch) && lock_candidates(db, batch, still_waiting_filter(db, batch)))
        return true;
    FOR_EACH_OP (op, batch)
        if (op->kind == STORE_CLAIM)
            op->result = STORE_AGAIN;
    return false;
}

#define DATE_BEFORE(ms) "{", "$gte", BCON_DATE_TIME(0), "$lt", BCON_DATE_TIME(ms), "}"
#define NO_DATE "{", "$not", "{", "$gte", BCON_DATE_TIME(0), "}", "}"

/* Any instance's rows, even locked ones if the lock is long dead: those of an instance that never
 * came back must get an outcome too. A row without a due time is as overdue as its key is old. */
static bson_t *expired_filter(const struct mongo *db, int64_t cutoff_ms, int64_t dead_before_ms)
{
    bson_t *overdue =
        BCON_NEW("$or", "[", "{", "queued", DATE_BEFORE(cutoff_ms), "}", "{", "queued", NO_DATE,
                 "_id", "{", "$lt", KEY(store_key_at(cutoff_ms)), "}", "}", "]");
    bson_t *idle = BCON_NEW("$or", "[", "{", "locked", BCON_BOOL(false), "}", "{", "lockTime", "{",
                            "$lt", BCON_INT64(dead_before_ms), "}", "assigned", "{", "$ne",
                            BCON_UTF8(db->store.settings.instance_id), "}", "}", "]");
    bson_t *filter = BCON_NEW("$and", "[", BCON_DOCUMENT(overdue), BCON_DOCUMENT(idle), "]");
    bson_destroy(overdue);
    bson_destroy(idle);
    return filter;
}

/* Looks in three ranges of indexes. No row is in two, and a waiting row that is held is in none. */
static bool find_expired(struct mongo *db, struct store_op *op, const bson_t *expired,
                         int64_t dead_before_ms)
{
    const struct {
        bson_t *range;
        enum row_index index;
    } searches[] = {
        { BCON_NEW("locked", BCON_BOOL(false), "queued",
                   DATE_BEFORE(op->claim_expired.due_before_ms)),
          BY_DUE },
        { BCON_NEW("locked", BCON_BOOL(false), "queued", NO_DATE), BY_DUE },
        { BCON_NEW("locked", "{", "$ne", BCON_BOOL(false), "}", "lockTime", "{", "$lt",
                   BCON_INT64(dead_before_ms), "}"),
          BY_LOCK },
    };
    bool ok = true;
    for (size_t i = 0; i < COUNT_OF(searches); i++) {
        if (ok && op->result == STORE_DONE) {
            bson_t *filter = BCON_NEW("$and", "[", BCON_DOCUMENT(searches[i].range),
                                      BCON_DOCUMENT(expired), "]");
            ok = find_rows(db, filter, with_hint(db, searches[i].index, bson_new()), op);
        }
        bson_destroy(searches[i].range);
    }
    return ok;
}

bool mongo_claim_expired(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    int64_t dead_before_ms = lesser(op->claim_expired.due_before_ms, mongo_now_ms(db) - DAY_MS);
    bson_t *expired = expired_filter(db, op->claim_expired.due_before_ms, dead_before_ms);
    if (!find_expired(db, op, expired, dead_before_ms)) {
        bson_destroy(expired);
        return false;
    }
    return lock_candidates(db, (struct store_batch){ op, 1 }, expired);
}

/* The queue lists its claims after any trouble, so this also restores indexes that were dropped. */
bool mongo_list_claimed(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    const char *claimant = op->claimant[0] != '\0' ? op->claimant : store->settings.instance_id;
    return mongo_create_indexes(db) &&
           find_rows(db, BCON_NEW("locked", BCON_BOOL(true), "assigned", BCON_UTF8(claimant)),
                     bson_new(), op);
}

/* Takes rows whichever instance they are assigned to. The first search leaves out those that this
 * instance holds already. */
bool mongo_claim_named(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    return find_rows(db, among_rows(BCON_NEW("locked", BCON_BOOL(false)), op->row_list),
                     BCON_NEW("hint", "_id_"), op) &&
           lock_candidates(db, (struct store_batch){ op, 1 }, BCON_NEW("locked", BCON_BOOL(false)));
}
