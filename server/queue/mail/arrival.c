#include "server/queue/mail/arrival.h"

#include <string.h>

#include "server/queue/client/records.h"
#include "server/queue/events/webhooks.h"
#include "server/queue/mail/ingest_report.h"
#include "storage/op.h"

#define SHELF "arrivals" /* Each key is the node's name, a tab and the message's id. */
#define KEPT_FOR_MS (30 * DAY_MS)

struct arrival {
    const struct queue_context *context;
    char *record_key;
    json_t *facts; /* {id, lastSeq, key, value, event}; the last three may be missing. */
};

static json_t *expected_keys; /* {key, value} by message id. */

void arrival_expect_key(const char *id, const char *key, json_t *value)
{
    if (expected_keys == NULL)
        expected_keys = json_object();
    json_object_set_new(expected_keys, id, json_pack("{sssO}", "key", key, "value", value));
}

void arrival_forget_key(const char *id)
{
    json_object_del(expected_keys, id);
}

json_t *arrival_take_key(const char *id)
{
    json_t *expected = json_incref(json_object_get(expected_keys, id));
    arrival_forget_key(id);
    return expected;
}

static void add_key(json_t *facts, const json_t *expected, const struct message *message,
                    const struct deliveries *deliveries)
{
    json_t *to = json_array();
    const struct delivery *delivery;
    TAILQ_FOREACH (delivery, deliveries, link)
        json_array_append_new(to, json_of_text(delivery->row.recipient));
    json_t *value = json_object_get(expected, "value"), *reply = json_object_get(value, "reply");
    json_set_text(reply, "from", message->envelope.from);
    json_object_set_new(reply, "to", to);
    struct buf text = { 0 };
    json_write(value, &text);
    json_set_text(facts, "key", json_get_text(expected, "key"));
    json_set_text(facts, "value", buf_text(&text));
    buf_free(&text);
}

static struct arrival *arrival_new(const struct queue_context *context, char *record_key,
                                   json_t *facts)
{
    struct arrival *arrival = xmalloc(sizeof *arrival);
    *arrival = (struct arrival){ .context = context, .facts = facts };
    arrival->record_key = record_key;
    return arrival;
}

struct arrival *arrival_begin(const struct message *message, struct span header,
                              const struct deliveries *deliveries, const json_t *expected)
{
    bool posted = webhooks_want("QUEUED", span_of(message->envelope.tenant));
    if (TAILQ_EMPTY(deliveries) || (expected == NULL && !posted))
        return NULL;
    const struct queue_context *context = TAILQ_FIRST(deliveries)->context;
    json_t *facts = json_pack("{ssss}", "id", message->id, "lastSeq",
                              TAILQ_LAST(deliveries, deliveries)->row.seq);
    if (expected != NULL)
        add_key(facts, expected, message, deliveries);
    if (posted) {
        report_queued(message, header, deliveries, webhooks_prepare);
        json_object_set(facts, "event", webhooks_prepared(message->id));
    }
    struct arrival *arrival = arrival_new(
        context, xasprintf("%s\t%s", context->config->queue.instance_id, message->id), facts);
    struct buf value = { 0 };
    json_write(facts, &value);
    struct store_record record = { arrival->record_key, context_now_ms(context) + KEPT_FOR_MS,
                                   buf_peek(&value) };
    record_put(context->writer, SHELF, &record, 0, NULL, NULL);
    buf_free(&value);
    return arrival;
}

static void arrival_free(struct arrival *arrival)
{
    json_decref(arrival->facts);
    free(arrival->record_key);
    free(arrival);
}

/* The outboxes are stored ahead of every batch, so the event is durable before the record goes. */
void arrival_end(struct arrival **handle)
{
    struct arrival *arrival = *handle;
    if (arrival == NULL)
        return;
    *handle = NULL;
    webhooks_forget(json_get_text(arrival->facts, "id"));
    record_drop(arrival->context->writer, SHELF, arrival->record_key, REQUEST_PATIENT, NULL, NULL);
    arrival_free(arrival);
}

