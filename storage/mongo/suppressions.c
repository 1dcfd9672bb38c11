/* storage/mongo/suppressions.c - ZoneMTA's suppression list, which other programs write too:
 *     {_id: <ObjectId>, created: <date>, address?: <text>, domain?: <text>}. */
#include "storage/mongo/mongo.h"

static bson_t *suppression_fields(const struct suppression *entry)
{
    bson_t *fields = BCON_NEW("created", BCON_DATE_TIME(entry->created_ms));
    if (entry->address[0] != '\0')
        BSON_APPEND_UTF8(fields, "address", entry->address);
    if (entry->domain[0] != '\0')
        BSON_APPEND_UTF8(fields, "domain", entry->domain);
    return fields;
}

/* Entries are added by an update, because repeating an insert would flush nothing. */
bool mongo_add_suppressed(struct store *store, struct store_op *op)
{
    struct write update = { .verb = UPDATE, .collection = SUPPRESSIONS };
    struct wire entries = { .rest = op->suppressions };
    for (struct suppression entry; suppression_next(&entries, &entry);)
        write_add_update(&update, BCON_NEW("_id", KEY(entry.key)), suppression_fields(&entry),
                         true);
    return write_run(mongo_of(store), &update, FLUSHED, "suppressions-add");
}

bool mongo_drop_suppressed(struct store *store, struct store_op *op)
{
    struct array keys = EMPTY_ARRAY;
    struct wire entries = { .rest = op->suppressions };
    for (struct suppression entry; suppression_next(&entries, &entry);)
        array_add_key(&keys, entry.key);
    int64_t dropped = mongo_delete(mongo_of(store), SUPPRESSIONS, field_in("_id", &keys), FLUSHED,
                                   "suppressions-delete");
    array_destroy(&keys);
    return dropped >= 0;
}

static int64_t limit_of(const struct store_op *op)
{
    return op->kind == STORE_MATCH_SUPPRESSED ? op->match_suppressed.limit
                                              : op->list_suppressed.limit;
}

static bool reply_entry(const bson_t *document, void *arg)
{
    struct store_op *op = arg;
    struct suppression entry = { .created_ms = get_number(document, "created"),
                                 .address = get_text(document, "address"),
                                 .domain = get_text(document, "domain") };
    get_key(document, "_id", &entry.key);
    suppression_put(&op->reply, &entry);
    return store_count_reply(op, limit_of(op));
}

static bool reply_entries(struct mongo *db, bson_t *filter, bson_t *options, struct store_op *op)
{
    return mongo_find(db, SUPPRESSIONS, filter, with_limit(limit_of(op), options), reply_entry, op);
}

bool mongo_list_suppressed(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    int64_t count = mongo_count(db, SUPPRESSIONS, bson_new(), 0);
    wire_put_int(&op->reply, count);
    bool after = op->kind == STORE_SUPPRESSED_AFTER;
    return count >= 0 &&
           reply_entries(
               db,
               BCON_NEW("_id", "{", after ? "$gt" : "$lt", KEY(op->list_suppressed.beyond), "}"),
               BCON_NEW("sort", "{", "_id", BCON_INT32(after ? 1 : -1), "}"), op);
}

bool mongo_match_suppressed(struct store *store, struct store_op *op)
{
    const struct store_match_suppressed *wanted = &op->match_suppressed;
    struct array addresses = EMPTY_ARRAY, domains = EMPTY_ARRAY;
    if (wanted->address[0] != '\0')
        array_add_text(&addresses, wanted->address);
    if (wanted->domain[0] != '\0')
        array_add_text(&domains, wanted->domain);
    bson_t *filter =
        BCON_NEW("$or", "[", "{", "address", "{", "$in", BCON_ARRAY(&addresses.bson), "}", "}", "{",
                 "domain", "{", "$in", BCON_ARRAY(&domains.bson), "}", "}", "]");
    array_destroy(&addresses);
    array_destroy(&domains);
    return reply_entries(mongo_of(store), filter, bson_new(), op);
}
