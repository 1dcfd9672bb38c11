#include "server/queue/dispatch/schedule.h"

#include <string.h>

#include "server/ipc/fence.h"
#include "server/queue/dispatch/attempt.h"
#include "server/queue/dispatch/traffic.h"
#include "server/queue/mail/pause.h"
#include "server/queue/queue.h"
#include "shutdown/child.h"

enum { UNRECORDED_SLACK = 16 };

struct zone_list zones = LIST_HEAD_INITIALIZER(zones);

/* Mail whose outcome is not yet recorded would go again after a crash, so there is little of it. */
static bool can_start_more(const struct zone *zone)
{
    return zone->loading < senders_room(&zone->senders) &&
           zone->unrecorded < 2 * zone->senders.capacity + UNRECORDED_SLACK &&
           fence_allows_delivery();
}

static struct flow *next_flow(const struct zone *zone)
{
    const enum flow_class order[] = { FLOW_URGENT, zone->bulk_is_next ? FLOW_BULK : FLOW_ORDINARY,
                                      zone->bulk_is_next ? FLOW_ORDINARY : FLOW_BULK };
    struct flow *flow = NULL;
    for (size_t i = 0; flow == NULL && i < COUNT_OF(order); i++)
        flow = turns_next(zone, order[i]);
    return flow;
}

/* A change of pauses ends every wait, as a reload does. */
static struct wait_list *pause_obstacle(const struct destination *destination)
{
    static struct wait_list paused;
    static bool made;
    if (!made)
        wait_list_init(&paused);
    made = true;
    bool stops =
        pause_find("domain", destination->domain) != NULL ||
        (pause_has_provider() &&
         pause_find("provider", provider_of(destination->zone->settings, &destination->mx).name) !=
             NULL);
    return stops ? &paused : NULL;
}

/* Where the flow must wait before its next delivery is even loaded, or NULL. */
static struct wait_list *obstacle(struct destination *destination)
{
    struct zone *zone = destination->zone;
    if (destination->attempts >= destination->limit)
        return &destination->waiting;
    if (zone->settings->host == NULL && !mx_set_is_known(&destination->mx))
        return &destination->waiting;
    struct wait_list *paused = pause_obstacle(destination);
    if (paused != NULL || zone->settings->host != NULL)
        return paused;
    return zone->senders.spare == 0 ||
                   crowding_admits(zone, provider_of(zone->settings, &destination->mx).name)
               ? NULL
               : &zone->crowding.waiting;
}

/* Crowding is the same for all of a party, and the others should not wait behind each of those. */
static void wait_at(struct flow *flow, struct wait_list *list)
{
    bool crowded_out = list == &flow->destination->zone->crowding.waiting;
    bool for_domain = list != &flow->destination->waiting && !crowded_out &&
                      pause_find("domain", flow->destination->domain) != NULL;
    flow_wait(flow,
              (struct wait){ .list = list, .for_domain = for_domain, .only_me = crowded_out });
    if (crowded_out)
        turns_hold_party(flow);
}

static void dispatch(void *arg)
{
    struct zone *zone = arg;
    for (struct flow *flow; can_start_more(zone) && (flow = next_flow(zone)) != NULL;) {
        int64_t throttled_ms = pace_wait_ms(&zone->throttle, zone->throttle_gap_ms);
        if (throttled_ms > 0) {
            timer_start(&zone->throttle_over, throttled_ms);
            return;
        }
        /* The throttle is charged once a delivery is loaded and admitted. */
        if ((zone->throttle_gap_ms > 0 && zone->loading > 0) || !flow_begin_turn(flow))
            return;
        struct wait_list *wait = flow->window_length > 0 ? obstacle(flow->destination) : NULL;
        if (wait != NULL)
            wait_at(flow, wait);
        else if (flow->window_length > 0)
            attempt_begin(flow);
        else
            flow_changed(flow);
    }
}

void schedule_wake(struct zone *zone)
{
    task_schedule(&zone->dispatch);
}

struct zone *zone_find(const char *name)
{
    struct zone *zone;
    LIST_FOREACH (zone, &zones, link)
        if (strcmp(zone->name, name) == 0)
            break;
    return zone;
}

struct zone *zone_get(const char *name)
{
    struct zone *zone = zone_find(name);
    if (zone != NULL)
        return zone;
    size_t name_size = strlen(name) + 1;
    zone = xcalloc(1, sizeof *zone + name_size);
    memcpy(zone->name, name, name_size);
    turns_init(&zone->turns);
    task_init(&zone->dispatch, dispatch, zone);
    timer_init(&zone->throttle_over, dispatch, zone);
    crowding_init(zone);
    LIST_INSERT_HEAD(&zones, zone, link);
    return zone;
}

/* `throttling` is a rate for each connection that the zone may have. */
static double throttle_gap_ms(const struct zone_config *zone)
{
    int64_t count = zone->throttle_count * zone->processes * zone->connections;
    return count > 0 ? (double)zone->throttle_period_ms / (double)count : 0;
}

static void configure_zone(struct zone *zone)
{
    zone->settings = config_zone(queue.config, zone->name);
    zone->runs = !child_closing() && zone->settings != NULL && !pause_stops_zone(zone->name);
    zone->throttle_gap_ms = zone->runs ? throttle_gap_ms(zone->settings) : 0;
    turns_clear_benches(zone);
    for (struct flow *next, *flow = LIST_FIRST(&zone->flows); flow != NULL; flow = next) {
        next = LIST_NEXT(flow, link);
        flow_reconfigure(flow);
    }
    schedule_wake(zone);
}

void schedule_configure(void)
{
    for (size_t i = 0; i < queue.config->zone_count; i++)
        zone_get(queue.config->zones[i].name);
    struct zone *zone;
    LIST_FOREACH (zone, &zones, link)
        configure_zone(zone);
    providers_reconfigure();
}

static void note_due(struct zone *zone, const char *domain, const char *name, bool patient)
{
    if (!zone->runs || turns_is_benched(zone, domain, name))
        return;
    struct flow *flow = flow_get(zone, domain, name);
    flow->patient = patient;
    flow_note_due(flow);
}

void schedule_note_due(struct zone *zone, const char *domain, const char *flow)
{
    note_due(zone, domain, flow, false);
}

void schedule_note_backlog(struct zone *zone, const char *domain, const char *flow)
{
    note_due(zone, domain, flow, true);
}

size_t schedule_lined_up(const struct zone *zone)
{
    return zone->flow_count - zone->turns.seated + zone->turns.parties_in_order;
}

/* The zone that would send it now, if any. */
static struct zone *zone_if_due(const struct delivery *delivery)
{
    struct zone *zone = zone_find(delivery->row.zone);
    return zone != NULL && zone->runs && delivery->row.due_ms <= queue_now_ms() ? zone : NULL;
}

static void on_released(struct delivery *delivery)
{
    struct zone *zone = zone_if_due(delivery);
    if (zone != NULL && schedule_lined_up(zone) < MOST_FLOWS)
        schedule_note_due(zone, delivery->row.domain, delivery->row.flow);
}

void schedule_release(struct delivery *delivery)
{
    delivery->recorded = on_released;
    delivery_release(delivery);
}

void schedule_add(struct delivery *delivery)
{
    traffic_note_arrival(delivery);
    struct zone *zone = zone_if_due(delivery);
    if (zone == NULL || deliveries_in_memory() > 4 * (size_t)IN_MEMORY_LIMIT ||
        turns_is_benched(zone, delivery->row.domain, delivery->row.flow) ||
        !flow_offer(flow_get(zone, delivery->row.domain, delivery->row.flow), delivery))
        schedule_release(delivery);
}
