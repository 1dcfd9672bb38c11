#include "server/queue/admin/why.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "server/ipc/fence.h"
#include "server/queue/admin/routes.h"
#include "server/queue/admin/view.h"
#include "server/queue/cluster/cluster.h"
#include "server/queue/dispatch/domain_providers.h"
#include "server/queue/dispatch/schedule.h"
#include "server/queue/dispatch/shaping.h"
#include "server/queue/mail/pause.h"

static json_t *because(const char *code, int64_t until_ms, const char *format, ...) PRINTF_LIKE(3);

static json_t *because(const char *code, int64_t until_ms, const char *format, ...)
{
    char text[1000];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    return json_pack("{sssoso}", "code", code, "text", view_text(text), "until",
                     until_ms != 0 ? json_of_time(until_ms) : json_null());
}

static json_t *why_paused(const struct found_row *found)
{
    const struct store_row *row = &found->row;
    const json_t *pause = pause_find("zone", row->zone);
    if (pause == NULL)
        pause = pause_find("provider", domain_provider(row->zone, row->domain));
    if (pause == NULL)
        pause = pause_find("domain", row->domain);
    if (pause == NULL)
        pause = pause_of_sender(found->sender, found->user);
    if (pause == NULL)
        return NULL;
    const char *reason = json_get_text(pause, "reason");
    return because("paused", 0, "The %.*s %.*s is paused%s%.*s",
                   SPAN_ARG(json_span(json_object_get(pause, "kind"))),
                   SPAN_ARG(json_span(json_object_get(pause, "name"))), reason != NULL ? ": " : "",
                   SPAN_ARG(span_of(reason)));
}

static json_t *why_not_due(const struct store_row *row)
{
    if (row_is_scheduled(row) || row->response[0] == '\0')
        return because("scheduled", row->due_ms, "It is scheduled for later");
    if (strcmp(row->response, RESPONSE_SET_ASIDE) == 0)
        return because("limit", row->due_ms, "%s", row->response);
    if (strcmp(row->response, RESPONSE_PAUSED) == 0)
        return because("paused", row->due_ms, "A pause that has since ended put it off");
    return because("retry", row->due_ms, "It waits for its next attempt, after: %s", row->response);
}

static int64_t lifts_at_ms(const struct wait_list *list)
{
    return timer_running(&list->retry)
               ? context_now_ms(admin_context()) + list->retry_at_ms - elapsed_ms()
               : 0;
}

struct gate_search {
    const struct wait_list *list; /* NULL for any gate of the provider that holds mail. */
    const char *provider;
    json_t *why;
};

static void on_gate(void *arg, const struct gate_view *gate)
{
    struct gate_search *search = arg;
    bool holds = search->list != NULL ? gate->waiting == search->list
                                      : !wait_list_is_empty(gate->waiting) &&
                                            span_equal(gate->name, span_of(search->provider));
    if (!holds || search->why != NULL)
        return;
    const char *from = gate->source.len > 0 ? " from " : "";
    int64_t until_ms = lifts_at_ms(gate->waiting);
    if (gate->slow_gap_ms > 0 && until_ms != 0)
        search->why = because("slowdown", until_ms,
                              "The %.*s %.*s asked for a lower rate%s%.*s: now %.0f a minute",
                              SPAN_ARG(gate->kind), SPAN_ARG(gate->name), from,
                              SPAN_ARG(gate->source), MINUTE_MS / gate->slow_gap_ms);
    else
        search->why = because("limit", until_ms, "Mail%s%.*s to the %.*s %.*s is at its %s limit",
                              from, SPAN_ARG(gate->source), SPAN_ARG(gate->kind),
                              SPAN_ARG(gate->name), until_ms != 0 ? "rate" : "connection");
}

static json_t *why_flow_waits(const struct zone *zone, const struct store_row *row)
{
    const struct flow *flow = flow_find(zone, row);
    struct gate_search search = { .provider = domain_provider(row->zone, row->domain) };
    if (flow != NULL) {
        const struct destination *destination = flow->destination;
        search.list = flow->waiter.list;
        if (destination->attempts >= destination->limit)
            return because("limit", 0, "The domain %s has all of its %zu connections in use",
                           row->domain, destination->limit);
        if (search.list == NULL)
            return NULL;
        if (search.list == &destination->waiting && destination->mx.hosts == NULL &&
            zone->settings->host == NULL)
            return because("lookup", 0, "The MX hosts of %s are being looked up", row->domain);
        if (search.list == &zone->crowding.waiting)
            return because("limit", 0,
                           "The zone %s is stalled, and the provider %s has its share "
                           "of the spare connections",
                           zone->name, search.provider);
        if (search.list == &destination->refund)
            return because("warmup", lifts_at_ms(search.list),
                           "Every source address has reached its warm-up cap for today");
    }
    shaping_each_gate(on_gate, &search);
    return search.why;
}

static json_t *why_zone_waits(const struct zone *zone)
{
    if (!fence_allows_delivery())
        return because("noSender", 0, "This node sends nothing until it has renewed its lease");
    int64_t throttled_ms = pace_wait_ms(&zone->throttle, zone->throttle_gap_ms);
    if (throttled_ms > 0)
        return because("limit", context_now_ms(admin_context()) + throttled_ms,
                       "The zone %s is throttled", zone->name);
    if (zone->senders.capacity == 0)
        return because("noSender", 0, "The zone %s has no sender process just now", zone->name);
    return because("turn", 0, "It waits its turn%s",
                   senders_room(&zone->senders) == 0 ? ": the zone's connections are all in use"
                                                     : "");
}

static json_t *why_elsewhere(const struct found_row *found)
{
    return because("otherNode", 0, "The node %s %s%s", found->owner,
                   found->claimed ? "has claimed it" : "is to send it",
                   cluster_node_is_live(found->owner)
                       ? ""
                       : ", and holds no lease: it is down, or is a ZoneMTA");
}

json_t *why_it_waits(const struct found_row *found)
{
    const struct store_row *row = &found->row;
    const struct delivery *delivery = delivery_find(row);
    const struct zone *zone = zone_find(row->zone);
    if (row->due_ms >= STORE_HOLD_MS)
        return because("held", 0, "An operator holds it");
    if (delivery != NULL && delivery->sender != NULL)
        return because("sending", 0, "It is being sent");
    json_t *why = why_paused(found);
    if (why != NULL)
        return why;
    bool elsewhere = found->owner[0] != '\0' &&
                     strcmp(found->owner, admin_context()->config->queue.instance_id) != 0;
    if (!elsewhere && !cluster_zone_is_run(row->zone))
        return because("noZone", 0, "No godwit node runs the zone %s", row->zone);
    if (row->due_ms > context_now_ms(admin_context()))
        return why_not_due(row);
    if (elsewhere)
        return why_elsewhere(found);
    if (zone == NULL || zone->settings == NULL)
        return because("otherNode", 0, "Another node runs the zone %s", row->zone);
    if (pause_stops_zone(row->zone))
        return because("paused", 0, "The zone %s yields to another node's action", row->zone);
    why = why_flow_waits(zone, row);
    return why != NULL ? why : why_zone_waits(zone);
}
