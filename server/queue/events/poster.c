#include "server/queue/events/poster.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "proto/keyed_hash.h"
#include "server/net/services.h"
#include "server/queue/client/records.h"
#include "server/queue/cluster/cluster.h"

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

/* Tenants' endpoints are many, and may hang. Those of each standing share so many rounds at once,
 * so that the dead ones never take the place of one that works. */
enum standing { OF_OPERATOR, WORKING, UNTRIED, FAILING, STANDINGS };
static const int most_busy[STANDINGS] = { INT32_MAX, 192, 128, 64 };
static int busy_count[STANDINGS];

struct poster {
    const struct queue_context *context;
    struct outbox *outbox;
    bool busy, woken;       /* Woken: a record came while it was busy. */
    enum standing standing; /* While it is busy. */
    bool counted;           /* The backlog includes what earlier runs left. */
    bool patrol_due, orphans_turn;
    char *orphan;         /* A node that is gone and has records, or NULL. */
    struct buf look_from; /* Where the next search for such a node begins. */
    /* A record that was refused: those after it go first. */
    struct buf own_after, orphan_after;
    int64_t page, retry_ms; /* retry_ms is 0 unless the last request failed. */
    struct timer next, patrol;

    /* The request under way. */
    struct buf prefix, keys, batch;
    bool own, more;
    int64_t entries, undropped;
    struct http_call *call;

    /* While a refused batch is posted again in smaller parts. */
    json_t *sifted;
    size_t settled, part; /* How many entries are dealt with, and how many go next. */
};

static const char *own_node(const struct poster *poster)
{
    return poster->context->config->queue.instance_id;
}

static const char *set_prefix(struct poster *poster, const char *node)
{
    buf_clear(&poster->prefix);
    buf_printf(&poster->prefix, "%s%s\t", poster->outbox->key_prefix, node);
    return buf_text(&poster->prefix);
}

static bool is_of_tenant(const struct poster *poster)
{
    return poster->outbox->key_prefix[0] != '\0';
}

/* False if it must wait for its turn. */
static bool become_busy(struct poster *poster)
{
    poster->standing = !is_of_tenant(poster)        ? OF_OPERATOR
                       : poster->retry_ms != 0      ? FAILING
                       : poster->outbox->posted > 0 ? WORKING
                                                    : UNTRIED;
    poster->busy = busy_count[poster->standing] < most_busy[poster->standing];
    busy_count[poster->standing] += poster->busy;
    return poster->busy;
}

static void become_idle(struct poster *poster)
{
    busy_count[poster->standing] -= poster->busy;
    poster->busy = false;
}

static bool next_under_prefix(struct poster *poster, struct wire *records,
                              struct store_record *record)
{
    struct span prefix = buf_peek(&poster->prefix);
    return store_record_next(records, record) &&
           span_equal(span_head(span_of(record->key), prefix.len), prefix);
}

static struct buf *after(struct poster *poster)
{
    return poster->own ? &poster->own_after : &poster->orphan_after;
}

static void skip_node(struct poster *poster, struct span node)
{
    buf_clear(&poster->look_from);
    buf_printf(&poster->look_from, "%.*s%c", SPAN_ARG(node), '\t' + 1);
}

/* The search goes on after this dead node, as its remaining records may stay refused. */
static void leave_orphan(struct poster *poster)
{
    skip_node(poster, span_of(poster->orphan));
    buf_clear(&poster->orphan_after);
    free(poster->orphan);
    poster->orphan = NULL;
}

static void rest(struct poster *poster, int64_t wait_ms)
{
    become_idle(poster);
    timer_start(&poster->next, wait_ms);
}

static void end_round(struct poster *poster)
{
    become_idle(poster);
    if (poster->more || poster->orphan != NULL || !poster->own || poster->patrol_due)
        rest(poster, 0);
    else if (poster->woken)
        poster_wake(poster);
}

/* Posting */

static void on_dropped(void *arg, enum store_result result, struct wire *reply)
{
    struct poster *poster = arg;
    if (--poster->undropped == 0)
        end_round(poster);
}

static void note_taken(struct poster *poster, int64_t count)
{
    struct outbox *outbox = poster->outbox;
    if (poster->retry_ms != 0)
        log_event(LEVEL_INFO, "WEBHOOK_RECOVERED", FIELD_TEXT("endpoint", outbox->name));
    poster->retry_ms = 0;
    free(outbox->failure);
    outbox->failure = NULL;
    outbox->posted += count;
}

