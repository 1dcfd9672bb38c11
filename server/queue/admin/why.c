#include "server/queue/admin/why.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "server/ipc/fence.h"
#include "server/queue/admin/routes.h"
#include "server/queue/admin/sites.h"
#include "server/queue/admin/view.h"
#include "server/queue/cluster/cluster.h"
#include "server/queue/dispatch/domain_providers.h"
#include "server/queue/dispatch/schedule.h"
#include "server/queue/mail/classify.h"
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
    const json_t *pause = pause_of_tenant(null_if_empty(found->tenant));
    if (pause == NULL)
        pause = pause_find("zone", row->zone);
    if (pause == NULL)
        pause = pause_find("provider", row_provider(found, PROVIDER_IF_KNOWN));
    if (pause == NULL && classify_relay(row->flow) == NULL) /* Its whole flow waits for this one. */
        pause = pause_find("provider", domain_provider(row->zone, row->domain, PROVIDER_IF_KNOWN));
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
    if (strcmp(row->response, RESPONSE_AT_RATE) == 0)
        return because("limit", row->due_ms, "%s", row->response);
    if (strcmp(row->response, RESPONSE_PAUSED) == 0)
        return because("paused", row->due_ms, "A pause that has since ended put it off");
    return because("retry", row->due_ms, "It waits for its next attempt, after: %s", row->response);
}

static json_t *why_limited(const struct wait_view *wait, int64_t until_ms)
{
    const struct limiter_view *limiter = &wait->limiter;
    const char *from = limiter->source.len > 0 ? " from " : "";
    if (wait->bound == BOUND_SLOWDOWN && limiter->slow_gap_ms > 0)
        return because("slowdown", until_ms,
                       "The %.*s %.*s asked for a lower rate%s%.*s: now %.0f a minute",
                       SPAN_ARG(limiter->kind), SPAN_ARG(limiter->name), from,
                       SPAN_ARG(limiter->source), MINUTE_MS / limiter->slow_gap_ms);
    bool by_rate = wait->bound != BOUND_CONNECTIONS;
    return because("limit", by_rate ? until_ms : 0,
                   "Mail%s%.*s to the %.*s %.*s is at its %s limit", from,
                   SPAN_ARG(limiter->source), SPAN_ARG(limiter->kind), SPAN_ARG(limiter->name),
                   by_rate ? "rate" : "connection");
}

static json_t *why_window_is_full(const struct wait_view *wait)
{
    const char *reason = wait->bound == BOUND_LEVEL     ? "it has refused more"
                         : wait->bound == BOUND_CEILING ? "no setting allows more"
                                                        : "that number is still growing";
    return because("limit", 0, "The site %s has all of its %" PRId64 " connections in use: %s",
                   wait->site.site, wait->site.window, reason);
}

/* NULL if it waits only for the zone. */
static json_t *why_flow_waits(const struct zone *zone, const struct store_row *row,
                              const struct wait_view *wait)
{
    int64_t until_ms =
        wait->until_ms != 0 ? context_now_ms(admin_context()) + wait->until_ms - elapsed_ms() : 0;
    switch (wait->bound) {
    case BOUND_ATTEMPTS:
        return because("limit", 0, "The domain %s has all of its %zu connections in use",
                       row->domain, wait->max_attempts);
    case BOUND_LOOKUP:
        return because("lookup", 0, "The MX hosts of %s are being looked up", row->domain);
    case BOUND_ZONE_STALLED:
        return because("limit", 0,
                       "The zone %s is stalled, and the provider %s has its share "
                       "of the spare connections",
                       zone->name, wait->site.provider);
    case BOUND_ALLOWANCE:
        return because("limit", 0, "Its tenant's earlier recipients have no outcome yet");
    case BOUND_WARMUP:
        return because("warmup", until_ms,
                       "Every source address has reached its warm-up cap for today");
    case BOUND_CONNECTIONS:
    case BOUND_CONNECTION_RATE:
    case BOUND_MESSAGE_RATE:
    case BOUND_SLOWDOWN:
        return why_limited(wait, until_ms);
    case BOUND_WINDOW:
    case BOUND_LEVEL:
    case BOUND_CEILING:
        return why_window_is_full(wait);
    case BOUND_DOWN:
        return because("limit", until_ms, "The site %s is down, and is probed with one connection",
                       wait->site.site);
    default:
        return NULL;
    }
}

static json_t *why_zone_waits(const struct zone *zone)
{
    if (!fence_allows_delivery())
        return because("noSender", 0, "This node sends nothing until it has renewed its lease");
    struct zone_view view = zone_view(zone);
    if (view.throttled_ms > 0)
        return because("limit", context_now_ms(admin_context()) + view.throttled_ms,
                       "The zone %s is throttled", zone->name);
    if (zone->capacity == 0)
        return because("noSender", 0, "The zone %s has no sender process just now", zone->name);
    return because("turn", 0, "It waits its turn%s",
                   view.full ? ": the zone's connections are all in use" : "");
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
    if (pauses_are_unreadable())
        return because("paused", 0, PAUSES_UNREADABLE);
    if (pause_stops_zone(row->zone))
        return because("paused", 0, "The zone %s yields to another node's action", row->zone);
    struct wait_view wait = sched_view_wait(zone->sched, row->domain, row->flow,
                                            delivery != NULL ? &delivery->mail : NULL);
    why = why_flow_waits(zone, row, &wait);
    if (why == NULL)
        why = why_zone_waits(zone);
    if (wait.site.site != NULL)
        json_object_set_new(why, "site", view_site(&wait.site));
    return why;
}
