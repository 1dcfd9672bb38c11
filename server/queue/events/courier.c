#include "server/queue/events/courier.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "proto/keyed_hash.h"
#include "server/net/services.h"
#include "server/queue/client/records.h"
#include "server/queue/cluster/cluster.h"
#include "server/queue/queue.h"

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
    char *orphan;         /* A node that is gone and has records, or NULL. */
    struct buf look_from; /* Where the next search for one begins. */
    /* A record that was refused: those after it go first. */
    struct buf own_after, orphan_after;
    int64_t page, retry_ms; /* retry_ms is 0 unless the last request failed. */
    struct timer next, patrol;

    /* The request under way. */
    struct buf prefix, keys, batch;
    bool own, more;
    int64_t entries, undropped;
    struct http_call *call;

    /* While its batch is sifted. */
    json_t *sifted;
    size_t settled, part; /* How many entries are dealt with, and how many go next. */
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

static struct buf *after(struct courier *courier)
{
    return courier->own ? &courier->own_after : &courier->orphan_after;
}

static void skip_node(struct buf *key, struct span node)
{
    buf_clear(key);
    buf_printf(key, "%.*s%c", SPAN_ARG(node), '\t' + 1);
}

/* It may still have records that stay refused, so the other nodes come first. */
static void leave_orphan(struct courier *courier)
{
    skip_node(&courier->look_from, span_of(courier->orphan));
    buf_clear(&courier->orphan_after);
    free(courier->orphan);
    courier->orphan = NULL;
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

static void note_taken(struct courier *courier, int64_t count)
{
    struct outbox *outbox = courier->outbox;
    if (courier->retry_ms != 0)
        log_event(LEVEL_INFO, "WEBHOOK_RECOVERED", FIELD_TEXT("endpoint", outbox->name));
    courier->retry_ms = 0;
    outbox->posted += count;
}

static void drop_batch(struct courier *courier)
{
    struct outbox *outbox = courier->outbox;
    buf_free(&courier->batch);
    if (courier->own)
        outbox->backlog -= courier->entries < outbox->backlog ? courier->entries : outbox->backlog;
    for (struct wire keys = { .rest = buf_peek(&courier->keys) }; wire_more(&keys);) {
        courier->undropped++;
        record_drop(courier->outbox->shelf, wire_text(&keys), 0, on_dropped, courier);
    }
}

static void back_off(struct courier *courier, const struct http_response *response)
{
    int64_t wait_ms = courier->retry_ms == 0 ? FIRST_RETRY_MS : courier->retry_ms * 2;
    courier->retry_ms = wait_ms < LAST_RETRY_MS ? wait_ms : LAST_RETRY_MS;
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

static void post(struct courier *courier, struct span entries,
                 void (*done)(void *arg, const struct http_response *response))
{
    const struct outbox_settings *settings = &courier->outbox->settings;
    bool is_form = settings->secret == NULL;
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
                                      .done = done,
                                      .arg = courier },
              "POST", is_form ? "application/x-www-form-urlencoded" : "application/json",
              buf_peek(&body));
    buf_free(&body);
    buf_free(&signature);
}

/* Any other status may as well be the endpoint's own trouble, which must not upset the order. */
static bool blames_content(const struct http_response *response)
{
    return response->status == 400 || response->status == 409 || response->status == 413 ||
           response->status == 422;
}

/* It is stored before the batch is dropped. */
static void set_aside(struct courier *courier, const struct http_response *response)
{
    const json_t *entry = json_array_get(courier->sifted, courier->settled);
    log_event(LEVEL_WARN, "WEBHOOK_REFUSED", FIELD_TEXT("endpoint", courier->outbox->name),
              FIELD_INT("status", response->status),
              FIELD_TEXT("eventId", json_get_text(entry, "eventId")));
    struct buf text = { 0 };
    json_write(entry, &text);
    outbox_add(courier->outbox->settings.refused, buf_peek(&text), true);
    outboxes_store();
    buf_free(&text);
}

static void on_part_answered(void *arg, const struct http_response *response)
{
    struct courier *courier = arg;
    courier->outbox->failed_requests += response->status / 100 != 2;
    if (response->status / 100 == 2) {
        note_taken(courier, (int64_t)courier->part);
        courier->settled += courier->part;
        courier->part *= 2;
    } else if (!blames_content(response)) {
        back_off(courier, response);
        return;
    } else if (courier->part > 1) {
        courier->part /= 2;
    } else {
        set_aside(courier, response);
        courier->settled++;
    }
    if (courier->settled < json_array_size(courier->sifted)) {
        rest(courier, 0);
        return;
    }
    json_decref(courier->sifted);
    courier->sifted = NULL;
    drop_batch(courier);
}

