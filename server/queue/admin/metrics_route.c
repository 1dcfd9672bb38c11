/* server/queue/admin/metrics_route.c - answers Prometheus with the counters of events/metrics.h,
 * and with gauges that it reads from the rest of the process. */
#include "server/queue/admin/census.h"
#include "server/queue/admin/routes.h"
#include "server/queue/admin/sites.h"
#include "server/queue/dispatch/sources.h"
#include "server/queue/events/history.h"
#include "server/queue/events/metrics.h"
#include "server/queue/events/outbox.h"
#include "server/queue/mail/pause.h"
#include "server/queue/mail/policing.h"
#include "server/queue/tenant/registry.h"

static double age_of(int64_t time_ms)
{
    int64_t age_ms = context_now_ms(admin_context()) - time_ms;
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
                  "For how long the oldest waiting delivery has been due.");
    for (size_t i = 0; i < LABEL_VALUES && (zone = census_zone_at(i)) != NULL; i++)
        expose_sample(out, LABELS("zone", zone->name), age_of(zone->backlog.oldest_due_ms));
    expose_family(out, "zonemta_queue_size", "gauge", "Deliveries in the store, of all nodes.");
    expose_sample(out, LABELS("type", "queued"), (double)all.queued);
    expose_sample(out, LABELS("type", "deferred"), (double)(all.deferred + all.held));
    expose_one(out, "godwit_queue_counted_timestamp_seconds", "gauge",
               "When the deliveries were counted.", (double)census_taken_ms() / SECOND_MS);
}

static void expose_store(struct exposition *out)
{
    expose_family(out, "godwit_store_up", "gauge", "Whether the worker's last batch succeeded.");
    expose_sample(out, LABELS("worker", "writer"), store_client_is_well(admin_context()->writer));
    expose_sample(out, LABELS("worker", "reader"), store_client_is_well(admin_context()->reader));
    expose_one(out, "godwit_unrecorded_outcomes", "gauge", "Outcomes that wait for the store.",
               (double)deliveries_unrecorded());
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

/* Only paused tenants are named, and only so many. */
static void expose_tenants(struct exposition *out)
{
    static const char *const causes[] = { "bounces", "complaints", "operator" };
    if (tenant_count() == 0)
        return;
    json_t *pauses = pauses_view(), *pause, *by_cause = json_object();
    size_t i, named = 0;
    expose_family(out, "godwit_tenant_paused", "gauge", "1 for a tenant that is paused.");
    json_array_foreach (pauses, i, pause) {
        const char *name = text_in(pause, "name"), *cause = json_get_text(pause, "cause");
        if (pause != pause_of_tenant(name))
            continue;
        cause = cause != NULL ? cause : "operator";
        json_set_int(by_cause, cause, json_get_int(by_cause, cause) + 1);
        if (named++ < LABEL_VALUES)
            expose_sample(out, LABELS("tenant", name, "cause", cause), 1);
    }
    expose_family(out, "godwit_tenants_paused", "gauge", "How many tenants are paused.");
    for (i = 0; i < COUNT_OF(causes); i++)
        expose_sample(out, LABELS("cause", causes[i]), (double)json_get_int(by_cause, causes[i]));
    expose_family(out, "godwit_tenant_refused_recipients_total", "counter",
                  "Recipients of tenants' new mail that was deferred.");
    expose_sample(out, LABELS("cause", "quota"), (double)policing_refusals().over_quota);
    expose_sample(out, LABELS("cause", "pause"), (double)policing_refusals().paused);
    json_decref(by_cause);
    json_decref(pauses);
}

/* There are as many as the settings name. */
static void expose_certificates(struct exposition *out)
{
    struct wire ends = { .rest = buf_peek(&admin_context()->config->certificate_ends) };
    expose_family(out, "godwit_certificate_expiry_timestamp_seconds", "gauge",
                  "When a certificate in use expires, or one of its chain if that is sooner.");
    while (wire_more(&ends)) {
        const char *kind = wire_text(&ends);
        const char *name = wire_text(&ends);
        expose_sample(out, LABELS("kind", kind, "name", name), (double)wire_int(&ends));
    }
}

static void count_listing(void *count, const struct listing_view *listing)
{
    ++*(int64_t *)count;
}

static void answer(void *question)
{
    struct exposition out = { 0 };
    metrics_expose(&out);
    expose_backlog(&out);
    expose_sites(&out);
    expose_store(&out);
    expose_outboxes(&out);
    expose_tenants(&out);
    expose_certificates(&out);
    int64_t listings = 0;
    sources_each_listing(count_listing, &listings);
    expose_one(&out, "zonemta_blacklisted", "gauge", "Source addresses kept off a domain.",
               (double)listings);
    answer_with(question, &(struct call_answer){ 200, "text/plain; version=0.0.4; charset=utf-8",
                                                 buf_peek(&out.text), NULL });
    buf_free(&out.text);
}

void route_metrics(struct question *question, json_t *parameters)
{
    census_refresh(answer, question);
}