bool arrival_has_key(const struct arrival *arrival)
{
    return arrival != NULL && json_get_text(arrival->facts, "key") != NULL;
}

static struct span confirmed_value(const struct arrival *arrival)
{
    return json_span(json_object_get(arrival->facts, "value"));
}

void arrival_set_key(const struct arrival *arrival, enum key_state state, unsigned flags,
                     request_done_fn *done, void *arg)
{
    const char *key = json_get_text(arrival->facts, "key");
    char *taken = xasprintf(KEY_TAKEN_PREFIX "%.*s", SPAN_ARG(confirmed_value(arrival)));
    int64_t expires_ms =
        context_now_ms(arrival->context) + arrival->context->config->api.idempotency_ttl_ms;
    const struct store_record records[] = {
        [KEY_FREE] = { key, .expires_ms = 1, SPAN("") },
        [KEY_TAKEN] = { key, expires_ms, span_of(taken) },
        [KEY_CONFIRMED] = { key, expires_ms, confirmed_value(arrival) },
    };
    record_swap(arrival->context->writer, KEY_SHELF, &records[state], span_of(taken), flags, done,
                arg);
    free(taken);
}

enum key_state arrival_key_state(const struct arrival *arrival, const struct wire *reply)
{
    struct span ours = confirmed_value(arrival);
    if (span_equal(reply->rest, ours))
        return KEY_CONFIRMED;
    bool taken = span_starts(reply->rest, KEY_TAKEN_PREFIX) &&
                 span_equal(span_skip(reply->rest, strlen(KEY_TAKEN_PREFIX)), ours);
    return taken ? KEY_TAKEN : KEY_FREE;
}

/* Each step of a recovery is urgent, so that it overtakes whatever would release the rows. */

static void on_row_sought(void *arg, enum store_result result, struct wire *reply)
{
    struct arrival *arrival = arg;
    search_progress_next(reply, &(struct search_progress){ 0 });
    /* STORE_MORE means that the message has very many rows. */
    bool arrived = result == STORE_MORE || (result == STORE_DONE && wire_more(reply));
    if (arrival_has_key(arrival))
        arrival_set_key(arrival, arrived ? KEY_CONFIRMED : KEY_FREE, REQUEST_URGENT, NULL, NULL);
    if (arrived)
        webhooks_post_prepared(json_object_get(arrival->facts, "event"));
    arrival_end(&arrival);
}

/* Rows are inserted in order, so if the last is there they all are. */
static void seek_last_row(struct arrival *arrival)
{
    struct row_search last = { .descending = true };
    last.filter.id = json_get_text(arrival->facts, "id");
    last.filter.seq = json_get_text(arrival->facts, "lastSeq");
    if (last.filter.id == NULL) {
        arrival_free(arrival);
        return;
    }
    struct store_op op = { .kind = STORE_FIND, .find = { .search = last, .limit = 1 } };
    store_client_submit(arrival->context->writer, &op, REQUEST_URGENT, on_row_sought, arrival);
}

static void on_listed(void *arg, enum store_result result, struct wire *records)
{
    struct arrival *first = arg;
    const char *prefix = first->record_key;
    for (struct store_record record;
         store_record_next(records, &record) && strncmp(record.key, prefix, strlen(prefix)) == 0;)
        seek_last_row(
            arrival_new(first->context, xstrdup(record.key), json_read(record.value, NULL)));
    arrival_free(first);
}

/* An arrival with no id marks where the node's records begin. */
void arrivals_recover(const struct queue_context *context, const char *node)
{
    struct arrival *first = arrival_new(context, xasprintf("%s\t", node), NULL);
    records_from(context->writer, SHELF, first->record_key, INT32_MAX, 0, on_listed, first);
}
