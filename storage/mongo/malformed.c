/* storage/mongo/malformed.c - rows in which another program left a field out, or gave it the wrong
 * type. No claim would match such a row, ours or ZoneMTA's. Where its meaning is plain it is
 * rewritten in ZoneMTA's form, and otherwise it is reported. */
#include <string.h>

#include "storage/mongo/mongo.h"

enum { MENDED_AT_ONCE = 500 };

/* Those that cannot be mended come first, as a row is judged by its first flaw. */
static const struct field {
    const char *name, *type_name;
    bson_type_t type;
    enum finding_kind kind;
    bool never_empty;
} fields[] = {
    { "_id", "an ObjectId", BSON_TYPE_OID, FINDING_UNUSABLE_ROW, false },
    { "recipient", "text", BSON_TYPE_UTF8, FINDING_UNUSABLE_ROW, false },
    { "id", "text", BSON_TYPE_UTF8, FINDING_MENDABLE_ROW, false },
    { "seq", "text", BSON_TYPE_UTF8, FINDING_MENDABLE_ROW, false },
    { "domain", "text", BSON_TYPE_UTF8, FINDING_MENDABLE_ROW, false },
    { "sendingZone", "a name", BSON_TYPE_UTF8, FINDING_MENDABLE_ROW, true },
    { "queued", "a date", BSON_TYPE_DATE_TIME, FINDING_MENDABLE_ROW, false },
    { "locked", "true or false", BSON_TYPE_BOOL, FINDING_MENDABLE_ROW, false },
    { "assigned", "a name", BSON_TYPE_UTF8, FINDING_MENDABLE_ROW, true },
};

/* The JSON below is written with single quotes. */
static bson_t *parse(const char *json)
{
    char *text = xstrdup(json);
    for (char *quote = text; (quote = strchr(quote, '\'')) != NULL;)
        *quote = '"';
    bson_t *document = must_allocate(bson_new_from_json((const uint8_t *)text, -1, NULL));
    free(text);
    return document;
}

#define IF(condition, then, otherwise) "{'$cond': [" condition ", " then ", " otherwise "]}"
#define IS(value, type) "{'$eq': [{'$type': " value "}, '" type "']}"
#define AS(type, value, otherwise)                                                                 \
    "{'$convert': {'input': " value ", 'to': '" type "', 'onError': " otherwise                    \
    ", 'onNull': " otherwise "}}"
#define ITEM(list, position) "{'$arrayElemAt': [" list ", " position "]}"
#define TEXT(value, otherwise)                                                                     \
    AS("string", IF(IS(value, "array"), ITEM(value, "0"), value), otherwise)
#define EQUAL(left, right) "{'$eq': [" left ", " right "]}"
#define FILLED(text, otherwise) IF(EQUAL(text, "''"), otherwise, text)
#define OWNER IF(IS("'$assigned'", "string"), FILLED("'$assigned'", "'no'"), "'no'")
#define RECIPIENTS_DOMAIN ITEM("{'$split': [" TEXT("'$recipient'", "''") ", '@']}", "-1")
#define NUMBER IF(IS("'$queued'", "date"), "null", AS("double", "'$queued'", "null"))
/* In milliseconds, a smaller number would be before 1974, so it is in seconds. */
#define NUMBER_MS IF("{'$lt': [" NUMBER ", 1e11]}", "{'$multiply': [" NUMBER ", 1000]}", NUMBER)
#define DUE "{'$ifNull': [" NUMBER_MS ", '$queued']}"

/* The server computes each value from the row as it is then, so a mend undoes no other write. A
 * lock that names no owner is none. */
