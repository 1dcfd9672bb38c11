/* storage/mongo/nodes.c - the leases in <gfs>.nodes, and the adoption of a node's rows:
 *     {_id: <instance id>, holder, host, place, zones: [...], renewed: <date>, lease: <ms>}. */
#include "storage/mongo/mongo.h"

enum { NODES_LISTED = 1000 };

/* 1 if it matched or was inserted, 0 if not, or -1. Consumes both documents. */
static int64_t change_node(struct mongo *db, bson_t *filter, bson_t *change, bool upsert)
{
    struct write update = { .verb = UPDATE, .collection = NODES };
    write_add(&update, BCON_NEW("q", BCON_DOCUMENT(filter), "u", BCON_DOCUMENT(change), "upsert",
                                BCON_BOOL(upsert)));
    bson_destroy(filter);
    bson_destroy(change);
    return write_run(db, &update, FLUSHED, NULL) ? update.matched : -1;
}

struct listing {
    struct buf *out;
    int64_t now_ms;
};

static bool reply_node(const bson_t *document, void *arg)
{
    const struct listing *listing = arg;
    struct buf zones = { 0 };
    bson_iter_t list, each;
    if (bson_iter_init_find(&list, document, "zones") && bson_iter_recurse(&list, &each))
        while (bson_iter_next(&each))
            wire_put_text(&zones, text_at(&each));
    struct store_node node = { .id = get_text(document, "_id"),
                               .holder = get_text(document, "holder"),
                               .host = get_text(document, "host"),
                               .place = get_text(document, "place"),
                               .zones = buf_peek(&zones),
                               .renewed_ms = get_number(document, "renewed"),
                               .lease_ms = get_number(document, "lease") };
    node.remaining_ms = node.renewed_ms + node.lease_ms - listing->now_ms;
    store_node_put(listing->out, &node);
    buf_free(&zones);
    return true;
}

static bool renew(struct mongo *db, struct store_op *op)
{
    struct store_node node = op->renew.node;
    bson_t *filter = BCON_NEW("_id", BCON_UTF8(node.id));
    if (op->renew.may_take)
        BCON_APPEND(filter, "$or", "[", "{", "holder", BCON_UTF8(op->renew.holder), "}", "{",
                    "renewed", BCON_DATE_TIME(node.renewed_ms), "}", "]");
    else
        BSON_APPEND_UTF8(filter, "holder", op->renew.holder);
    struct array zones = EMPTY_ARRAY;
    array_add_texts(&zones, node.zones);
    bson_t *change = BCON_NEW("$set", "{", "holder", BCON_UTF8(node.holder), "host",
                              BCON_UTF8(node.host), "place", BCON_UTF8(node.place), "zones",
                              BCON_ARRAY(&zones.bson), "lease", BCON_INT64(node.lease_ms), "}",
                              "$currentDate", "{", "renewed", BCON_BOOL(true), "}");
    array_destroy(&zones);
    int64_t renewed = change_node(db, filter, change, op->renew.may_take);
    if (renewed < 0 ||
        !mongo_find(db, NODES, BCON_NEW("_id", "{", "$type", "string", "}"),
                    BCON_NEW("sort", "{", "_id", ONE, "}", "limit", BCON_INT64(NODES_LISTED)),
                    reply_node, &(struct listing){ &op->reply, mongo_now_ms(db) }))
        return false;
    op->result = renewed > 0 ? STORE_DONE : STORE_LOST;
    return true;
}

bool mongo_renew_lease(struct mongo *db, struct store_batch batch)
{
    /* A renewal leads its batch. If the lease is lost, nothing else is written. */
    struct store_op *op = batch.ops;
    return op->kind != STORE_RENEW || (renew(db, op) && op->result == STORE_DONE);
}

static bool gather_key(const bson_t *row, void *keys)
{
    bson_iter_t key;
    if (bson_iter_init_find(&key, row, "_id"))
        bson_append_iter(&((struct array *)keys)->bson, array_next_key(keys), -1, &key);
    return true;
}

/* Frees one slice of rows. The write repeats the filter, as a row may have changed hands since the
 * search. */
static bool free_rows(struct mongo *db, struct store_op *op, int64_t limit, bson_t *filter,
                      bson_t *options)
{
    struct array keys = EMPTY_ARRAY;
    BCON_APPEND(with_limit(limit, options), "projection", "{", "_id", ONE, "}");
    int64_t freed = mongo_find(db, ROWS, bson_copy(filter), options, gather_key, &keys) ? 0 : -1;
    if (freed == 0 && keys.count > 0) {
        BCON_APPEND(filter, "_id", "{", "$in", BCON_ARRAY(&keys.bson), "}");
        freed = mongo_update(db, ROWS, bson_copy(filter), no_claim("no"), FLUSHED, "rows-adopt");
    }
    if (freed >= 0) {
        wire_put_int(&op->reply, freed);
        op->result = keys.count == limit ? STORE_MORE : STORE_DONE;
    }
    bson_destroy(filter);
    array_destroy(&keys);
    return freed >= 0;
}

