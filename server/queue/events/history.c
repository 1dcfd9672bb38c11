#include "server/queue/events/history.h"

#include <bson/bson.h>
#include <inttypes.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

#include "base/index.h"
#include "base/loop.h"
#include "server/queue/client/records.h"
#include "server/queue/events/serial.h"
#include "storage/bson_json.h"

/* A record is BSON: {size: of the events, ids: a CRC-32 for each, events: a Zstandard frame}. */

#define END_OF_TIME_MS INT64_C(9999999999999)

enum {
    RECORD_BYTES = 128 << 10, /* Before compression, which then takes under a millisecond. */
    GROWING_BYTES = 16 << 10, /* A smaller record compresses badly, so it is rewritten with more. */
    COMPRESSION_LEVEL = 1,
    UNPACKED_LIMIT = 8 << 20,
    STORING_LIMIT = 256,
    RECORD_OVERHEAD = 128, /* Its key and index entries. */
    TRIM_PAGE = 200,
    TRIMS_FOR_EACH_FILL = 8,
};

/* A record that is being filled. */
struct draft {
    struct buf events, ids;
    char *key;          /* NULL until it is first stored. */
    size_t stored;      /* How many bytes of the events that was last done with. */
    int64_t store_size; /* What it took then. */
};

static const struct queue_context *context;
static struct {
    ZSTD_CCtx *compressor;
    struct draft open;
    struct timer due;
    size_t storing;
    int64_t lost;

    int64_t written; /* Since the last trim began. */
    int64_t kept;    /* What the trim under way has passed. */
    bool trimming;
    struct timer first_trim;
} history;

static void on_trim_page(void *arg, enum store_result result, struct wire *records)
{
    const char *last = NULL;
    for (struct store_record record; store_record_next(records, &record); last = record.key) {
        history.kept += (int64_t)record.value.len + RECORD_OVERHEAD;
        if (history.kept > context->config->events.history_size)
            record_drop(context->writer, HISTORY_SHELF, record.key, REQUEST_OPTIONAL, NULL, NULL);
    }
    history.trimming = result == STORE_MORE && last != NULL;
    if (history.trimming)
        records_after(context->reader, HISTORY_SHELF, last, TRIM_PAGE, REQUEST_OPTIONAL,
                      on_trim_page, &history);
}

/* Adds up all nodes' records from the newest on, so no count has to survive a restart. */
static void trim(void *arg)
{
    if (history.trimming || !context->opened || !context->config->events.history)
        return;
    history.trimming = true;
    history.written = history.kept = 0;
    records_from(context->reader, HISTORY_SHELF, "", TRIM_PAGE, REQUEST_OPTIONAL, on_trim_page,
                 &history);
}

static void on_stored(void *arg, enum store_result result, struct wire *reply)
{
    history.storing--;
    if (result != STORE_DONE)
        history.lost++;
    else if (history.written > context->config->events.history_size / TRIMS_FOR_EACH_FILL)
        trim(NULL);
}

static void append_bytes(bson_t *document, const char *key, struct span bytes)
{
    BSON_APPEND_BINARY(document, key, BSON_SUBTYPE_BINARY, (const uint8_t *)bytes.ptr,
                       (uint32_t)bytes.len);
}

static void pack(const struct draft *draft, bson_t *record)
{
    struct span events = buf_peek(&draft->events);
    size_t room = ZSTD_compressBound(events.len);
    char *packed = xmalloc(room);
    size_t size = ZSTD_compressCCtx(history.compressor, packed, room, events.ptr, events.len,
                                    COMPRESSION_LEVEL);
    if (ZSTD_isError(size))
        must_allocate(NULL);
    BSON_APPEND_INT64(record, "size", (int64_t)events.len);
    append_bytes(record, "ids", buf_peek(&draft->ids));
    append_bytes(record, "events", (struct span){ packed, size });
    free(packed);
}

