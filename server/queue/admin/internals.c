/* server/queue/admin/internals.c - ZoneMTA's views of one instance's memory. */
#include "server/queue/admin/routes.h"
#include "server/queue/admin/view.h"
#include "server/queue/dispatch/schedule.h"
#include "server/queue/dispatch/sources.h"
#include "server/queue/dispatch/traffic.h"
#include "server/queue/events/metrics.h"

enum { LISTINGS_SHOWN = 10000 };

static struct counters cleared; /* What the counters stood at when they were last cleared. */
static int64_t cleared_ms;

static void add_listing(void *list, const struct listing_view *listing)
{
    if (json_array_size(list) < LISTINGS_SHOWN)
        json_array_append_new(list, json_pack("{sosososososI}", "id", json_of_text(listing->id),
                                              "seq", json_of_text(listing->seq), "address",
                                              json_of_span(listing->address), "domain",
                                              json_of_span(listing->domain), "response",
                                              json_of_text(listing->reply), "created",
                                              (json_int_t)(wall_ms() - listing->age_ms)));
}

void route_blacklist(struct question *question, json_t *parameters)
{
    json_t *list = json_array();
    sources_each_listing(add_listing, list);
    answer_json(question, 200, json_pack("{so}", "list", list));
}

static void add_domain(void *domains, const char *domain)
{
    json_array_append_new(domains, json_of_text(domain));
}

void route_skip_domains(struct question *question, json_t *parameters)
{
    const struct zone *zone = zone_find(path_text(parameters, "zone"));
    json_t *domains = json_array();
    if (zone != NULL)
        sched_each_full_domain(zone->sched, add_domain, domains);
    answer_json(
        question, 200,
        json_pack("{sO}", "skipDomains", json_array_size(domains) > 0 ? domains : json_false()));
    json_decref(domains);
}

static void answer_dump(struct question *question, json_t *dump)
{
    struct counters since = traffic_of_zone(NULL);
    counters_add(&since, cleared, -1);
    json_t *counters = view_counters(since);
    json_object_set_new(
        counters, "startTime",
        json_of_time(cleared_ms != 0 ? cleared_ms : admin_context()->metrics->started_ms));
    json_object_set_new(dump, "counters", counters);
    char *text = must_allocate(json_dumps(dump, JSON_INDENT(2)));
    answer_with(question, &(struct call_answer){ 200, "text/plain", span_of(text), NULL });
    free(text);
    json_decref(dump);
}

void route_internals(struct question *question, json_t *parameters)
{
    json_t *dump = json_object(), *by_zone = json_object();
    for (const struct zone *zone = zone_first(); zone != NULL; zone = LIST_NEXT(zone, link)) {
        struct zone_view view = zone_view(zone);
        json_t *shown = json_pack("{sb}", "runs", zone->runs);
        json_set_int(shown, "flows", (int64_t)view.flows);
        json_set_int(shown, "claiming", (int64_t)view.claiming);
        json_set_int(shown, "loading", (int64_t)view.routing);
        json_set_int(shown, "senderCapacity", (int64_t)zone->capacity);
        json_set_int(shown, "senderRoom",
                     view.sending < zone->capacity ? (int64_t)(zone->capacity - view.sending) : 0);
        json_object_set_new(by_zone, zone->name, shown);
    }
    json_set_int(dump, "claimedRows", (int64_t)deliveries_in_memory());
    json_set_int(dump, "unrecordedOutcomes", (int64_t)deliveries_unrecorded());
    json_object_set_new(dump, "zones", by_zone);
    answer_dump(question, dump);
}

void route_clear_counters(struct question *question, json_t *parameters)
{
    cleared = traffic_of_zone(NULL);
    cleared_ms = wall_ms();
    answer_dump(question, json_object());
}
