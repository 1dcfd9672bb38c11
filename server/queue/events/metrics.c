#include "server/queue/events/metrics.h"

#include <string.h>

#include "server/ipc/methods.h"
#include "server/queue/admin/census.h"
#include "server/queue/dispatch/sources.h"
#include "server/queue/events/history.h"
#include "server/queue/events/last_stop.h"
#include "server/queue/events/outbox.h"
#include "server/queue/mail/delivery.h"
#include "server/queue/queue.h"

/* Prometheus wants a counter's name to end in _total. ZoneMTA's do not, so they are untyped. */
#define OLD_COUNTER "untyped"

enum { LABEL_VALUES = 200 };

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

struct metrics metrics = {
    .commit = { { .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 15 } },
    .queue_to_delivery = { { .01, .05, .25, 1, 5, 15, 60, 300, 900, 3600, 14400, 86400, 259200 } },
    .attempt = { { .005, .025, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 600 } },
    .retirement = { { .01, .1, 1, 5, 15, 60, 300, 900 } },
};

static struct {
    int64_t started_ms, smtp_drops;
    struct tallies by_event, outcomes, attempts; /* The last two are by zone. */
    int64_t collected[2][2]; /* By whether it was being written, and whether a message went. */
} counts;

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
    return !span_is(interface, "api") && !span_is(interface, "bounce");
}

static bool is_dropped_by_hook(const struct event *event)
{
    return event->changes_row && status_of(event->name) == DROPPED &&
           event_text(event, "suppressedAddress").len == 0 &&
           event_text(event, "suppressedDomain").len == 0;
}

