#include "server/queue/dispatch/outage.h"

#include <string.h>

#include "server/queue/dispatch/schedule.h"
#include "server/queue/dispatch/traffic.h"
#include "server/queue/mail/outcome.h"
#include "shutdown/child.h"

/* Longer than any wait between retries. */
#define FORGET_AFTER_MS (12 * HOUR_MS)
/* A site with little mail is probed ever more rarely, and past this is left to its retries. */
#define LAST_PROBE_GAP_MS (5 * MINUTE_MS)

enum {
    OUTAGES_LIMIT = 5000,
    ROW_BYTES_LIMIT = 4 << 20, /* For all sites together. */
    BACKLOG_ROWS = 20,         /* A site with this many is probed as often as it may be. */
    ROWS_AT_ONCE = 100,
    PROBE_SLACK_MS = 20, /* So that mail that is due goes first. */
};

struct outage {
    const struct queue_context *context;
    struct index_entry entry;
    int64_t since_ms, failed_ms;
    int64_t over_ms; /* By the store's clock; 0 while it lasts. */
    int64_t probe_gap_ms;
    struct failure reply;
    char *category, *provider;
    struct buf rows; /* The names of those that were deferred, oldest first. */
    size_t row_count;
    struct timer timer;
    size_t requests; /* For the store, or for a message. */
    char site[];
};

static struct index outages;
static size_t outage_count, row_bytes;

static void announce(const char *event, const struct outage *outage, const char *cause)
{
    struct span name = span_of(outage->site);
    span_cut(&name, ' ');
    char *source = span_dup(span_cut(&name, ' '));
    log_event(LEVEL_INFO, event, FIELD_TEXT("site", name.ptr),
              FIELD_TEXT("ip", null_if_empty(source)), FIELD_TEXT("cause", cause));
    free(source);
}

/* Appends the oldest rows to `out`, unless that is NULL. */
static void take_rows(struct outage *outage, size_t count, struct buf *out)
{
    struct wire rows = { .rest = buf_peek(&outage->rows) };
    for (struct store_row row; count > 0 && store_row_next(&rows, &row); count--) {
        outage->row_count--;
        if (out != NULL)
            store_row_put(out, &row);
    }
    size_t taken = buf_len(&outage->rows) - rows.rest.len;
    buf_consume(&outage->rows, taken);
    row_bytes -= taken;
}

static void remember_row(struct outage *outage, const struct store_row *row)
{
    if (row_bytes >= ROW_BYTES_LIMIT)
        take_rows(outage, 1, NULL);
    size_t before = buf_len(&outage->rows);
    store_row_put(&outage->rows,
                  &(struct store_row){ .key = row->key, .id = row->id, .seq = row->seq });
    row_bytes += buf_len(&outage->rows) - before;
    outage->row_count++;
}

static void outage_free(struct outage *outage)
{
    index_remove(&outages, &outage->entry);
    outage_count--;
    row_bytes -= buf_len(&outage->rows);
    buf_free(&outage->rows);
    free(outage->category);
    free(outage->provider);
    free(outage);
}

/* A row may since have been held, or have been deferred for another reason. */
static bool still_waits(const struct outage *outage, const struct store_row *row)
{
    return row->due_ms > context_now_ms(outage->context) && row->due_ms < STORE_HOLD_MS &&
           (outage->over_ms == 0 || row->last_deferred_ms <= outage->over_ms);
}

/* A row gets its last attempt back, or a site that comes and goes would soon use them all up. */
static void on_claimed_to_hasten(void *arg, enum store_result result, struct wire *rows)
{
    struct outage *outage = arg;
    for (struct store_row row; store_row_next(rows, &row);) {
        struct delivery *delivery = delivery_new(outage->context, &row);
        if (!still_waits(outage, &row)) {
            schedule_release(delivery);
            continue;
        }
        delivery->row.defer_count -= row.defer_count > 0;
        schedule_make_due(delivery, "Its site was down, and takes connections again");
    }
    outage->requests--;
    timer_start(&outage->timer, 0);
}

static void on_claimed_to_probe(void *arg, enum store_result result, struct wire *rows)
{
    struct outage *outage = arg;
    struct store_row row;
    outage->requests--;
    if (!store_row_next(rows, &row)) {
        timer_start(&outage->timer, 0);
        return;
    }
    struct delivery *delivery = delivery_new(outage->context, &row);
    if (!still_waits(outage, &row)) {
        schedule_release(delivery);
        timer_start(&outage->timer, 0);
        return;
    }
    remember_row(outage, &row);
    delivery->is_probe = true;
    schedule_add_early(delivery);
    /* Should the row not get as far as a connection, nothing else would set the timer. */
    timer_start(&outage->timer, outage->over_ms != 0 ? 0 : LAST_PROBE_GAP_MS);
}

