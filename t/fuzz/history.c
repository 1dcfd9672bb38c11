/* t/fuzz/history.c - a search's filter and cursor, and the stored records of the history and the
 * outbox. The input is a line of JSON, a line with a key, and a record's events. This file stands
 * in for the store and the rest of the queue process. */
#include "server/queue/events/history.h"

#include <bson/bson.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

#include "server/queue/admin/routes.h"
#include "server/queue/client/records.h"
#include "server/queue/events/history_index.h"
#include "server/queue/events/outbox.h"
#include "t/fuzz/fuzz.h"

#define KEY "8200000000000-0"

struct question {
    int status;
    json_t *body;
};

static struct queue_context queue = { .opened = true };
static struct buf on_shelf;
static struct timer reading;
static request_done_fn *on_read;

const struct queue_context *admin_context(void)
{
    return &queue;
}

int64_t store_client_now_ms(const struct store_client *client)
{
    return INT64_C(1800000000000);
}

bool store_client_down(const struct store_client *client)
{
    return false;
}

void answer_json(struct question *question, int status, json_t *body)
{
    assert(question->status == 0 && (status != 200 || json_is_object(body)));
    *question = (struct question){ status, body };
}

void answer_error(struct question *question, int status, const char *format, ...)
{
    answer_json(question, status, NULL);
}

static void give_shelf(void *arg)
{
    on_read(arg, STORE_DONE, &(struct wire){ .rest = buf_peek(&on_shelf) });
}

static void give_nothing(void *arg)
{
    on_read(arg, STORE_DONE, &(struct wire){ 0 });
}

void records_from(struct store_client *client, const char *shelf, const char *key, int64_t limit,
                  unsigned flags, request_done_fn *done, void *arg)
{
    assert(span_is_utf8(span_of(key)));
    on_read = done;
    timer_init(&reading, strcmp(shelf, HISTORY_SHELF) == 0 ? give_shelf : give_nothing, arg);
    timer_start(&reading, 0);
}

void records_after(struct store_client *client, const char *shelf, const char *key, int64_t limit,
                   unsigned flags, request_done_fn *done, void *arg)
{
    records_from(client, shelf, key, limit, flags, done, arg);
}

static void shelve(struct span events, const char *id)
{
    uint8_t packed[ZSTD_COMPRESSBOUND(1 << 16)];
    events = span_head(events, 1 << 16);
    size_t size = ZSTD_compress(packed, sizeof packed, events.ptr, events.len, 1);
    assert(!ZSTD_isError(size));
    uint32_t digest = BSON_UINT32_TO_LE((uint32_t)crc32(0, (const Bytef *)id, (uInt)strlen(id)));
    bson_t *record = BCON_NEW("size", BCON_INT64((int64_t)events.len), "ids",
                              BCON_BIN(BSON_SUBTYPE_BINARY, (uint8_t *)&digest, sizeof digest),
                              "events", BCON_BIN(BSON_SUBTYPE_BINARY, packed, (uint32_t)size));
    buf_clear(&on_shelf);
    store_record_put(&on_shelf, &(struct store_record){
                                    KEY, 0, { (char *)bson_get_data(record), record->len } });
    bson_destroy(record);
}

static struct question ask(method_fn *route, json_t *query)
{
    struct question question = { 0 };
    json_t *parameters = json_pack("{sOs{ss}}", "query", query, "path", "id", "m1");
    route(&question, parameters);
    ev_run(process_loop, 0);
    json_decref(parameters);
    assert(question.status == 200 || question.status == 400 || question.status == 404);
    char *text = json_dumps(question.body, 0);
    assert(text != NULL || question.status != 200);
    free(text);
    return question;
}

/* One event at a time, the cursors lead through the same events. */
static void page_through(json_t *query, const json_t *expected)
{
    json_t *events = json_array();
    json_set_int(query, "limit", 1);
    do {
        struct question page = ask(route_history, query);
        assert(page.status == 200 && json_array_size(events) <= json_array_size(expected));
        json_array_extend(events, json_object_get(page.body, "events"));
        json_object_set(query, "cursor", json_object_get(page.body, "cursor"));
        json_decref(page.body);
    } while (json_get_text(query, "cursor") != NULL);
    assert(json_equal(events, expected));
    json_decref(events);
}

static void search(json_t *query)
{
    json_object_del(query, "limit"); /* The API would have checked it. */
    json_decref(ask(route_history_of, query).body);
    struct question all = ask(route_history, query);
    if (json_is_null(json_object_get(all.body, "cursor")) && !json_object_get(query, "cursor"))
        page_through(query, json_object_get(all.body, "events"));
    json_decref(all.body);
}

static void read_damaged(const char *key, struct span record)
{
    struct buf events = { 0 };
    struct outbox_stamp stamp = outbox_stamp_of(key);
    assert(stamp.time_ms >= 0 && stamp.count >= 0 && stamp.count <= INT32_MAX);
    assert(history_time_of(key) >= 0);
    history_may_have(record, "m1");
    history_unpack(record, &events);
    history_shard_absences(record, 1, &events);
    assert(history_segment_of(&(struct store_record){ key, 0, record }).record_bytes >= 0);
    buf_free(&events);
}

void fuzz(struct span input)
{
    if (process_loop == NULL)
        loop_open();
    json_t *query = json_read(span_cut(&input, '\n'), NULL);
    char *key = span_dup(span_cut(&input, '\n'));
    read_damaged(key, input);
    shelve(input, "m1");
    if (json_is_object(query))
        search(query);
    free(key);
    json_decref(query);
}