/* clang-format off */
static const char mending[] = "{'0': {'$set': {"
    "'id': " TEXT("'$id'", "''") ","
    "'seq': " TEXT("'$seq'", "{'$toString': '$_id'}") ","
    "'domain': " IF(IS("'$domain'", "string"), "'$domain'", "{'$toLower': " RECIPIENTS_DOMAIN "}") ","
    "'sendingZone': " FILLED(TEXT("'$sendingZone'", "''"), "'default'") ","
    "'queued': " AS("date", DUE, "{'$toDate': '$_id'}") ","
    "'locked': {'$and': [{'$in': ['$locked', [true, 1, 'true']]}, {'$ne': [" OWNER ", 'no']}]},"
    "'assigned': " OWNER "}}}";
/* clang-format on */

/* A claim goes by the id and seq that the row had, so a claimed row is left as it is. */
#define UNCLAIMED "'$nor': [{'locked': true, 'assigned': {'$gt': '', '$ne': 'no'}}]"
/* Unlike $type, these give an index bounds, so a search costs nothing while all is well. */
#define NO_TEXT "{'$not': {'$gte': ''}}"
#define NO_NAME "{'$not': {'$gt': ''}}"
#define NO_DATE "{'$not': {'$gte': {'$date': {'$numberLong': '-62135596800000'}}}}"

struct inspection {
    struct buf findings;
    struct array mendable;
};

static bool is_sound(const struct field *field, const bson_iter_t *value)
{
    return bson_iter_type(value) == field->type &&
           !(field->never_empty && bson_iter_utf8(value, NULL)[0] == '\0');
}

static bool is_locked_by_nobody(const bson_t *row)
{
    bson_iter_t locked;
    return bson_iter_init_find(&locked, row, "locked") && bson_iter_as_bool(&locked) &&
           strcmp(get_text(row, "assigned"), "no") == 0;
}

static bool inspect(const bson_t *row, void *arg)
{
    struct inspection *inspection = arg;
    struct store_finding finding = { .id = get_text(row, "id") };
    struct buf detail = { 0 };
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++) {
        bson_iter_t value;
        bool present = bson_iter_init_find(&value, row, field->name);
        if (present && is_sound(field, &value))
            continue;
        if (buf_len(&detail) == 0)
            finding.kind = field->kind;
        buf_printf(&detail, "%s `%s` is %s%s", buf_len(&detail) == 0 ? "in its row," : ",",
                   field->name, present ? "not " : "missing", present ? field->type_name : "");
    }
    if (buf_len(&detail) == 0 && is_locked_by_nobody(row)) {
        finding.kind = FINDING_MENDABLE_ROW;
        buf_append_text(&detail, "its row is `locked`, but `assigned` to nobody");
    }
    finding.detail = buf_text(&detail);
    if (buf_len(&detail) > 0)
        store_finding_put(&inspection->findings, &finding);
    struct store_key key;
    if (buf_len(&detail) > 0 && get_key(row, "_id", &key))
        array_add_key(&inspection->mendable, key);
    buf_free(&detail);
    return buf_len(&inspection->findings) < STORE_REPLY_BUDGET;
}

/* Appends the findings. Consumes the filter and the options. */
static bool inspect_rows(struct mongo *db, bson_t *filter, bson_t *options, struct buf *findings)
{
    struct inspection inspection = { *findings, EMPTY_ARRAY };
    struct write update = { .verb = UPDATE, .collection = ROWS };
    BCON_APPEND(options, "projection", "{", "_deferred", BCON_INT32(0), "}");
    bool ok = mongo_find(db, ROWS, filter, options, inspect, &inspection);
    if (ok && db->store.settings.writer && inspection.mendable.count > 0) {
        bson_t *rows = parse("{" UNCLAIMED "}"), *pipeline = parse(mending);
        BCON_APPEND(rows, "_id", "{", "$in", BCON_ARRAY(&inspection.mendable.bson), "}");
        write_add(&update, BCON_NEW("q", BCON_DOCUMENT(rows), "u", BCON_ARRAY(pipeline), "multi",
                                    BCON_BOOL(true), "hint", "_id_"));
        bson_destroy(rows);
        bson_destroy(pipeline);
    }
    *findings = inspection.findings;
    array_destroy(&inspection.mendable);
    return ok && write_run(db, &update, FLUSHED, NULL);
}

