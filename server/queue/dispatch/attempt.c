#include "server/queue/dispatch/attempt.h"

#include <string.h>

#include "server/queue/dispatch/aside.h"
#include "server/queue/dispatch/schedule.h"
#include "server/queue/dispatch/shaping.h"
#include "server/queue/dispatch/sources.h"
#include "server/queue/dispatch/traffic.h"
#include "server/queue/limits/redis_sync.h"
#include "server/queue/mail/outcome.h"
#include "server/queue/mail/outcome_report.h"
#include "server/queue/mail/pause.h"
#include "server/queue/mail/suppression.h"
#include "server/queue/queue.h"
#include "storage/envelope.h"

enum {
    LOOK_AHEAD_FACTOR = 4, /* For recipients with the same address, as a multiple of the batch. */
    REFUND_WAIT_MS = 100,
    GRANT_WAIT_MS = 20, /* For Redis to grant some of a warm-up cap. */
};

static struct provider provider_for(const struct delivery *delivery)
{
    if (delivery_sets(delivery, "mx") || delivery_sets(delivery, "http"))
        return (struct provider){ .name = "(hosts named by rows)" };
    return provider_of(delivery->zone->settings, &delivery->flow->destination->mx);
}

static void on_recorded(struct delivery *delivery)
{
    delivery->zone->unrecorded--;
    schedule_wake(delivery->zone);
}

/* The first recipient of a transaction holds its place at the destination. */
static void vacate(struct delivery *delivery)
{
    struct destination *destination = delivery->flow->destination;
    if (!delivery->leads)
        return;
    delivery->leads = false;
    destination->attempts--;
    crowding_leave(delivery->zone, &delivery->share);
    wait_list_wake(&destination->waiting, 0);
    schedule_wake(delivery->zone);
}

static void put_back(struct delivery *delivery, bool first)
{
    vacate(delivery);
    flow_put_back(delivery, first);
}

/* The caller records what became of it. */
static void leave_flow(struct delivery *delivery)
{
    struct flow *flow = delivery->flow;
    if (delivery->leads) {
        delivery->recorded = on_recorded;
        delivery->zone->unrecorded++;
    }
    waiter_note_served(&flow->waiter); /* Mail that is dropped or put off has used a turn too. */
    vacate(delivery);
    delivery->flow = NULL;
    flow->out--;
    flow_changed(flow);
}

static void wait_first_in_flow(struct delivery *delivery, struct wait wait)
{
    flow_wait(delivery->flow, wait);
    put_back(delivery, true);
}

static void hold_back(struct delivery *delivery, const struct path *path, struct admission *refusal)
{
    switch (aside_judge(delivery, path, refusal)) {
    case HELD_TRY_NEXT:
        put_back(delivery, false);
        break;
    case HELD_WAITS:
        wait_first_in_flow(delivery, refusal->wait);
        break;
    case HELD_SET_ASIDE: {
        int64_t due_ms = queue_now_ms() + shaping_book_ms(path); /* The path is the flow's. */
        leave_flow(delivery);
        delivery_postpone(delivery, due_ms, RESPONSE_SET_ASIDE);
        break;
    }
    }
}

/* No row is rewritten. A reload ends the wait too, and Redis may come back with more of the cap. */
static void wait_for_tomorrow(struct delivery *delivery)
{
    struct flow *flow = delivery->flow;
    struct destination *destination = flow->destination;
    int64_t wait_ms = DAY_MS - queue_now_ms() % DAY_MS;
    if (redis_sync_state() == REDIS_SYNC_AWAY && wait_ms > MINUTE_MS)
        wait_ms = MINUTE_MS;
    if (flow->waiter.list != &destination->refund)
        report_postponed(delivery, "Every source address has reached its warm-up cap for today");
    vacate(delivery);
    flow_wait(flow, (struct wait){ &destination->refund, wait_ms, .only_me = true });
    flow_shelve(flow);
    leave_flow(delivery);
    schedule_release(delivery);
}