static void post_part(struct courier *courier)
{
    size_t left = json_array_size(courier->sifted) - courier->settled;
    courier->part = courier->part < left ? courier->part : left;
    struct buf entries = { 0 };
    for (size_t i = 0; i < courier->part; i++) {
        if (i > 0)
            buf_append_byte(&entries, ',');
        json_write(json_array_get(courier->sifted, courier->settled + i), &entries);
    }
    post(courier, buf_peek(&entries), on_part_answered);
    buf_free(&entries);
}

/* A damaged record must not hold up the rest either: what is not JSON counts as one text. */
static void begin_sifting(struct courier *courier)
{
    struct buf list = { 0 };
    buf_append_byte(&list, '[');
    buf_append(&list, buf_peek(&courier->batch));
    buf_append_byte(&list, ']');
    courier->sifted = json_loadb(buf_peek(&list).ptr, buf_len(&list), JSON_ALLOW_NUL, NULL);
    buf_free(&list);
    if (json_array_size(courier->sifted) == 0) {
        json_decref(courier->sifted);
        courier->sifted = json_pack("[o]", json_of_span(buf_peek(&courier->batch)));
    }
    courier->settled = 0;
    courier->part = json_array_size(courier->sifted);
}

static void on_response(void *arg, const struct http_response *response)
{
    struct courier *courier = arg;
    bool steps_over = courier->outbox->settings.refused == NULL;
    if (response->status / 100 == 2) {
        note_taken(courier, courier->entries);
        drop_batch(courier);
        return;
    }
    if (!steps_over && blames_content(response)) {
        begin_sifting(courier);
        on_part_answered(courier, response);
        return;
    }
    if (steps_over && response->status != 0) {
        buf_clear(after(courier));
        buf_append_text(after(courier),
                        wire_text(&(struct wire){ .rest = buf_peek(&courier->keys) }));
    }
    courier->outbox->failed_requests++;
    back_off(courier, response);
}

static void note_empty(struct courier *courier)
{
    struct outbox *outbox = courier->outbox;
    courier->more = buf_len(after(courier)) > 0;
    if (!courier->own)
        leave_orphan(courier);
    else if (courier->more)
        buf_clear(&courier->own_after);
    else if (!courier->woken && outbox->storing == 0)
        outbox->backlog = outbox->open_count; /* Others may have expired. */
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
    buf_clear(&courier->batch);
    buf_clear(&courier->keys);
    courier->entries = 0;
    courier->more = result == STORE_MORE || buf_len(after(courier)) > 0;
    int64_t taken = gather(courier, records, &courier->batch);
    /* In a backlog, read not much more than one request takes. */
    int64_t page = courier->more ? 2 * taken + FEWEST_RECORDS : MOST_RECORDS;
    courier->page = page < MOST_RECORDS ? page : MOST_RECORDS;
    if (taken > 0)
        post(courier, buf_peek(&courier->batch), on_response);
    else
        note_empty(courier);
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
    if (courier->orphan != NULL && !inherits_from(courier->orphan))
        leave_orphan(courier);
    courier->orphans_turn = !courier->orphans_turn;
    courier->own = courier->orphan == NULL || !courier->orphans_turn;
    const char *prefix = set_prefix(courier, courier->own ? own_node() : courier->orphan);
    if (courier->own)
        courier->woken = false;
    const char *last = buf_len(after(courier)) > 0 ? buf_text(after(courier)) : prefix;
    records_after(courier->outbox->shelf, last, courier->page, 0, on_listed, courier);
}

/* Looking around */

/* Visits the first record of each node. */
static void on_node_seen(void *arg, enum store_result result, struct wire *records)
{
    struct courier *courier = arg;
    struct store_record record;
    if (!store_record_next(records, &record)) {
        buf_clear(&courier->look_from);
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
    skip_node(&courier->look_from, span_of(node));
    records_from(courier->outbox->shelf, buf_text(&courier->look_from), 1, 0, on_node_seen,
                 courier);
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
    if (courier->sifted != NULL)
        post_part(courier);
    else if (!courier->counted)
        records_from(courier->outbox->shelf, set_prefix(courier, own_node()), MOST_RECORDS, 0,
                     on_counted, courier);
    else if (look_around)
        records_from(courier->outbox->shelf, buf_text(&courier->look_from), 1, 0, on_node_seen,
                     courier);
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
    store_client_cancel(queue.reader, courier);
    store_client_cancel(queue.writer, courier);
    http_cancel(&courier->call);
    timer_stop(&courier->next);
    timer_stop(&courier->patrol);
    buf_free(&courier->look_from);
    buf_free(&courier->own_after);
    buf_free(&courier->orphan_after);
    buf_free(&courier->prefix);
    buf_free(&courier->keys);
    buf_free(&courier->batch);
    json_decref(courier->sifted);
    free(courier->orphan);
    free(courier);
}