void metrics_count_attempt(const char *zone, enum verdict verdict)
{
    static const enum status statuses[] = { [VERDICT_DELIVERED] = DELIVERED,
                                            [VERDICT_DEFERRED] = DEFERRED,
                                            [VERDICT_REJECTED] = REJECTED };
    counts_for(&counts.attempts, span_of(zone))[statuses[verdict]]++;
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

static void count_listing(void *count, const struct listing_view *listing)
{
    ++*(int64_t *)count;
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
    int64_t listings = 0;
    sources_each_listing(count_listing, &listings);
    expose_one(out, "zonemta_blacklisted", "gauge", "Source addresses kept off a domain.",
               (double)listings);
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

static double age_of(int64_t time_ms)
{
    int64_t age_ms = queue_now_ms() - time_ms;
    return time_ms != 0 && age_ms > 0 ? (double)age_ms / SECOND_MS : 0;
}

static void expose_backlog(struct exposition *out)
{
    if (census_taken_ms() == 0)
        return;
    const struct census_entry *zone;
    struct backlog all = { 0 };
    expose_family(out, "godwit_queue_deliveries", "gauge",
                  "Deliveries in the store, of all nodes.");
    for (size_t i = 0; (zone = census_zone_at(i)) != NULL; i++) {
        backlog_add(&all, &zone->backlog);
        if (i >= LABEL_VALUES)
            continue;
        expose_sample(out, LABELS("zone", zone->name, "state", "queued"),
                      (double)zone->backlog.queued);
        expose_sample(out, LABELS("zone", zone->name, "state", "deferred"),
                      (double)zone->backlog.deferred);
        expose_sample(out, LABELS("zone", zone->name, "state", "held"), (double)zone->backlog.held);
    }
    expose_family(out, "godwit_oldest_due_seconds", "gauge",
                  "For how long the first delivery in line has been due.");
    for (size_t i = 0; i < LABEL_VALUES && (zone = census_zone_at(i)) != NULL; i++)
        expose_sample(out, LABELS("zone", zone->name), age_of(zone->backlog.oldest_due_ms));
    expose_family(out, "zonemta_queue_size", "gauge", "Deliveries in the store, of all nodes.");
    expose_sample(out, LABELS("type", "queued"), (double)all.queued);
    expose_sample(out, LABELS("type", "deferred"), (double)(all.deferred + all.held));
    expose_one(out, "godwit_queue_counted_timestamp_seconds", "gauge",
               "When the deliveries were counted.", (double)census_taken_ms() / SECOND_MS);
}

static bool is_up(const struct store_client *lane)
{
    return store_client_has_worker(lane) && !store_client_failing(lane) && !store_client_down(lane);
}

static void expose_store(struct exposition *out)
{
    expose_family(out, "godwit_store_up", "gauge", "Whether the worker's last batch succeeded.");
    expose_sample(out, LABELS("worker", "writer"), is_up(queue.writer));
    expose_sample(out, LABELS("worker", "reader"), is_up(queue.reader));
    expose_one(out, "godwit_unrecorded_outcomes", "gauge", "Outcomes that wait for the store.",
               (double)deliveries_unrecorded());
    expose_family(out, "godwit_collected_total", "counter", "Interrupted uploads and deletes.");
    for (size_t writing = 0; writing < 2; writing++)
        for (size_t message = 0; message < 2; message++)
            expose_sample(out,
                          LABELS("state", writing ? "writing" : "deleting", "removed",
                                 message ? "message" : "marker"),
                          (double)counts.collected[writing][message]);
    expose_one(out, "godwit_history_lost_records_total", "counter",
               "Pieces of the history that the store did not take.", (double)history_lost());
}

static void expose_outboxes(struct exposition *out)
{
    static const struct {
        const char *name, *type, *help;
    } families[] = {
        { "godwit_webhook_backlog_events", "gauge", "This node's events that wait to be taken." },
        { "godwit_webhook_oldest_seconds", "gauge", "The age of the first of them." },
        { "godwit_webhook_posted_events_total", "counter", "Events that were taken." },
        { "godwit_webhook_failed_requests_total", "counter", "Requests that were not." },
        { "godwit_webhook_lost_events_total", "counter", "Events lost while the store was away." },
    };
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        expose_family(out, families[i].name, families[i].type, families[i].help);
        for (const struct outbox *each = NULL; (each = outbox_next(each)) != NULL;) {
            const double values[] = { (double)each->backlog,
                                      each->backlog > 0 ? age_of(each->oldest_ms) : 0,
                                      (double)each->posted, (double)each->failed_requests,
                                      (double)each->lost };
            if (each->settings.url != NULL)
                expose_sample(out, LABELS("endpoint", each->name), values[i]);
        }
    }
}

static void expose_drains(struct exposition *out)
{
    expose_histogram(out, "godwit_reload_drain_seconds",
                     "For how long each child that a reload replaced went on.",
                     &metrics.retirement);
    if (last_stop_took_ms() >= 0)
        expose_one(out, "godwit_last_stop_drain_seconds", "gauge",
                   "How long the last orderly stop or upgrade waited for work in flight.",
                   (double)last_stop_took_ms() / SECOND_MS);
}

static void answer(void *question)
{
    struct exposition out = { 0 };
    expose_intake(&out);
    expose_deliveries(&out);
    expose_backlog(&out);
    expose_store(&out);
    expose_outboxes(&out);
    expose_drains(&out);
    expose_family(&out, "godwit_events_total", "counter", "Events, by name.");
    for (size_t i = 0; i < counts.by_event.used; i++)
        expose_sample(&out, LABELS("event", counts.by_event.entries[i].label),
                      (double)counts.by_event.entries[i].counts[0]);
    expose_one(&out, "process_start_time_seconds", "gauge", "When it started.",
               (double)counts.started_ms / SECOND_MS);
    expose_process(&out);
    answer_with(question, &(struct call_answer){ 200, "text/plain; version=0.0.4; charset=utf-8",
                                                 buf_peek(&out.text), NULL });
    buf_free(&out.text);
}

static void scrape(struct question *question, json_t *parameters)
{
    census_refresh(answer, question);
}

void metrics_start(void)
{
    counts.started_ms = wall_ms();
    method_add("metrics", scrape);
}
