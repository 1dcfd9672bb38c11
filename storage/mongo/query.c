/* storage/mongo/query.c - lists rows and envelopes for operators, along ZoneMTA's own indexes. */
#include <string.h>

#include "storage/envelope.h"
#include "storage/mongo/mongo.h"

#define LEAST_OF_THE_REST                                                                          \
    "queued", BCON_MINKEY, "locked", BCON_MINKEY, "assigned", BCON_MINKEY, "domain", BCON_MINKEY

enum { TALLY_BATCH = 2000 };

struct listing {
    row_visit_fn *visit;
    void *arg;
    struct buf packed;
};

static struct span trace_of(const bson_t *document)
{
    const uint8_t *bytes = NULL;
    uint32_t len = 0;
    bson_iter_t top, log;
    if (bson_iter_init(&top, document) && bson_iter_find_descendant(&top, "_deferred.log", &log) &&
        BSON_ITER_HOLDS_ARRAY(&log))
        bson_iter_array(&log, &len, &bytes);
    return (struct span){ (const char *)bytes, len };
}

static bool on_row(const bson_t *document, void *arg)
{
    struct listing *listing = arg;
    bson_iter_t locked;
    const char *owner = get_text(document, "assigned");
    struct found_row found = {
        .claimed = bson_iter_init_find(&locked, document, "locked") && bson_iter_as_bool(&locked),
        .owner = strcmp(owner, "no") != 0 ? owner : "",
    };
    buf_clear(&listing->packed);
    row_read(document, &listing->packed);
    store_row_next(&(struct wire){ .rest = buf_peek(&listing->packed) }, &found.row);
    found.row.response = get_text(document, "_deferred.response");
    found.row.trace = trace_of(document);
    return listing->visit(listing->arg, &found);
}

static void order_by_due(const struct row_search *search, bson_t *filter, bson_t *options)
{
    BCON_APPEND(filter, "sendingZone", BCON_UTF8(search->filter.zone), "queued", "{",
                search->descending ? "$lte" : "$gte", BCON_DATE_TIME(search->after.due_ms), "}");
    BCON_APPEND(options, "sort", "{", "queued", BCON_INT32(search->descending ? -1 : 1), "}",
                "skip", BCON_INT64(search->after.passed));
}

/* `min` includes its key, and `max` does not. */
static void order_by_id(const struct row_search *search, bson_t *filter, bson_t *options)
{
    const struct row_position *after = &search->after;
    int direction = search->descending ? -1 : 1;
    BCON_APPEND(options, "sort", "{", "id", BCON_INT32(direction), "seq", BCON_INT32(direction),
                "}");
    if (search->filter.id[0] != '\0') {
        BSON_APPEND_UTF8(filter, "id", search->filter.id);
        if (after->id[0] != '\0')
            BCON_APPEND(filter, "seq", "{", search->descending ? "$lt" : "$gt",
                        BCON_UTF8(after->seq), "}");
        return;
    }
    BCON_APPEND(filter, "id", "{", "$gt", "", "}", "seq", "{", "$gte", "", "}");
    if (after->id[0] == '\0')
        return;
    char *seq = xasprintf("%s%s", after->seq, search->descending ? "" : "\x01");
    BCON_APPEND(options, search->descending ? "max" : "min", "{", "id", BCON_UTF8(after->id), "seq",
                BCON_UTF8(seq), "}");
    free(seq);
}

bool mongo_each_row(struct store *store, const struct row_search *search, int64_t limit,
                    row_visit_fn *visit, void *arg)
{
    struct listing listing = { .visit = visit, .arg = arg };
    bson_t *filter = BCON_NEW("_id", "{", "$type", "objectId", "}");
    bson_t *options = with_limit(limit, bson_new());
    if (!search->with_traces)
        BCON_APPEND(options, "projection", "{", "_deferred.log", BCON_INT32(0), "}");
    (search->by_due ? order_by_due : order_by_id)(search, filter, options);
    with_hint(mongo_of(store), search->by_due ? BY_ZONE_AND_DUE : BY_ID, options);
    bool ok = mongo_find(mongo_of(store), ROWS, filter, options, on_row, &listing);
    buf_free(&listing.packed);
    return ok;
}

struct reading {
    envelope_visit_fn *visit;
    void *arg;
};

static bool on_file(const bson_t *file, void *arg)
{
    const struct reading *reading = arg;
    if (id_in_filename(file) != NULL)
        reading->visit(reading->arg, id_in_filename(file), get_bytes(file, "metadata.data"));
    return true;
}