static char *key_at(int64_t time_ms)
{
    char serial[SERIAL_SIZE];
    return xasprintf("%013" PRId64 "-%s", END_OF_TIME_MS - time_ms, serial_new(serial));
}

/* It is urgent, so that it is durable no later than any change to the rows that it tells of. */
static void put_record(struct draft *draft, int64_t time_ms)
{
    bson_t record = BSON_INITIALIZER;
    pack(draft, &record);
    record_put(context->writer, HISTORY_SHELF,
               &(struct store_record){ draft->key,
                                       time_ms + context->config->events.history_age_ms,
                                       { (const char *)bson_get_data(&record), record.len } },
               REQUEST_OPTIONAL | REQUEST_URGENT, on_stored, &history);
    history.storing++;
    history.written += record.len + RECORD_OVERHEAD - draft->store_size;
    draft->store_size = record.len + RECORD_OVERHEAD;
    bson_destroy(&record);
}

static void store_new_events(void)
{
    static int64_t last_ms; /* No two records have the same time, so they keep their order. */
    struct draft *draft = &history.open;
    if (draft->stored == buf_len(&draft->events))
        return;
    int64_t now = context_now_ms(context);
    if (draft->key == NULL) {
        last_ms = now > last_ms ? now : last_ms + 1;
        draft->key = key_at(last_ms);
    }
    if (history.storing < STORING_LIMIT)
        put_record(draft, now);
    else
        history.lost++;
    draft->stored = buf_len(&draft->events);
}

void history_store(void)
{
    struct draft *draft = &history.open;
    timer_stop(&history.due);
    store_new_events();
    buf_clear(&draft->events);
    buf_clear(&draft->ids);
    free(draft->key);
    *draft = (struct draft){ .events = draft->events, .ids = draft->ids };
}

static void before_row_changes(void)
{
    if (buf_len(&history.open.events) < GROWING_BYTES)
        store_new_events();
    else
        history_store();
}

static void on_due(void *arg)
{
    history_store();
}

static uint32_t digest_of(struct span id)
{
    return BSON_UINT32_TO_LE((uint32_t)crc32(0, (const Bytef *)id.ptr, (uInt)id.len));
}

static void put_key(struct buf *out, bson_type_t type, const char *key)
{
    buf_append_byte(out, (char)type);
    buf_append(out, (struct span){ key, strlen(key) + 1 });
}

static void put_number(struct buf *out, bson_type_t type, const char *key, int64_t number)
{
    uint64_t bytes = BSON_UINT64_TO_LE((uint64_t)number);
    put_key(out, type, key);
    buf_append(out,
               (struct span){ (const char *)&bytes, type == BSON_TYPE_BOOL ? 1 : sizeof bytes });
}

static void put_field(struct buf *out, const struct log_field *field)
{
    if (field->is_boolean) {
        put_number(out, BSON_TYPE_BOOL, field->key, field->number != 0);
    } else if (field->is_number) {
        put_number(out, BSON_TYPE_INT64, field->key, field->number);
    } else {
        uint32_t length = BSON_UINT32_TO_LE((uint32_t)field->text.len + 1);
        put_key(out, BSON_TYPE_UTF8, field->key);
        buf_append(out, KEY_OF(length));
        buf_append(out, field->text);
        buf_append_byte(out, '\0');
    }
}

/* Writes the BSON by hand, as every message has two events and libbson takes five times as long. */
static void put_event(struct buf *out, const struct event *event, int64_t time_ms)
{
    size_t start = buf_len(out);
    uint32_t length = 0;
    buf_append(out, KEY_OF(length));
    put_field(out, &FIELD_TEXT("event", event->name));
    put_number(out, BSON_TYPE_DATE_TIME, "time", time_ms);
    for (const struct log_field *field = NULL; (field = event_next_field(event, field)) != NULL;)
        put_field(out, field);
    bson_t trace;
    if (bson_view(event->conversation, &trace)) {
        put_key(out, BSON_TYPE_ARRAY, "conversation");
        buf_append(out, event->conversation);
    }
    buf_append_byte(out, '\0');
    length = BSON_UINT32_TO_LE((uint32_t)(buf_len(out) - start));
    memcpy(out->data + out->start + start, &length, sizeof length);
}

