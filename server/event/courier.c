#include "server/event/courier.h"

#include <inttypes.h>
#include <string.h>

#include "proto/keyed_hash.h"
#include "server/net/services.h"
#include "server/queue/cluster.h"
#include "server/queue/queue.h"
#include "server/queue/records.h"

enum {
    FEWEST_RECORDS = 8,
    MOST_RECORDS = 500,
    BODY_BYTES = 1 << 20,
    RESPONSE_LIMIT = 64 << 10,
    FIRST_RETRY_MS = 1000,
    LAST_RETRY_MS = 60000,
    PATROL_MS = 5000,
    STORE_POLL_MS = 100,
};

struct courier {
    struct outbox *outbox;
    bool busy, woken; /* Woken: a record came while it was busy. */
    bool counted;     /* The backlog includes what earlier runs left. */
    bool patrol_due, orphans_turn;
    char *orphan;           /* A node that is gone and has records, or NULL. */
    struct buf after;       /* A form that was refused: those after it go first. */
    int64_t page, retry_ms; /* retry_ms is 0 unless the last request failed. */
    struct timer next, patrol;

    /* The request under way. */
    struct buf prefix, keys;
    bool own, more, is_form; /* A reload may close the outbox meanwhile. */
    int64_t entries, undropped;
    struct http_call *call;
};

static const char *own_node(void)
{
    return queue.config->queue.instance_id;
}

static const char *set_prefix(struct courier *courier, const char *node)
{
    buf_clear(&courier->prefix);
    buf_printf(&courier->prefix, "%s\t", node);
    return buf_text(&courier->prefix);
}

static bool next_under_prefix(struct courier *courier, struct wire *records,
                              struct store_record *record)
{
    struct span prefix = buf_peek(&courier->prefix);
    return store_record_next(records, record) &&
           span_equal(span_head(span_of(record->key), prefix.len), prefix);
}

static void rest(struct courier *courier, int64_t wait_ms)
{
    courier->busy = false;
    timer_start(&courier->next, wait_ms);
}

static void end_round(struct courier *courier)
{
    courier->busy = false;
    if (courier->more || courier->orphan != NULL || !courier->own || courier->patrol_due)
        rest(courier, 0);
    else if (courier->woken)
        courier_wake(courier);
}

/* Posting */

static void on_dropped(void *arg, enum store_result result, struct wire *reply)
{
    struct courier *courier = arg;
    if (--courier->undropped == 0)
        end_round(courier);
}

static void drop_taken(struct courier *courier)
{
    struct outbox *outbox = courier->outbox;
    if (courier->retry_ms != 0)
        log_event(LEVEL_INFO, "WEBHOOK_RECOVERED", FIELD_TEXT("endpoint", outbox->name));
    courier->retry_ms = 0;
    outbox->posted += courier->entries;
    if (courier->own)
        outbox->backlog -= courier->entries < outbox->backlog ? courier->entries : outbox->backlog;
    for (struct wire keys = { .rest = buf_peek(&courier->keys) }; wire_more(&keys);) {
        courier->undropped++;
        record_drop(courier->outbox->shelf, wire_text(&keys), 0, on_dropped, courier);
    }
}

static void on_response(void *arg, const struct http_response *response)
{
    struct courier *courier = arg;
    if (response->status / 100 == 2) {
        drop_taken(courier);
        return;
    }
    if (courier->is_form && response->status != 0) {
        buf_clear(&courier->after);
        buf_append_text(&courier->after,
                        wire_text(&(struct wire){ .rest = buf_peek(&courier->keys) }));
    }
    int64_t wait_ms = courier->retry_ms == 0 ? FIRST_RETRY_MS : courier->retry_ms * 2;
    courier->retry_ms = wait_ms < LAST_RETRY_MS ? wait_ms : LAST_RETRY_MS;
    courier->outbox->failed_requests++;
    log_event(LEVEL_WARN, "WEBHOOK_FAILED", FIELD_TEXT("endpoint", courier->outbox->name),
              FIELD_IF(response->status != 0, FIELD_INT("status", response->status)),
              FIELD_TEXT("cause", response->error), FIELD_INT("backlog", courier->outbox->backlog));
    rest(courier, courier->retry_ms);
}