static void drop_batch(struct poster *poster)
{
    struct outbox *outbox = poster->outbox;
    buf_free(&poster->batch);
    if (poster->own)
        outbox->backlog -= poster->entries < outbox->backlog ? poster->entries : outbox->backlog;
    for (struct wire keys = { .rest = buf_peek(&poster->keys) }; wire_more(&keys);) {
        poster->undropped++;
        record_drop(poster->context->writer, poster->outbox->shelf, wire_text(&keys), 0, on_dropped,
                    poster);
    }
}

static enum log_level level_of_trouble(const struct poster *poster)
{
    return is_of_tenant(poster) ? LEVEL_INFO : LEVEL_WARN;
}

static void back_off(struct poster *poster, const struct http_response *response)
{
    int64_t wait_ms = poster->retry_ms == 0 ? FIRST_RETRY_MS : poster->retry_ms * 2;
    poster->retry_ms = wait_ms < LAST_RETRY_MS ? wait_ms : LAST_RETRY_MS;
    free(poster->outbox->failure);
    poster->outbox->failure = response->error != NULL
                                  ? xstrdup(response->error)
                                  : xasprintf("the status was %ld", response->status);
    log_event(level_of_trouble(poster), "WEBHOOK_FAILED",
              FIELD_TEXT("endpoint", poster->outbox->name),
              FIELD_IF(response->status != 0, FIELD_INT("status", response->status)),
              FIELD_TEXT("cause", response->error), FIELD_INT("backlog", poster->outbox->backlog));
    rest(poster, poster->retry_ms);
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

static void post(struct poster *poster, struct span entries,
                 void (*done)(void *arg, const struct http_response *response))
{
    const struct outbox_settings *settings = &poster->outbox->settings;
    bool is_form = settings->secret == NULL;
    struct buf body = { 0 }, signature = { 0 };
    buf_printf(&body, is_form ? "%.*s" : "{\"events\":[%.*s]}", SPAN_ARG(entries));
    if (!is_form)
        sign(settings->secret, buf_peek(&body), &signature);
    const struct text_pair fields[] = { { "Godwit-Signature", buf_text(&signature) }, { 0 } };
    http_send(settings->client != NULL ? settings->client : services_http(), &poster->call,
              &(struct http_request){ .url = settings->url,
                                      .user_agent = PACKAGE_NAME "/" PACKAGE_VERSION,
                                      .fields = is_form ? NULL : fields,
                                      .timeout_ms = settings->timeout_ms,
                                      .response_limit = RESPONSE_LIMIT,
                                      .local_name = settings->objection == NULL,
                                      .objection = settings->objection,
                                      .done = done,
                                      .arg = poster },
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

/* The entry is stored in the outbox of refused events before its batch is dropped. */
static void move_to_refused(struct poster *poster, const struct http_response *response)
{
    const json_t *entry = json_array_get(poster->sifted, poster->settled);
    log_event(level_of_trouble(poster), "WEBHOOK_REFUSED",
              FIELD_TEXT("endpoint", poster->outbox->name), FIELD_INT("status", response->status),
              FIELD_TEXT("eventId", json_get_text(entry, "eventId")));
    struct buf text = { 0 };
    json_write(entry, &text);
    outbox_add(poster->outbox->settings.refused, buf_peek(&text), true);
    outboxes_store();
    buf_free(&text);
}

static void on_part_answered(void *arg, const struct http_response *response)
{
    struct poster *poster = arg;
    poster->outbox->failed_requests += response->status / 100 != 2;
    if (response->status / 100 == 2) {
        note_taken(poster, (int64_t)poster->part);
        poster->settled += poster->part;
        poster->part *= 2;
    } else if (!blames_content(response)) {
        back_off(poster, response);
        return;
    } else if (poster->part > 1) {
        poster->part /= 2;
    } else {
        move_to_refused(poster, response);
        poster->settled++;
    }
    if (poster->settled < json_array_size(poster->sifted)) {
        rest(poster, 0);
        return;
    }
    json_decref(poster->sifted);
    poster->sifted = NULL;
    drop_batch(poster);
}

static void post_part(struct poster *poster)
{
    size_t left = json_array_size(poster->sifted) - poster->settled;
    poster->part = poster->part < left ? poster->part : left;
    struct buf entries = { 0 };
    for (size_t i = 0; i < poster->part; i++) {
        if (i > 0)
            buf_append_byte(&entries, ',');
        json_write(json_array_get(poster->sifted, poster->settled + i), &entries);
    }
    post(poster, buf_peek(&entries), on_part_answered);
    buf_free(&entries);
}

/* A damaged record must not hold up the rest either: what is not JSON counts as one text. */
static void begin_sifting(struct poster *poster)
{
    struct buf list = { 0 };
    buf_append_byte(&list, '[');
    buf_append(&list, buf_peek(&poster->batch));
    buf_append_byte(&list, ']');
    poster->sifted = json_loadb(buf_peek(&list).ptr, buf_len(&list), JSON_ALLOW_NUL, NULL);
    buf_free(&list);
    if (json_array_size(poster->sifted) == 0) {
        json_decref(poster->sifted);
        poster->sifted = json_pack("[o]", json_of_span(buf_peek(&poster->batch)));
    }
    poster->settled = 0;
    poster->part = json_array_size(poster->sifted);
}

static void on_response(void *arg, const struct http_response *response)
{
    struct poster *poster = arg;
    bool steps_over = poster->outbox->settings.refused == NULL;
    if (response->status / 100 == 2) {
        note_taken(poster, poster->entries);
        drop_batch(poster);
        return;
    }
    if (!steps_over && blames_content(response)) {
        begin_sifting(poster);
        on_part_answered(poster, response);
        return;
    }
    if (steps_over && response->status != 0) {
        buf_clear(after(poster));
        buf_append_text(after(poster),
                        wire_text(&(struct wire){ .rest = buf_peek(&poster->keys) }));
    }
    poster->outbox->failed_requests++;
    back_off(poster, response);
}

static void note_empty(struct poster *poster)
{
    struct outbox *outbox = poster->outbox;
    poster->more = buf_len(after(poster)) > 0;
    if (!poster->own)
        leave_orphan(poster);
    else if (poster->more)
        buf_clear(&poster->own_after);
    else if (!poster->woken && outbox->storing == 0)
        outbox->backlog = outbox->open_count; /* Others may have expired. */
    end_round(poster);
}

/* Returns how many records the request takes. */
static int64_t gather(struct poster *poster, struct wire *records, struct buf *entries)
{
    struct outbox *outbox = poster->outbox;
    int64_t taken = 0;
    for (struct store_record record; next_under_prefix(poster, records, &record); taken++) {
        struct outbox_stamp stamp = outbox_stamp_of(record.key);
        if (taken > 0 && (poster->entries + stamp.count > outbox->settings.batch_size ||
                          buf_len(entries) + record.value.len > BODY_BYTES)) {
            poster->more = true;
            break;
        }
        if (taken > 0)
            buf_append_byte(entries, ',');
        else if (poster->own)
            outbox->oldest_ms = stamp.time_ms;
        buf_append(entries, record.value);
        wire_put_text(&poster->keys, record.key);
        poster->entries += stamp.count;
    }
    return taken;
}

static void on_listed(void *arg, enum store_result result, struct wire *records)
{
    struct poster *poster = arg;
    if (poster->outbox->settings.url == NULL) {
        become_idle(poster);
        return;
    }
    buf_clear(&poster->batch);
    buf_clear(&poster->keys);
    poster->entries = 0;
    poster->more = result == STORE_MORE || buf_len(after(poster)) > 0;
    int64_t taken = gather(poster, records, &poster->batch);
    /* In a backlog, read not much more than one request takes. */
    poster->page = poster->more ? lesser(2 * taken + FEWEST_RECORDS, MOST_RECORDS) : MOST_RECORDS;
    if (taken > 0)
        post(poster, buf_peek(&poster->batch), on_response);
    else
        note_empty(poster);
}

static bool inherits_from(const struct poster *poster, const char *gone)
{
    const struct cluster_node *node;
    for (size_t i = 0; (node = cluster_node_at(i)) != NULL; i++)
        if (node->live && strcmp(node->instance_id, own_node(poster)) < 0)
            return false;
    return strcmp(gone, own_node(poster)) != 0 && !cluster_node_is_live(gone);
}

static void list_next(struct poster *poster)
{
    if (poster->orphan != NULL && !inherits_from(poster, poster->orphan))
        leave_orphan(poster);
    poster->orphans_turn = !poster->orphans_turn;
    poster->own = poster->orphan == NULL || !poster->orphans_turn;
    const char *prefix = set_prefix(poster, poster->own ? own_node(poster) : poster->orphan);
    if (poster->own)
        poster->woken = false;
    const char *last = buf_len(after(poster)) > 0 ? buf_text(after(poster)) : prefix;
    records_after(poster->context->reader, poster->outbox->shelf, last, poster->page, 0, on_listed,
                  poster);
}

/* Finding the records that earlier runs and dead nodes left */

static void on_node_seen(void *arg, enum store_result result, struct wire *records);

static void seek_next_node(struct poster *poster)
{
    char *key = xasprintf("%s%s", poster->outbox->key_prefix, buf_text(&poster->look_from));
    records_from(poster->context->reader, poster->outbox->shelf, key, 1, 0, on_node_seen, poster);
    free(key);
}

/* Visits the first record of each node. */
static void on_node_seen(void *arg, enum store_result result, struct wire *records)
{
    struct poster *poster = arg;
    struct store_record record;
    size_t prefix_len = strlen(poster->outbox->key_prefix);
    if (!store_record_next(records, &record) ||
        strncmp(record.key, poster->outbox->key_prefix, prefix_len) != 0) {
        buf_clear(&poster->look_from);
        list_next(poster);
        return;
    }
    struct span rest_of_key = span_of(record.key + prefix_len);
    char *node = span_dup(span_cut(&rest_of_key, '\t'));
    if (inherits_from(poster, node)) {
        poster->orphan = node;
        list_next(poster);
        return;
    }
    skip_node(poster, span_of(node));
    seek_next_node(poster);
    free(node);
}

static void on_counted(void *arg, enum store_result result, struct wire *records)
{
    struct poster *poster = arg;
    const char *last = NULL;
    for (struct store_record record; next_under_prefix(poster, records, &record);) {
        struct outbox_stamp stamp = outbox_stamp_of(record.key);
        poster->outbox->backlog += stamp.this_run ? 0 : stamp.count;
        last = stamp.this_run ? NULL : record.key;
    }
    poster->counted = last == NULL || result != STORE_MORE;
    if (poster->counted)
        list_next(poster);
    else
        records_after(poster->context->reader, poster->outbox->shelf, last, MOST_RECORDS, 0,
                      on_counted, poster);
}

static void begin_round(void *arg)
{
    struct poster *poster = arg;
    if (poster->outbox->settings.url == NULL)
        return;
    if (!poster->context->opened) {
        rest(poster, STORE_POLL_MS);
        return;
    }
    if (!become_busy(poster)) {
        rest(poster, poster->standing == FAILING ? FIRST_RETRY_MS : STORE_POLL_MS);
        return;
    }
    bool look_around = poster->patrol_due && poster->orphan == NULL;
    poster->patrol_due = false;
    if (poster->sifted != NULL)
        post_part(poster);
    else if (!poster->counted)
        records_from(poster->context->reader, poster->outbox->shelf,
                     set_prefix(poster, own_node(poster)), MOST_RECORDS, 0, on_counted, poster);
    else if (look_around)
        seek_next_node(poster);
    else
        list_next(poster);
}

void poster_patrol(struct poster *poster)
{
    poster->patrol_due = true;
    if (!poster->busy && !timer_running(&poster->next))
        timer_start(&poster->next, 0);
}

static void on_patrol(void *arg)
{
    struct poster *poster = arg;
    timer_start(&poster->patrol, PATROL_MS);
    poster_patrol(poster);
}

void poster_wake(struct poster *poster)
{
    const struct outbox *outbox = poster->outbox;
    poster->woken = true;
    if (poster->busy)
        return;
    if (poster->retry_ms == 0 && outbox->backlog >= outbox->settings.batch_size)
        timer_start(&poster->next, 0);
    else if (!timer_running(&poster->next))
        timer_start(&poster->next, outbox->settings.batch_ms);
}

void poster_hurry(struct poster *poster)
{
    if (!poster->busy)
        timer_start(&poster->next, 0);
}

struct poster *poster_new(const struct queue_context *context, struct outbox *outbox)
{
    struct poster *poster = xmalloc(sizeof *poster);
    *poster = (struct poster){ .context = context, .outbox = outbox, .page = MOST_RECORDS };
    timer_init(&poster->next, begin_round, poster);
    timer_init(&poster->patrol, on_patrol, poster);
    if (!is_of_tenant(poster))
        timer_start(&poster->patrol, PATROL_MS);
    return poster;
}

void poster_free(struct poster **handle)
{
    struct poster *poster = *handle;
    *handle = NULL;
    become_idle(poster);
    store_client_cancel(poster->context->reader, poster);
    store_client_cancel(poster->context->writer, poster);
    http_cancel(&poster->call);
    timer_stop(&poster->next);
    timer_stop(&poster->patrol);
    buf_free(&poster->look_from);
    buf_free(&poster->own_after);
    buf_free(&poster->orphan_after);
    buf_free(&poster->prefix);
    buf_free(&poster->keys);
    buf_free(&poster->batch);
    json_decref(poster->sifted);
    free(poster->orphan);
    free(poster);
}
