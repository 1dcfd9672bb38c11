#include "server/queue/events/history.h"

#include <inttypes.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

#include "base/index.h"
#include "base/loop.h"
#include "server/queue/client/records.h"
#include "server/queue/events/history_index.h"
#include "server/queue/events/history_upkeep.h"
#include "server/queue/events/serial.h"
#include "storage/bson_json.h"

/* A record is BSON: {size: of the events, ids: a CRC-32 for each, events: a Zstandard frame}. */

enum {
    RECORD_BYTES = 128 << 10, /* Before compression, which then takes under a millisecond. */
    GROWING_BYTES = 16 << 10, /* A smaller record compresses badly, so it is rewritten with more. */
    COMPRESSION_LEVEL = 1,
    UNPACKED_LIMIT = 8 << 20,
    STORING_LIMIT = 256,
    RECORD_OVERHEAD = 128, /* Its key and index entries. */
    RECORD_WORK = 1024,    /* Fetching and unpacking even an empty record costs as much. */
};

/* A record that is being filled. */
struct draft {
    struct buf events, ids;
    int64_t first_ms;    /* The time of the first event. */
    char *key;           /* NULL until it is first stored. */
    size_t stored;       /* How many bytes of the events that was last done with. */
    int64_t bytes, work; /* What it took then. */
};

static const struct queue_context *context;
static struct {
    ZSTD_CCtx *compressor;
    struct draft open;
    struct timer due;
    struct buf storing; /* The time of each record that is on its way, in order. */
    int64_t lost;
    int64_t late_second_ms; /* The last that was marked. */
} history;

static size_t storing_count(void)
{
    return buf_len(&history.storing) / sizeof(int64_t);
}

static void on_marked(void *arg, enum store_result result, struct wire *reply)
{
}

/* The index may already have been made without this record. */
static void mark_if_late(int64_t time_ms)
{
    int64_t second_ms = time_ms - time_ms % SECOND_MS;
    if (history_upkeep_clock_ms() - time_ms < HISTORY_LATE_MS ||
        second_ms == history.late_second_ms)
        return;
    history.late_second_ms = second_ms;
    char *key = history_key_before(second_ms);
    int64_t expires_ms = context_now_ms(context) + context->config->events.history_age_ms;
    record_put(context->writer, HISTORY_LATE_SHELF,
               &(struct store_record){ key, expires_ms, SPAN("") }, REQUEST_URGENT, on_marked,
               &history);
    free(key);
}

static void on_stored(void *arg, enum store_result result, struct wire *reply)
{
    int64_t time_ms;
    memcpy(&time_ms, buf_peek(&history.storing).ptr, sizeof time_ms);
    buf_consume(&history.storing, sizeof time_ms);
    if (result == STORE_DONE)
        mark_if_late(time_ms);
    else
        history.lost++;
}

void history_append_bytes(bson_t *document, const char *key, struct span bytes)
{
    BSON_APPEND_BINARY(document, key, BSON_SUBTYPE_BINARY,
                       (const uint8_t *)(bytes.len > 0 ? bytes.ptr : ""), (uint32_t)bytes.len);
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
    history_append_bytes(record, "ids", buf_peek(&draft->ids));
    history_append_bytes(record, "events", (struct span){ packed, size });
    free(packed);
}

static char *key_at(int64_t time_ms)
{
    char serial[SERIAL_SIZE];
    return xasprintf("%013" PRId64 "-%s", HISTORY_END_MS - time_ms, serial_new(serial));
}

/* It is urgent, so that it is durable no later than any change to the rows that it tells of. */
static void put_record(struct draft *draft, int64_t time_ms)
{
    bson_t record = BSON_INITIALIZER;
    pack(draft, &record);
    struct span value = { (const char *)bson_get_data(&record), record.len };
    int64_t key_ms = history_time_of(draft->key);
    mark_if_late(key_ms);
    record_put(context->writer, HISTORY_SHELF,
               &(struct store_record){ draft->key, time_ms + context->config->events.history_age_ms,
                                       value },
               REQUEST_OPTIONAL | REQUEST_URGENT, on_stored, &history);
    wire_put_raw(&history.storing, &key_ms, sizeof key_ms);
    int64_t bytes = history_bytes_of(value), work = history_work_of(value);
    history_upkeep_note(bytes - draft->bytes, work - draft->work);
    draft->bytes = bytes;
    draft->work = work;
    bson_destroy(&record);
}