static void sign(const char *secret, struct span body, struct buf *signature)
{
    int64_t now = wall_ms() / SECOND_MS;
    struct buf text = { 0 };
    buf_printf(&text, "%" PRId64 ".", now);
    buf_append(&text, body);
    buf_printf(signature, "t=%" PRId64 ",v1=", now);
    if (!keyed_hash("sha256", secret, buf_peek(&text), signature))
        must_allocate(NULL); /* No OpenSSL withholds SHA-256. */
    buf_free(&text);
}

static void post(struct courier *courier, struct span entries)
{
    const struct outbox_settings *settings = &courier->outbox->settings;
    bool is_form = courier->is_form = settings->secret == NULL;
    struct buf body = { 0 }, signature = { 0 };
    buf_printf(&body, is_form ? "%.*s" : "{\"events\":[%.*s]}", SPAN_ARG(entries));
    if (!is_form)
        sign(settings->secret, buf_peek(&body), &signature);
    const struct text_pair fields[] = { { "Godwit-Signature", buf_text(&signature) }, { 0 } };
    http_send(services_http(), &courier->call,
              &(struct http_request){ .url = settings->url,
                                      .user_agent = PACKAGE_NAME "/" PACKAGE_VERSION,
                                      .fields = is_form ? NULL : fields,
                                      .timeout_ms = settings->timeout_ms,
                                      .response_limit = RESPONSE_LIMIT,
                                      .local_name = true,
                                      .done = on_response,
                                      .arg = courier },
              "POST", is_form ? "application/x-www-form-urlencoded" : "application/json",
              buf_peek(&body));
    buf_free(&body);
    buf_free(&signature);
}

static void note_empty(struct courier *courier)
{
    struct outbox *outbox = courier->outbox;
    courier->more = buf_len(&courier->after) > 0;
    if (courier->more) {
        buf_clear(&courier->after);
    } else if (!courier->own) {
        free(courier->orphan);
        courier->orphan = NULL;
    } else if (!courier->woken && outbox->storing == 0) {
        outbox->backlog = outbox->open_count; /* Others may have expired. */
    }
    end_round(courier);
}

/* Returns how many records the request takes. */
static int64_t gather(struct courier *courier, struct wire *records, struct buf *entries)
{
    struct outbox *outbox = courier->outbox;
    int64_t taken = 0;
    for (struct store_record record; next_under_prefix(courier, records, &record); taken++) {
        struct outbox_stamp stamp = outbox_stamp_of(record.key);
        if (taken > 0 && (courier->entries + stamp.count > outbox->settings.batch_size ||
                          buf_len(entries) + record.value.len > BODY_BYTES)) {
            courier->more = true;
            break;
        }
        if (taken > 0)
            buf_append_byte(entries, ',');
        else if (courier->own)
            outbox->oldest_ms = stamp.time_ms;
        buf_append(entries, record.value);
        wire_put_text(&courier->keys, record.key);
        courier->entries += stamp.count;
    }
    return taken;
}

static void on_listed(void *arg, enum store_result result, struct wire *records)
{
    struct courier *courier = arg;
    if (courier->outbox->settings.url == NULL) {
        courier->busy = false;
        return;
    }
    struct buf entries = { 0 };
    buf_clear(&courier->keys);
    courier->entries = 0;
    courier->more = result == STORE_MORE || buf_len(&courier->after) > 0;
    int64_t taken = gather(courier, records, &entries);
    /* In a backlog, read not much more than one request takes. */
    int64_t page = courier->more ? 2 * taken + FEWEST_RECORDS : MOST_RECORDS;
    courier->page = page < MOST_RECORDS ? page : MOST_RECORDS;
    if (taken > 0)
        post(courier, buf_peek(&entries));
    else
        note_empty(courier);
    buf_free(&entries);
}

static bool inherits_from(const char *gone)
{
    const struct cluster_node *node;
    for (size_t i = 0; (node = cluster_node_at(i)) != NULL; i++)
        if (node->live && strcmp(node->instance_id, own_node()) < 0)
            return false;
    return strcmp(gone, own_node()) != 0 && !cluster_node_is_live(gone);
}