static bool add_node(const bson_t *node, void *known)
{
    array_add_text(known, get_text(node, "_id"));
    return true;
}

static bool report_stranded(const bson_t *row, void *findings)
{
    char *detail = xasprintf("its row is due, but `assigned` to \"%s\", which has no lease: unless "
                             "a ZoneMTA runs by that name, use `godwitctl adopt`",
                             get_text(row, "assigned"));
    store_finding_put(findings,
                      &(struct store_finding){ FINDING_STRANDED_ROW, get_text(row, "id"), detail });
    free(detail);
    return buf_len(findings) < STORE_REPLY_BUDGET;
}

/* ZoneMTA holds no lease, so only the operator can tell whether such an instance is running. */
static bool find_stranded_rows(struct mongo *db, struct buf *findings)
{
    struct array known = EMPTY_ARRAY;
    array_add_text(&known, "no");
    /* godwitctl's own name is that of its relay, behind a prefix. */
    struct span relay = span_of(db->store.settings.instance_id);
    span_cut(&relay, ':');
    array_add_text(&known, relay.len > 0 ? relay.ptr : db->store.settings.instance_id);
    bool ok = mongo_find(db, NODES, bson_new(), bson_new(), add_node, &known) &&
              mongo_find(db, ROWS,
                         BCON_NEW("locked", BCON_BOOL(false), "assigned", "{", "$gt", "", "$nin",
                                  BCON_ARRAY(&known.bson), "}", "queued", "{", "$lte",
                                  BCON_DATE_TIME(mongo_now_ms(db)), "}"),
                         BCON_NEW("projection", "{", "id", ONE, "assigned", ONE, "}"),
                         report_stranded, findings);
    array_destroy(&known);
    return ok;
}

bool mongo_check(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    return inspect_rows(db, bson_new(), bson_new(), &op->reply) &&
           find_stranded_rows(db, &op->reply);
}

bool mongo_mend_rows(struct mongo *db)
{
    static const struct {
        enum row_index index;
        const char *filter;
    } searches[] = {
        { BY_LOCK, "{'locked': {'$nin': [true, false]}}" },
        { BY_LOCK, "{'locked': {'$in': [true, false]}, 'assigned': " NO_NAME "}" },
        { BY_LOCK, "{'locked': true, 'assigned': 'no'}" },
        { BY_DUE, "{'queued': " NO_DATE ", " UNCLAIMED "}" },
        { BY_ID, "{'id': " NO_TEXT ", " UNCLAIMED "}" },
        { BY_ZONE_AND_DUE, "{'sendingZone': " NO_NAME ", " UNCLAIMED "}" },
        { WAITING_BY_DOMAIN, "{'locked': false, 'sendingZone': {'$gte': ''}, "
                             "'assigned': {'$gte': ''}, 'domain': " NO_TEXT "}" },
    };
    struct buf findings = { 0 };
    bool ok =
        inspect_rows(db, parse("{'_id': {'$not': {'$gte': {'$oid': '000000000000000000000000'}}}}"),
                     BCON_NEW("hint", "_id_", "limit", BCON_INT64(MENDED_AT_ONCE)), &findings);
    for (size_t i = 0; ok && i < COUNT_OF(searches); i++) {
        bson_t *filter = parse(searches[i].filter);
        BCON_APPEND(filter, "_id", "{", "$type", "objectId", "}");
        ok = inspect_rows(
            db, filter,
            with_hint(db, searches[i].index, BCON_NEW("limit", BCON_INT64(MENDED_AT_ONCE))),
            &findings);
    }
    struct wire each = { .rest = buf_peek(&findings) };
    for (struct store_finding finding; ok && store_finding_next(&each, &finding);)
        damage_report(&db->store,
                      finding.kind == FINDING_MENDABLE_ROW ? DAMAGE_MENDED : DAMAGE_REMAINS,
                      finding.id, finding.detail);
    buf_free(&findings);
    return ok;
}