/* Takes the delivery back unless they allow it. */
static bool passes_warmup_caps(struct delivery *delivery, const struct sources *sources,
                               const char *provider)
{
    struct wait wait = { &delivery->flow->destination->refund,
                         .retry_ms = sources->capped ? REFUND_WAIT_MS : GRANT_WAIT_MS,
                         .only_me = !sources->capped };
    if (!sources->capped && sources_are_granted(sources, provider))
        return true;
    if (sources->capped && !sources_may_free_up(delivery->zone->settings, provider))
        wait_for_tomorrow(delivery);
    else
        wait_first_in_flow(delivery, wait);
    return false;
}

static bool next_routing_field(bson_iter_t *each)
{
    while (bson_iter_next(each))
        if (strcmp(bson_iter_key(each), "dsn") != 0)
            return true;
    return false;
}

/* A row with fields of its own may go elsewhere, or be signed differently. */
static bool is_plain(struct span fields)
{
    bson_iter_t each;
    return fields.len == 0 ||
           (bson_iter_init_from_data(&each, (const uint8_t *)fields.ptr, fields.len) &&
            !next_routing_field(&each));
}

static bool same_fields(struct span a, struct span b)
{
    return span_equal(a, b) || (is_plain(a) && is_plain(b));
}

static void already_loaded(void *delivery)
{
}

static void note_departure(struct delivery *delivery, const struct sources *sources,
                           const char *provider)
{
    delivery->began_ms = elapsed_ms();
    sharing_note_sent(&delivery->flow->appetite, !delivery->leads);
    span_copy(delivery->source, sizeof delivery->source, span_of(sources->counted));
    sources_charge(delivery, sources, provider);
}

static void gather_companions(struct delivery *leader, const struct sources *sources,
                              const char *provider, struct deliveries *batch)
{
    struct flow *flow = leader->flow;
    int64_t most = leader->zone->settings->max_recipients;
    if (flow->destination->most_recipients > 0 && flow->destination->most_recipients < most)
        most = flow->destination->most_recipients;
    int64_t room = most - 1;
    /* That header would name the one recipient. */
    if (queue.config->headers.enabled &&
        text_list_has(&queue.config->headers.add_missing, SPAN("to")))
        room = 0;
    int64_t looks = room * LOOK_AHEAD_FACTOR;
    for (struct delivery *next, *each = TAILQ_FIRST(&flow->window);
         each != NULL && each->message == leader->message && room > 0 && looks-- > 0; each = next) {
        next = TAILQ_NEXT(each, link);
        if (!suppression_is_clear(each))
            continue;
        struct sources own = sources_choose(leader->zone->settings, each, provider);
        if (own.capped || own.ipv4 != sources->ipv4 || own.ipv6 != sources->ipv6 ||
            !same_fields(leader->row.fields, each->row.fields) ||
            !sources_are_granted(&own, provider))
            continue;
        flow_take(flow, each);
        delivery_load(each, already_loaded);
        note_departure(each, sources, provider);
        TAILQ_INSERT_TAIL(batch, each, link);
        each->position = most - room--;
    }
}

static struct path path_of(const struct delivery *delivery)
{
    return (struct path){ .zone = delivery->zone->settings,
                          .domain = delivery->row.domain,
                          .provider = provider_for(delivery) };
}

static void send_if_admitted(struct delivery *delivery)
{
    struct flow *flow = delivery->flow;
    struct zone *zone = delivery->zone;
    struct path path = path_of(delivery);
    const char *provider = path.provider.name;
    struct sources sources = sources_choose(zone->settings, delivery, provider);
    if (!passes_warmup_caps(delivery, &sources, provider))
        return;
    path.source = sources.counted;
    path.other_source = sources.other;
    struct admission admission = shaping_admit(&path);
    if (admission.wait.list != NULL) {
        hold_back(delivery, &path, &admission);
        return;
    }

    struct deliveries batch = TAILQ_HEAD_INITIALIZER(batch);
    pace_charge(&zone->throttle, zone->throttle_gap_ms);
    aside_note_admitted(flow, sources.counted);
    waiter_note_served(&flow->waiter);
    zone->bulk_is_next = flow->class != FLOW_BULK;
    delivery->line = admission.line;
    note_departure(delivery, &sources, provider);
    gather_companions(delivery, &sources, provider, &batch);
    senders_give(&zone->senders, delivery, &batch, &sources);
    flow_changed(flow);
}