static void list_next(struct courier *courier)
{
    if (courier->orphan != NULL && !inherits_from(courier->orphan)) {
        free(courier->orphan);
        courier->orphan = NULL;
    }
    courier->orphans_turn = !courier->orphans_turn;
    courier->own = courier->orphan == NULL || !courier->orphans_turn;
    const char *prefix = set_prefix(courier, courier->own ? own_node() : courier->orphan);
    if (courier->own)
        courier->woken = false;
    if (!span_starts(buf_peek(&courier->after), prefix))
        buf_clear(&courier->after);
    records_after(courier->outbox->shelf,
                  buf_len(&courier->after) > 0 ? buf_text(&courier->after) : prefix, courier->page,
                  0, on_listed, courier);
}

/* Looking around */

/* Visits the first record of each node. */
static void on_node_seen(void *arg, enum store_result result, struct wire *records)
{
    struct courier *courier = arg;
    struct store_record record;
    if (!store_record_next(records, &record)) {
        list_next(courier);
        return;
    }
    struct span rest_of_key = span_of(record.key);
    char *node = span_dup(span_cut(&rest_of_key, '\t'));
    if (inherits_from(node)) {
        courier->orphan = node;
        list_next(courier);
        return;
    }
    char *beyond = xasprintf("%s%c", node, '\t' + 1);
    records_from(courier->outbox->shelf, beyond, 1, 0, on_node_seen, courier);
    free(beyond);
    free(node);
}

static void on_counted(void *arg, enum store_result result, struct wire *records)
{
    struct courier *courier = arg;
    const char *last = NULL;
    for (struct store_record record; next_under_prefix(courier, records, &record);) {
        struct outbox_stamp stamp = outbox_stamp_of(record.key);
        courier->outbox->backlog += stamp.this_run ? 0 : stamp.count;
        last = stamp.this_run ? NULL : record.key;
    }
    courier->counted = last == NULL || result != STORE_MORE;
    if (courier->counted)
        list_next(courier);
    else
        records_after(courier->outbox->shelf, last, MOST_RECORDS, 0, on_counted, courier);
}

static void begin_round(void *arg)
{
    struct courier *courier = arg;
    if (courier->outbox->settings.url == NULL)
        return;
    if (!queue.opened) {
        rest(courier, STORE_POLL_MS);
        return;
    }
    bool look_around = courier->patrol_due && courier->orphan == NULL;
    courier->patrol_due = false;
    courier->busy = true;
    if (!courier->counted)
        records_from(courier->outbox->shelf, set_prefix(courier, own_node()), MOST_RECORDS, 0,
                     on_counted, courier);
    else if (look_around)
        records_from(courier->outbox->shelf, "", 1, 0, on_node_seen, courier);
    else
        list_next(courier);
}

static void on_patrol(void *arg)
{
    struct courier *courier = arg;
    courier->patrol_due = true;
    timer_start(&courier->patrol, PATROL_MS);
    if (!courier->busy && !timer_running(&courier->next))
        timer_start(&courier->next, 0);
}

void courier_wake(struct courier *courier)
{
    const struct outbox *outbox = courier->outbox;
    courier->woken = true;
    if (courier->busy)
        return;
    if (courier->retry_ms == 0 && outbox->backlog >= outbox->settings.batch_size)
        timer_start(&courier->next, 0);
    else if (!timer_running(&courier->next))
        timer_start(&courier->next, outbox->settings.batch_ms);
}

void courier_hurry(struct courier *courier)
{
    if (!courier->busy)
        timer_start(&courier->next, 0);
}

struct courier *courier_new(struct outbox *outbox)
{
    struct courier *courier = xmalloc(sizeof *courier);
    *courier = (struct courier){ .outbox = outbox, .page = MOST_RECORDS };
    timer_init(&courier->next, begin_round, courier);
    timer_init(&courier->patrol, on_patrol, courier);
    timer_start(&courier->patrol, PATROL_MS);
    return courier;
}

void courier_free(struct courier **handle)
{
    struct courier *courier = *handle;
    *handle = NULL;
    lane_cancel(queue.reader, courier);
    lane_cancel(queue.writer, courier);
    http_cancel(&courier->call);
    timer_stop(&courier->next);
    timer_stop(&courier->patrol);
    buf_free(&courier->after);
    buf_free(&courier->prefix);
    buf_free(&courier->keys);
    free(courier->orphan);
    free(courier);
}