bool mongo_each_envelope(struct store *store, const char *const *ids, size_t count,
                         enum envelope_part part, envelope_visit_fn *visit, void *arg)
{
    struct array names = EMPTY_ARRAY;
    for (size_t i = 0; i < count; i++)
        array_add_filename(&names, ids[i]);
    bson_t *fields = BCON_NEW("filename", ONE);
    if (part == ENVELOPE_WHOLE)
        BCON_APPEND(fields, "metadata.data", ONE);
    else
        BCON_APPEND(fields, "metadata.data.from", ONE, "metadata.data.user", ONE,
                    "metadata.data." ENVELOPE_CAUSED_BY_KEY, ONE,
                    "metadata.data." ENVELOPE_TENANT_KEY, ONE, "metadata.data.tags", ONE,
                    "metadata.data.messageId", ONE, "metadata.data.interface", ONE,
                    "metadata.data.mx", ONE, "metadata.data.http", ONE);
    if (part == ENVELOPE_SENDER_AND_HEADER)
        BCON_APPEND(fields, "metadata.data.headers", ONE, "metadata.data.bodySize", ONE);
    bson_t *options =
        BCON_NEW("projection", BCON_DOCUMENT(fields), "batchSize", BCON_INT64(2 * (int64_t)count));
    bool ok = mongo_find(mongo_of(store), FILES, field_in("filename", &names), options, on_file,
                         &(struct reading){ visit, arg });
    bson_destroy(fields);
    array_destroy(&names);
    return ok;
}

struct counting {
    struct tallying *tallying;
    struct buf last_key;
};

/* The row's key in BY_ZONE_AND_DUE. False if it has none or several. */
static bool append_due_key(const bson_t *row, bson_t *key)
{
    static const char *const names[] = { "sendingZone", "queued", "locked", "assigned", "domain" };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        bson_iter_t value;
        if (!bson_iter_init_find(&value, row, names[i]))
            BSON_APPEND_NULL(key, names[i]);
        else if (BSON_ITER_HOLDS_ARRAY(&value) || !bson_append_iter(key, names[i], -1, &value))
            return false;
    }
    return true;
}

/* A query cannot begin among equal keys, so a full slice goes on until the key changes. */
static bool stops_at(struct counting *counting, const bson_t *row)
{
    bson_t key = BSON_INITIALIZER;
    bool has_key = append_due_key(row, &key);
    struct span bytes = { (const char *)bson_get_data(&key), has_key ? key.len : 0 };
    bool stops = has_key && buf_len(&counting->last_key) > 0 &&
                 !span_equal(bytes, buf_peek(&counting->last_key));
    if (stops)
        tallying_stop_at(counting->tallying, bytes);
    buf_clear(&counting->last_key);
    buf_append(&counting->last_key, bytes);
    bson_destroy(&key);
    return stops;
}

static bool on_tallied(const bson_t *row, void *arg)
{
    struct counting *counting = arg;
    if (tallying_is_full(counting->tallying) && stops_at(counting, row))
        return false;
    tallying_count(counting->tallying, get_text(row, "sendingZone"), get_text(row, "domain"),
                   row_flow(row), get_number(row, "queued"));
    return true;
}

/* Reads the index alone, unless flows are wanted. An empty document is the least value after all
 * strings. */
bool mongo_tally(struct store *store, struct span from, struct tallying *tallying)
{
    bson_t *fields = BCON_NEW("_id", BCON_INT32(0), "sendingZone", ONE, "queued", ONE, "locked",
                              ONE, "assigned", ONE, "domain", ONE);
    if (tallying_wants_flows(tallying))
        BCON_APPEND(fields, "_flow", ONE);
    bson_t *options =
        BCON_NEW("max", "{", "sendingZone", "{", "}", LEAST_OF_THE_REST, "}", "projection",
                 BCON_DOCUMENT(fields), "batchSize", BCON_INT64(TALLY_BATCH));
    bson_destroy(fields);
    with_hint(mongo_of(store), BY_ZONE_AND_DUE, options);
    bson_t least;
    if (bson_view(from, &least))
        BSON_APPEND_DOCUMENT(options, "min", &least);
    else
        BCON_APPEND(options, "min", "{", "sendingZone", "", LEAST_OF_THE_REST, "}");
    struct counting counting = { .tallying = tallying };
    bool ok = mongo_find(mongo_of(store), ROWS, bson_new(), options, on_tallied, &counting);
    buf_free(&counting.last_key);
    return ok;
}