static void add_event(struct draft *draft, const struct event *event, int64_t time_ms)
{
    put_event(&draft->events, event, time_ms);
    uint32_t digest = digest_of(event_text(event, "id"));
    wire_put_raw(&draft->ids, &digest, sizeof digest);
}

void history_consume(const struct event *event)
{
    if (!context->config->events.history)
        return;
    if (buf_len(&history.open.events) == 0)
        timer_start(&history.due, HISTORY_RECORD_MS);
    add_event(&history.open, event, context_now_ms(context));
    if (buf_len(&history.open.events) >= RECORD_BYTES)
        history_store();
}

void history_insert(const struct event *event, int64_t time_ms)
{
    struct draft draft = { .key = key_at(time_ms) };
    add_event(&draft, event, time_ms);
    put_record(&draft, time_ms);
    buf_free(&draft.events);
    buf_free(&draft.ids);
    free(draft.key);
}

char *history_key_before(int64_t time_ms)
{
    return xasprintf("%013" PRId64, END_OF_TIME_MS - time_ms);
}

bool history_next_event(struct span *events, struct span *document)
{
    uint32_t size = 0;
    if (events->len < sizeof size)
        return false;
    memcpy(&size, events->ptr, sizeof size);
    *document = span_head(*events, BSON_UINT32_FROM_LE(size));
    *events = span_skip(*events, document->len);
    return document->len > sizeof size;
}

static struct span bytes_at(struct span record, const char *key)
{
    bson_iter_t found;
    const uint8_t *bytes = (const uint8_t *)"";
    uint32_t len = 0;
    if (bson_find(record, key, &found) && BSON_ITER_HOLDS_BINARY(&found))
        bson_iter_binary(&found, NULL, &len, &bytes);
    return (struct span){ (const char *)bytes, len };
}

int64_t history_time_of(const char *key)
{
    struct span rest = span_of(key);
    uint64_t remaining = 0;
    span_to_u64(span_head(span_cut(&rest, '-'), 13), &remaining);
    return END_OF_TIME_MS - (int64_t)remaining;
}

bool history_may_have(struct span record, const char *id)
{
    struct span ids = bytes_at(record, "ids");
    uint32_t digest = digest_of(span_of(id));
    return memmem(ids.ptr, ids.len, &digest, sizeof digest) != NULL;
}

void history_unpack(struct span record, struct buf *events)
{
    bson_iter_t found;
    int64_t claimed = bson_find(record, "size", &found) ? bson_iter_as_int64(&found) : 0;
    if (claimed <= 0 || claimed > UNPACKED_LIMIT)
        return;
    struct span packed = bytes_at(record, "events");
    size_t size = ZSTD_decompress(buf_reserve(events, (size_t)claimed), (size_t)claimed, packed.ptr,
                                  packed.len);
    if (!ZSTD_isError(size))
        buf_commit(events, size);
}

bool history_is_storing(void)
{
    return history.storing > 0;
}

int64_t history_lost(void)
{
    return history.lost;
}

void history_start(const struct queue_context *queue)
{
    context = queue;
    history.compressor = must_allocate(ZSTD_createCCtx());
    timer_init(&history.due, on_due, NULL);
    store_client_before_row_changes(context->writer, before_row_changes);
    timer_init(&history.first_trim, trim, NULL);
    timer_start(&history.first_trim, MINUTE_MS);
}

void history_stop(void)
{
    timer_stop(&history.due);
    timer_stop(&history.first_trim);
    store_client_before_row_changes(context->writer, NULL);
    store_client_cancel(context->reader, &history);
    store_client_cancel(context->writer, &history);
}