/* The request is patient, so that it follows the deferrals that are on their way to the store. */
static void claim(struct outage *outage, size_t count, request_done_fn *done)
{
    struct buf rows = { 0 };
    take_rows(outage, count, &rows);
    outage->requests++;
    struct store_op op = { .kind = STORE_CLAIM_NAMED, .row_list = buf_peek(&rows) };
    store_client_submit(outage->context->writer, &op, REQUEST_PATIENT, done, outage);
    buf_free(&rows);
}

static void on_timer(void *arg)
{
    struct outage *outage = arg;
    int64_t quiet_ms = elapsed_ms() - outage->failed_ms;
    bool has_rows = outage->row_count > 0 && !child_closing();
    if (outage->requests > 0)
        timer_start(&outage->timer, PROBE_SLACK_MS);
    else if (has_rows && outage->over_ms != 0)
        claim(outage, ROWS_AT_ONCE, on_claimed_to_hasten);
    else if (outage->over_ms != 0 || quiet_ms >= FORGET_AFTER_MS)
        outage_free(outage);
    else if (has_rows && outage->probe_gap_ms <= LAST_PROBE_GAP_MS)
        claim(outage, 1, on_claimed_to_probe);
    else
        timer_start(&outage->timer, FORGET_AFTER_MS - quiet_ms);
}

static struct outage *outage_new(const struct queue_context *context, const char *site)
{
    size_t size = strlen(site) + 1;
    struct outage *outage = xcalloc(1, sizeof *outage + size);
    memcpy(outage->site, site, size);
    outage->context = context;
    outage->over_ms = 1;
    timer_init(&outage->timer, on_timer, outage);
    timer_start(&outage->timer, FORGET_AFTER_MS);
    index_add(&outages, &outage->entry, span_of(outage->site), outage);
    outage_count++;
    return outage;
}

void outage_note_failure(const struct delivery *delivery, const struct outcome *outcome)
{
    const char *site = sched_site_of(&delivery->mail);
    struct outage *outage = index_find(&outages, span_of(site));
    if (outage == NULL && outage_count >= OUTAGES_LIMIT)
        return;
    if (outage == NULL)
        outage = outage_new(delivery->context, site);
    if (outage->over_ms != 0) {
        outage->over_ms = 0;
        outage->since_ms = elapsed_ms();
        announce("SITE_DOWN", outage, outcome->reply.cause);
    }
    outage->failed_ms = elapsed_ms();
    outage->reply =
        failure_local(FAILED_HOST, 451, outcome->reply.status,
                      "%s (on a recent attempt; not tried again yet)", outcome->reply.cause);
    free(outage->category);
    free(outage->provider);
    outage->category = xstrdup(outcome->category);
    outage->provider = xstrdup(sched_provider_of(&delivery->mail));
    if (!delivery->is_probe)
        remember_row(outage, &delivery->row);
}

void outage_probe_after(const char *site, int64_t wait_ms)
{
    struct outage *outage = index_find(&outages, span_of(site));
    if (outage == NULL || outage->over_ms != 0)
        return;
    int64_t age_ms = elapsed_ms() - outage->since_ms;
    outage->probe_gap_ms = outage->row_count < BACKLOG_ROWS && age_ms > wait_ms ? age_ms : wait_ms;
    outage->probe_gap_ms = greater(outage->probe_gap_ms, SECOND_MS);
    timer_start(&outage->timer, outage->probe_gap_ms + PROBE_SLACK_MS);
}

static void defer(struct delivery *delivery, struct failure reply, const char *category,
                  const char *provider)
{
    struct outcome outcome = { .verdict = VERDICT_DEFERRED, .reply = reply, .category = category };
    if (delivery->message->stored.envelope.len == 0) {
        outcome_without_message(delivery);
        return;
    }
    traffic_note_outcome(delivery, provider, &outcome);
    outcome_apply(delivery, &outcome);
}

static void on_loaded(void *arg)
{
    struct delivery *delivery = arg;
    struct outage *outage = delivery->outage;
    if (outage == NULL) {
        defer(
            delivery,
            failure_local(FAILED_HOST, 451, STATUS(4, 4, 1),
                          "Network error: no connection on a recent attempt; not tried again yet"),
            "network", delivery->row.domain);
        return;
    }
    outage->requests--;
    if (outage->over_ms != 0) {
        schedule_release(delivery);
        return;
    }
    remember_row(outage, &delivery->row);
    defer(delivery, outage->reply, outage->category, outage->provider);
}

void outage_defer(const char *site, struct delivery *delivery)
{
    if (delivery->is_probe) {
        schedule_release(delivery);
        return;
    }
    delivery->outage = index_find(&outages, span_of(site));
    if (delivery->outage != NULL)
        delivery->outage->requests++;
    delivery_load(delivery, on_loaded);
}

void outage_note_connection(const char *site)
{
    struct outage *outage = index_find(&outages, span_of(site));
    if (outage == NULL || outage->over_ms != 0)
        return;
    outage->over_ms = context_now_ms(outage->context);
    announce("SITE_UP", outage, NULL);
    timer_start(&outage->timer, 0);
}