/* Each record gets a later time than the last, so that they keep their order. But it must stay near
 * its events when the clock is set back, or a search by date would miss them. */
static int64_t time_for(const struct draft *draft, int64_t now)
{
    static int64_t last_ms;
    int64_t latest_ms = draft->first_ms + HISTORY_RECORD_MS;
    int64_t own_ms = greater(draft->first_ms, lesser(now, latest_ms));
    last_ms = last_ms < latest_ms ? greater(own_ms, last_ms + 1) : own_ms;
    return last_ms;
}

static void store_new_events(void)
{
    struct draft *draft = &history.open;
    if (draft->stored == buf_len(&draft->events))
        return;
    int64_t now = context_now_ms(context);
    if (draft->key == NULL)
        draft->key = key_at(time_for(draft, now));
    if (storing_count() < STORING_LIMIT)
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
    int64_t now = context_now_ms(context);
    /* The loop may have stood still, or the clock may have stepped. */
    if (now > history.open.first_ms + HISTORY_RECORD_MS || now < history.open.first_ms)
        history_store();
    if (buf_len(&history.open.events) == 0) {
        history.open.first_ms = now;
        timer_start(&history.due, HISTORY_RECORD_MS);
    }
    add_event(&history.open, event, now);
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
    return xasprintf("%013" PRId64, HISTORY_END_MS - time_ms);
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

struct span history_bytes_at(struct span document, const char *key)
{
    bson_iter_t found;
    const uint8_t *bytes = (const uint8_t *)"";
    uint32_t len = 0;
    if (bson_find(document, key, &found) && BSON_ITER_HOLDS_BINARY(&found))
        bson_iter_binary(&found, NULL, &len, &bytes);
    return (struct span){ (const char *)bytes, len };
}

int64_t history_time_of(const char *key)
{
    struct span rest = span_of(key);
    uint64_t remaining = 0;
    span_to_u64(span_head(span_cut(&rest, '-'), 13), &remaining);
    return HISTORY_END_MS - (int64_t)remaining;
}

bool history_may_have(struct span record, const char *id)
{
    struct span ids = history_bytes_at(record, "ids");
    uint32_t digest = digest_of(span_of(id));
    return memmem(ids.ptr, ids.len, &digest, sizeof digest) != NULL;
}

/* 0 if the record is damaged. */
static size_t unpacked_size(struct span record)
{
    bson_iter_t found;
    int64_t claimed = bson_find(record, "size", &found) ? bson_iter_as_int64(&found) : 0;
    return claimed > 0 && claimed <= UNPACKED_LIMIT ? (size_t)claimed : 0;
}

int64_t history_bytes_of(struct span record)
{
    return (int64_t)record.len + RECORD_OVERHEAD;
}

int64_t history_work_of(struct span record)
{
    return (int64_t)unpacked_size(record) + RECORD_WORK;
}

void history_unpack(struct span record, struct buf *events)
{
    static ZSTD_DCtx *decompressor;
    size_t room = unpacked_size(record);
    if (room == 0)
        return;
    if (decompressor == NULL)
        decompressor = must_allocate(ZSTD_createDCtx());
    struct span packed = history_bytes_at(record, "events");
    size_t size =
        ZSTD_decompressDCtx(decompressor, buf_reserve(events, room), room, packed.ptr, packed.len);
    if (!ZSTD_isError(size))
        buf_commit(events, size);
}

bool history_is_storing(void)
{
    return storing_count() > 0;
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
    history_upkeep_start(context);
}

void history_stop(void)
{
    timer_stop(&history.due);
    history_upkeep_stop();
    store_client_before_row_changes(context->writer, NULL);
    store_client_cancel(context->writer, &history);
}
