#include "server/queue/events/metrics.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/index.h"
#include "server/queue/client/records.h"

/* Prometheus wants a counter's name to end in _total. ZoneMTA's do not, so they are untyped. */
#define OLD_COUNTER "untyped"
#define STOPS_SHELF "stops"

enum status { DELIVERED, DEFERRED, REJECTED, DROPPED, STATUSES };

/* Counts by one label. The last entry takes the values for which there is no room. */
struct tallies {
    struct index index;
    size_t used;
    struct labelled {
        struct index_entry entry;
        char *label;
        int64_t counts[STATUSES];
    } entries[LABEL_VALUES + 1];
};

static struct metrics metrics = {
    .commit = { { .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 15 } },
    .queue_to_delivery = { { .01, .05, .25, 1, 5, 15, 60, 300, 900, 3600, 14400, 86400, 259200 } },
    .attempt = { { .005, .025, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 600 } },
    .retirement = { { .01, .1, 1, 5, 15, 60, 300, 900 } },
};

static struct {
    int64_t smtp_drops;
    struct tallies by_event, outcomes, attempts; /* The last two are by zone. */
    int64_t collected[2][2]; /* By whether it was being written, and whether a message went. */
} counts;

/* Nobody can ask a process that is stopping, so the store keeps its drain time for the next one. */
static struct {
    int64_t last_took_ms; /* -1 if it is not known. */
    int64_t began_ms;
    bool ended;
} stop = { .last_took_ms = -1 };

static int64_t *counts_for(struct tallies *tallies, struct span label)
{
    struct labelled *found = index_find(&tallies->index, label);
    if (found == NULL && tallies->used > LABEL_VALUES)
        found = &tallies->entries[LABEL_VALUES];
    if (found == NULL) {
        found = &tallies->entries[tallies->used++];
        found->label = span_dup(tallies->used > LABEL_VALUES ? SPAN("(other)") : label);
        if (tallies->used <= LABEL_VALUES)
            index_add(&tallies->index, &found->entry, (struct span){ found->label, label.len },
                      found);
    }
    return found->counts;
}

static enum status status_of(const char *name)
{
    static const char *const names[] = { "ACCEPTED", "DEFERRED", "REJECTED", "DROP" };
    size_t status = 0;
    while (status < STATUSES && strcmp(names[status], name) != 0)
        status++;
    return (enum status)status;
}

/* The store's own refusals are errors, and are failed pushes. */
static bool ends_at_intake(const struct event *event)
{
    return event->level != LEVEL_ERROR &&
           (strcmp(event->name, "DISCARDED") == 0 || strcmp(event->name, "NOQUEUE") == 0 ||
            strcmp(event->name, "DROP") == 0);
}

static bool came_by_smtp(const struct event *event)
{
    struct span interface = event_text(event, "interface");
    return !span_is(interface, "api") && !span_is(interface, "bounce") &&
           !span_is(interface, "tlsrpt");
}

static bool is_dropped_by_hook(const struct event *event)
{
    return event->changes_row && status_of(event->name) == DROPPED &&
           event_text(event, "suppressedAddress").len == 0 &&
           event_text(event, "suppressedDomain").len == 0;
}

void metrics_count_outcome(const char *zone, enum verdict verdict, const struct outcome *outcome,
                           int64_t age_ms)
{
    static const enum status statuses[] = { [VERDICT_DELIVERED] = DELIVERED,
                                            [VERDICT_DEFERRED] = DEFERRED,
                                            [VERDICT_REJECTED] = REJECTED };
    const struct attempt_facts *facts = &outcome->facts;
    metrics.reuses += facts->reused;
    if (facts->attempted) {
        counts_for(&counts.attempts, span_of(zone))[statuses[verdict]]++;
        histogram_observe(&metrics.attempt,
                          (double)(facts->setup_ms + facts->transfer_ms) / SECOND_MS);
    }
    if (outcome->verdict == VERDICT_DELIVERED)
        histogram_observe(&metrics.queue_to_delivery, (double)age_ms / SECOND_MS);
}

void metrics_consume(const struct event *event)
{
    enum status status = status_of(event->name);
    counts_for(&counts.by_event, span_of(event->name))[0]++;
    if (is_dropped_by_hook(event))
        counts_for(&counts.attempts, event_text(event, "zone"))[DROPPED]++;
    if (event->changes_row && status != STATUSES)
        counts_for(&counts.outcomes, event_text(event, "zone"))[status]++;
    else if (ends_at_intake(event) && came_by_smtp(event))
        counts.smtp_drops++;
    else if (strcmp(event->name, "COLLECTED") == 0)
        counts.collected[span_is(event_text(event, "state"), "writing")]
                        [span_is(event_text(event, "removed"), "message")]++;
}

static void expose_by_zone(struct exposition *out, const struct tallies *tallies,
                           const char *dropped)
{
    const char *const statuses[] = { "delivered", "deferred", "rejected", dropped };
    for (size_t i = 0; i < tallies->used; i++) {
        const struct labelled *zone = &tallies->entries[i];
        for (size_t status = 0; status < STATUSES; status++)
            expose_sample(out, LABELS("status", statuses[status], "zone", zone->label),
                          (double)zone->counts[status]);
    }
}