static bson_t *as_last_renewed(const struct store_node *node)
{
    return BCON_NEW("_id", BCON_UTF8(node->id), "renewed", BCON_DATE_TIME(node->renewed_ms));
}

/* A claim under the node's name from after its lease is left alone: it was made by the node after a
 * restart, or by a ZoneMTA. */
static bool adopt(struct mongo *db, struct store_op *op)
{
    struct store_node node = op->adopt.node;
    int64_t revoked = change_node(
        db, as_last_renewed(&node),
        BCON_NEW("$set", "{", "holder", HOLDER_REVOKED, "lease", BCON_INT64(node.lease_ms), "}"),
        op->adopt.without_lease);
    if (revoked <= 0) {
        op->result = revoked == 0 ? STORE_LOST : STORE_AGAIN;
        return revoked == 0;
    }
    bson_t *filter = BCON_NEW("locked", "{", "$in", "[", BCON_BOOL(true), BCON_BOOL(false), "]",
                              "}", "assigned", BCON_UTF8(node.id), "lockTime", "{", "$not", "{",
                              "$gt", BCON_INT64(node.renewed_ms + node.lease_ms), "}", "}");
    /* Locked rows come first, as they were in flight or about to be. */
    if (!free_rows(db, op, op->adopt.limit, filter,
                   with_hint(db, BY_LOCK, BCON_NEW("sort", "{", "locked", BCON_INT32(-1), "}"))))
        return false;
    if (op->result == STORE_MORE ||
        mongo_delete(db, NODES, as_last_renewed(&node), BUFFERED, NULL) >= 0)
        return true;
    op->result = STORE_AGAIN;
    return false;
}

static bool adopt_due(struct mongo *db, struct store_op *op)
{
    const struct store_adopt_due *due = &op->adopt_due;
    struct array zones = EMPTY_ARRAY;
    array_add_texts(&zones, due->zones);
    bson_t *filter = field_in("sendingZone", &zones);
    array_destroy(&zones);
    BCON_APPEND(filter, "locked", BCON_BOOL(false), "assigned", BCON_UTF8(due->instance_id),
                "queued", "{", "$lte", BCON_DATE_TIME(due->due_by_ms), "}");
    return free_rows(db, op, due->limit, filter, with_hint(db, WAITING_BY_TIME, bson_new()));
}

bool mongo_adopt(struct mongo *db, struct store_batch batch)
{
    FOR_EACH_OP (op, batch)
        if ((op->kind == STORE_ADOPT && !adopt(db, op)) ||
            (op->kind == STORE_ADOPT_DUE && !adopt_due(db, op)))
            return false;
    return true;
}

static int64_t count_assigned(struct mongo *db, const char *instance_id, bool locked)
{
    return mongo_count(
        db, ROWS, BCON_NEW("locked", BCON_BOOL(locked), "assigned", BCON_UTF8(instance_id)), 0);
}

static bool reply_counts(struct mongo *db, struct store_op *op, const bson_t *instances,
                         const bson_t *except)
{
    bson_iter_t each;
    for (bson_iter_init(&each, instances); bson_iter_next(&each);) {
        struct store_assigned assigned = { .instance_id = text_at(&each) };
        if (assigned.instance_id == NULL || values_hold_text(except, assigned.instance_id))
            continue;
        if ((assigned.waiting = count_assigned(db, assigned.instance_id, false)) < 0 ||
            (assigned.claimed = count_assigned(db, assigned.instance_id, true)) < 0)
            return false;
        store_assigned_put(&op->reply, &assigned);
    }
    return true;
}

/* With `locked` fixed, the server hops through the index from one instance to the next. */
bool mongo_count_assigned(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    bson_t waiting, claiming, none = BSON_INITIALIZER;
    bool ok = mongo_distinct(db, ROWS, "assigned", BCON_NEW("locked", BCON_BOOL(false)), &waiting);
    ok &= mongo_distinct(db, ROWS, "assigned", BCON_NEW("locked", BCON_BOOL(true)), &claiming);
    ok = ok && reply_counts(db, op, &waiting, &none) && reply_counts(db, op, &claiming, &waiting);
    bson_destroy(&waiting);
    bson_destroy(&claiming);
    return ok;
}