static void on_loaded(void *arg)
{
    struct delivery *delivery = arg;
    struct zone *zone = delivery->zone;
    zone->loading--;
    if (zone->throttle_gap_ms > 0)
        schedule_wake(zone);
    if (delivery->message->stored.envelope.len == 0) {
        leave_flow(delivery);
        outcome_without_message(delivery);
    } else if (envelope_damage(delivery->message->envelope.extras) != NULL) {
        leave_flow(delivery);
        outcome_damaged(delivery);
    } else if (delivery->suppressed == SUPPRESSION_UNKNOWN) {
        leave_flow(delivery);
        delivery_postpone(delivery, queue_now_ms() + MINUTE_MS, "The suppression list is damaged");
    } else if (delivery->suppressed != NOT_SUPPRESSED) {
        leave_flow(delivery);
        suppression_drop(delivery);
    } else if (pause_stops_delivery(delivery)) {
        leave_flow(delivery);
        pause_put_off(delivery);
    } else if (zone->runs && senders_room(&zone->senders) > 0) {
        send_if_admitted(delivery);
    } else {
        put_back(delivery, true);
    }
}

void attempt_begin(struct flow *flow)
{
    struct delivery *delivery = TAILQ_FIRST(&flow->window);
    flow_take(flow, delivery);
    flow_changed(flow);
    delivery->leads = true;
    delivery->position = 0;
    flow->destination->attempts++;
    if (delivery->zone->settings->host == NULL)
        delivery->share = crowding_enter(
            delivery->zone, provider_of(delivery->zone->settings, &flow->destination->mx).name);
    delivery->zone->loading++;
    suppression_screen(delivery, on_loaded);
}

/* A 452 may also be one full mailbox, which says nothing about the next transaction. */
static void learn_recipient_limit(const struct delivery *delivery, const struct failure *reply)
{
    int64_t *most = &delivery->flow->destination->most_recipients;
    bool too_many = (reply->status.subject == 5 && reply->status.detail == 3) ||
                    strcasestr(reply->cause, "too many recipients") != NULL;
    if (too_many && delivery->position > 0 && (*most == 0 || delivery->position < *most))
        *most = delivery->position;
}

/* The connection may have used the other family's address than the one that was counted. */
static void learn_from_source(const struct delivery *delivery, const struct outcome *outcome)
{
    const struct zone_config *zone = delivery->zone->settings;
    bool from_pool =
        zone != NULL && zone->pool_count > 0 && span_of(outcome->local_address).len > 0;
    if (!from_pool && !outcome->slow_down)
        return;
    struct path path = path_of(delivery);
    path.source = from_pool ? sources_note_used(zone, path.provider.name, outcome->local_address)
                            : delivery->source;
    if (outcome->slow_down)
        shaping_slow_down(&path, delivery->began_ms);
}

void attempt_end(struct delivery *delivery, const struct outcome *outcome)
{
    bool delivered = outcome->verdict == VERDICT_DELIVERED;
    sources_settle(delivery, delivered ? outcome->local_address : NULL);
    if (delivery->line != NULL)
        line_job_over(delivery->line, delivered);
    delivery->line = NULL;
    traffic_note_outcome(delivery, provider_for(delivery).name, outcome);
    crowding_note_ended(delivery->zone, delivery->share, delivered,
                        elapsed_ms() - delivery->began_ms);
    learn_from_source(delivery, outcome);
    aside_note_ended(delivery->flow, delivery->source);
    if (outcome->verdict == VERDICT_RETURNED) {
        learn_recipient_limit(delivery, &outcome->reply);
        put_back(delivery, true);
        return;
    }
    if (!delivered && span_is(span_of(outcome->category), "blacklist") &&
        span_of(outcome->local_address).len > 0)
        sources_note_listing(&delivery->row, outcome->local_address, outcome->reply.cause);
    leave_flow(delivery);
    outcome_apply(delivery, outcome);
}