static void expose_deliveries(struct exposition *out)
{
    expose_family(out, "zonemta_delivery_status", OLD_COUNTER, "Attempts, for each recipient.");
    expose_by_zone(out, &counts.attempts, "unknown");
    expose_family(out, "godwit_outcomes_total", "counter", "Outcomes, with or without an attempt.");
    expose_by_zone(out, &counts.outcomes, "dropped");
    expose_one(out, "zonemta_bounce_generation", OLD_COUNTER, "Rejections that may be bounced.",
               (double)metrics.bounces);
    expose_one(out, "zonemta_connection_reuses", OLD_COUNTER, "Attempts on a kept connection.",
               (double)metrics.reuses);
    expose_one(out, "zonemta_connection_pool_size", "gauge", "Idle connections.",
               (double)metrics.idle_connections);
    expose_histogram(out, "godwit_attempt_duration_seconds",
                     "From a sender's start to its outcome.", &metrics.attempt);
    expose_histogram(out, "godwit_queue_to_delivery_seconds", "From queueing to delivery.",
                     &metrics.queue_to_delivery);
}

static void expose_pushes(struct exposition *out, struct pushes pushes)
{
    expose_sample(out, LABELS("result", "success"), (double)pushes.stored);
    expose_sample(out, LABELS("result", "fail"), (double)pushes.failed);
}

static void expose_intake(struct exposition *out)
{
    expose_family(out, "zonemta_message_push", OLD_COUNTER, "Whole messages that came by SMTP.");
    expose_pushes(out, metrics.smtp_pushes);
    expose_family(out, "godwit_messages_total", "counter", "Messages given to the store.");
    expose_pushes(out, metrics.pushes);
    expose_one(out, "zonemta_message_drop", OLD_COUNTER, "SMTP messages refused or dropped.",
               (double)counts.smtp_drops);
    expose_histogram(out, "godwit_commit_duration_seconds",
                     "From a message's end until it is durable.", &metrics.commit);
}

static void expose_drains(struct exposition *out)
{
    expose_histogram(out, "godwit_reload_drain_seconds",
                     "For how long each child that a reload replaced went on.",
                     &metrics.retirement);
    if (stop.last_took_ms >= 0)
        expose_one(out, "godwit_last_stop_drain_seconds", "gauge",
                   "How long the last orderly stop or upgrade waited for work in flight.",
                   (double)stop.last_took_ms / SECOND_MS);
}

static void expose_logins(struct exposition *out)
{
    expose_family(out, "godwit_login_failures_total", "counter",
                  "Failed logins: of SMTP clients, with API tokens, and godwit's own to relays.");
    for (enum login_kind kind = 0; kind < LOGIN_KINDS; kind++)
        expose_sample(out, LABELS("kind", login_kind_name(kind)),
                      (double)metrics.failed_logins[kind]);
}

void metrics_expose(struct exposition *out)
{
    expose_logins(out);
    expose_intake(out);
    expose_deliveries(out);
    expose_drains(out);
    expose_family(out, "godwit_collected_total", "counter", "Interrupted uploads and deletes.");
    for (size_t writing = 0; writing < 2; writing++)
        for (size_t message = 0; message < 2; message++)
            expose_sample(out,
                          LABELS("state", writing ? "writing" : "deleting", "removed",
                                 message ? "message" : "marker"),
                          (double)counts.collected[writing][message]);
    expose_family(out, "godwit_events_total", "counter", "Events, by name.");
    for (size_t i = 0; i < counts.by_event.used; i++)
        expose_sample(out, LABELS("event", counts.by_event.entries[i].label),
                      (double)counts.by_event.entries[i].counts[0]);
    expose_one(out, "process_start_time_seconds", "gauge", "When it started.",
               (double)metrics.started_ms / SECOND_MS);
    expose_process(out);
}

struct metrics *metrics_start(void)
{
    metrics.started_ms = wall_ms();
    return &metrics;
}

void metrics_note_retirement(int64_t took_ms)
{
    histogram_observe(&metrics.retirement, (double)took_ms / SECOND_MS);
}

static void on_last_stop_loaded(void *arg, enum store_result result, struct wire *records)
{
    const struct queue_context *context = arg;
    struct store_record record;
    uint64_t number;
    if (store_record_next(records, &record) &&
        strcmp(record.key, context->config->queue.instance_id) == 0 &&
        span_to_u64(record.value, &number))
        stop.last_took_ms = (int64_t)number;
}

void metrics_load_last_stop(const struct queue_context *context)
{
    records_from(context->reader, STOPS_SHELF, context->config->queue.instance_id, 1,
                 REQUEST_OPTIONAL, on_last_stop_loaded, (void *)context);
}

void metrics_begin_stop(void)
{
    if (stop.began_ms == 0)
        stop.began_ms = elapsed_ms();
}

void metrics_end_stop(const struct queue_context *context)
{
    if (stop.ended)
        return;
    stop.ended = true;
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, elapsed_ms() - stop.began_ms);
    struct store_record record = { context->config->queue.instance_id,
                                   context_now_ms(context) + 365 * DAY_MS, span_of(text) };
    record_put(context->writer, STOPS_SHELF, &record, REQUEST_OPTIONAL, NULL, NULL);
}
