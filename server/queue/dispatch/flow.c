#include "server/queue/dispatch/flow.h"

#include <string.h>

#include "server/queue/dispatch/schedule.h"
#include "server/queue/queue.h"

enum {
    LEAST_PAGE = 4, /* Once IN_MEMORY_LIMIT rows are in memory. */
    FIRST_PAGE = 64,
    LEAST_WINDOW = 256,
    WINDOW_PER_CONNECTION = 8,
    PARTY_ROWS = 8192, /* Shared by the windows of one party. */
    SEAT_ROWS = 32,    /* A flow that has had this many gives its seat to one that waits. */
    CLAIMS_AT_ONCE = 64,
};

static size_t connection_limit(const char *domain)
{
    return (size_t)config_domain(queue.config, domain)->max_connections;
}

static void on_mx_known(struct mx_set *set)
{
    struct destination *destination = CONTAINER_OF(set, struct destination, mx);
    destination->generation++;
    wait_list_wake(&destination->waiting, 0);
}

static struct destination *destination_get(struct zone *zone, const char *domain)
{
    struct span key = span_of(domain);
    struct destination *destination = index_find(&zone->destinations, key);
    if (destination != NULL)
        return destination;
    destination = xcalloc(1, sizeof *destination + key.len + 1);
    memcpy(destination->domain, domain, key.len + 1);
    destination->zone = zone;
    destination->generation = 1;
    destination->limit = connection_limit(domain);
    wait_list_init(&destination->waiting);
    wait_list_init(&destination->refund);
    mx_set_init(&destination->mx, destination->domain, on_mx_known);
    index_add(&zone->destinations, &destination->entry, span_of(destination->domain), destination);
    return destination;
}

static void take_turn(struct flow *flow, bool first);

/* Ahead of the flow that just freed the limit, or that one would never yield. */
static void on_woken(struct waiter *waiter)
{
    take_turn(CONTAINER_OF(waiter, struct flow, waiter), true);
}

struct flow *flow_get(struct zone *zone, const char *domain, const char *name)
{
    struct destination *destination = destination_get(zone, domain);
    struct span key = span_of(name);
    struct flow *flow = index_find(&destination->flows, key);
    if (flow != NULL)
        return flow;
    flow = xcalloc(1, sizeof *flow + key.len + 1);
    memcpy(flow->name, name, key.len + 1);
    flow->destination = destination;
    flow->class = classify_flow(name);
    flow->page = FIRST_PAGE;
    waiter_init(&flow->waiter, on_woken);
    TAILQ_INIT(&flow->window);
    index_add(&destination->flows, &flow->entry, span_of(flow->name), flow);
    LIST_INSERT_HEAD(&zone->flows, flow, link);
    zone->flow_count++;
    destination->flow_count++;
    return flow;
}

static void flow_free(struct flow *flow, bool to_bench)
{
    struct destination *destination = flow->destination;
    wait_list_leave(&flow->waiter);
    index_remove(&destination->flows, &flow->entry);
    LIST_REMOVE(flow, link);
    destination->zone->flow_count--;
    turns_unseat(flow, to_bench);
    free(flow);
    if (--destination->flow_count > 0)
        return;
    index_remove(&destination->zone->destinations, &destination->entry);
    mx_set_free(&destination->mx);
    free(destination);
}

static void empty_window(struct flow *flow, void (*release)(struct delivery *delivery))
{
    for (struct delivery *delivery; (delivery = TAILQ_FIRST(&flow->window)) != NULL;) {
        TAILQ_REMOVE(&flow->window, delivery, link);
        release(delivery);
    }
    flow->window_length = 0;
}

static bool is_in_use(const struct flow *flow)
{
    return flow->out > 0 || flow->claiming;
}

/* False if it waits for its MX hosts, or has gone to the bench. */
static bool find_seat(struct flow *flow)
{
    struct destination *destination = flow->destination;
    const struct zone_config *zone = destination->zone->settings;
    if (zone->host == NULL && !mx_set_is_known(&destination->mx)) {
        if (!flow->patient)
            mx_set_hurry(&destination->mx);
        flow_wait(flow, (struct wait){ .list = &destination->waiting });
        return false;
    }
    flow->generation = destination->generation;
    if (turns_seat(flow, provider_of(zone, &destination->mx).name, is_in_use(flow)))
        return true;
    empty_window(flow, turns_is_benched(destination->zone, destination->domain, flow->name)
                           ? schedule_release
                           : delivery_release);
    flow_free(flow, false);
    return false;
}

static void take_turn(struct flow *flow, bool first)
{
    if (flow->generation == flow->destination->generation || find_seat(flow))
        turns_join(flow, first);
}

static size_t affordable_window(const struct flow *flow)
{
    size_t limit = flow->destination->limit * WINDOW_PER_CONNECTION;
    size_t share = PARTY_ROWS / turns_party_size(flow);
    if (deliveries_in_memory() > IN_MEMORY_LIMIT || share < LEAST_PAGE)
        return LEAST_PAGE;
    limit = limit < LEAST_WINDOW          ? LEAST_WINDOW
            : limit < IN_MEMORY_LIMIT / 4 ? limit
                                          : IN_MEMORY_LIMIT / 4;
    return limit < share ? limit : share;
}

static size_t window_limit(const struct flow *flow)
{
    return sharing_window(flow, affordable_window(flow));
}

static bool must_yield_seat(const struct flow *flow)
{
    return flow->intake >= SEAT_ROWS && turns_seat_is_wanted(flow);
}

static bool wants_claim(const struct flow *flow)
{
    return flow->in_store && !flow->claiming && !must_yield_seat(flow) &&
           flow->window_length <= (flow->behind ? flow->page / 2 : window_limit(flow));
}

void flow_changed(struct flow *flow)
{
    if (flow->window_length == 0 && !wants_claim(flow)) {
        turns_leave(flow);
        wait_list_leave(&flow->waiter);
        if (!is_in_use(flow))
            flow_free(flow, flow->in_store);
    } else if (flow->waiter.list == NULL) {
        take_turn(flow, false);
    } else if (flow->stalled && !is_in_use(flow) &&
               flow->destination->zone->flow_count > MOST_FLOWS) {
        empty_window(flow, delivery_release); /* Discovery finds it again. */
        flow_free(flow, false);
    }
}

void flow_wait(struct flow *flow, struct wait wait)
{
    turns_leave(flow);
    flow->stalled = wait.retry_ms >= SECOND_MS || (wait.for_domain && wait.retry_ms == 0);
    wait.first |= flow->class == FLOW_URGENT;
    wait_list_join(&flow->waiter, wait);
    if (flow->stalled && wait.for_domain)
        turns_stand(flow);
}

void flow_look_again(struct flow *flow)
{
    const struct destination *destination = flow->destination;
    const struct zone_config *zone = destination->zone->settings;
    if (zone != NULL && zone->pool_count > 1 && flow->waiter.list != &destination->waiting &&
        flow->waiter.list != &destination->refund)
        wait_list_leave(&flow->waiter);
}

void flow_shelve(struct flow *flow)
{
    empty_window(flow, schedule_release);
    flow->in_store = flow->behind = true;
    flow->intake = 0;
}

static void push(struct flow *flow, struct delivery *delivery, bool first)
{
    if (first)
        TAILQ_INSERT_HEAD(&flow->window, delivery, link);
    else
        TAILQ_INSERT_TAIL(&flow->window, delivery, link);
    flow->window_length++;
}

void flow_take(struct flow *flow, struct delivery *delivery)
{
    TAILQ_REMOVE(&flow->window, delivery, link);
    flow->window_length--;
    flow->out++;
    delivery->flow = flow;
    delivery->zone = flow->destination->zone;
}

struct flow *flow_find(const struct zone *zone, const struct store_row *row)
{
    const struct destination *destination = index_find(&zone->destinations, span_of(row->domain));
    return destination != NULL ? index_find(&destination->flows, span_of(row->flow)) : NULL;
}

bool flow_withdraw(struct flow *flow, struct delivery *delivery)
{
    const struct delivery *each;
    TAILQ_FOREACH (each, &flow->window, link)
        if (each == delivery)
            break;
    if (each == NULL)
        return false;
    TAILQ_REMOVE(&flow->window, delivery, link);
    flow->window_length--;
    flow_changed(flow);
    return true;
}

void flow_put_back(struct delivery *delivery, bool first)
{
    struct flow *flow = delivery->flow;
    flow->out--;
    delivery->flow = NULL;
    delivery_unpin(delivery);
    if (delivery->zone->runs)
        push(flow, delivery, first);
    else
        delivery_release(delivery);
    flow_changed(flow);
}

void flow_note_due(struct flow *flow)
{
    flow->in_store = true;
    flow_changed(flow);
}

/* More recipients of one message cost little memory, and would share transactions. */
bool flow_offer(struct flow *flow, struct delivery *delivery)
{
    const struct delivery *last = TAILQ_LAST(&flow->window, deliveries);
    bool joins = last != NULL && last->message == delivery->message &&
                 deliveries_in_memory() <= IN_MEMORY_LIMIT;
    flow->behind |= !joins && (flow->window_length >= window_limit(flow) || must_yield_seat(flow));
    flow->behind |= sharing_passes_on(flow, joins);
    bool taken = !flow->behind;
    if (taken) {
        push(flow, delivery, false);
        flow->intake++;
        mx_set_hurry(&flow->destination->mx);
        if (flow->window_length <= FLOW_MISSES_LIMIT)
            flow_look_again(flow);
    }
    flow_changed(flow);
    return taken;
}

static void on_claimed(void *arg, enum store_result result, struct wire *rows)
{
    struct flow *flow = arg;
    struct zone *zone = flow->destination->zone;
    bool starved = flow->window_length == 0;
    zone->claiming--;
    schedule_wake(zone);
    flow->claiming = false;
    flow->behind = result == STORE_MORE;
    if (flow->behind && zone->runs) {
        flow->in_store = true;
        flow->page *= 2;
    }
    for (struct store_row row; store_row_next(rows, &row); flow->intake++) {
        if (zone->runs)
            push(flow, delivery_new(&queue, &row), false);
        else
            delivery_release(delivery_new(&queue, &row));
    }
    flow_look_again(flow);
    if (starved && flow->window_length > 0 && flow->waiter.list == NULL)
        take_turn(flow, true); /* It spent its last turn on this claim. */
    else
        flow_changed(flow);
}

static void claim(struct flow *flow)
{
    if (flow->page > window_limit(flow))
        flow->page = window_limit(flow);
    struct store_op op = { .kind = STORE_CLAIM,
                           .zone = flow->destination->zone->name,
                           .domain = flow->destination->domain,
                           .flow = flow->name,
                           .time_ms = queue_now_ms(),
                           .limit = (int64_t)flow->page };
    flow->in_store = false;
    flow->claiming = true;
    flow->destination->zone->claiming++;
    store_client_submit(queue.writer, &op, 0, on_claimed, flow);
}

bool flow_begin_turn(struct flow *flow)
{
    const struct zone *zone = flow->destination->zone;
    if (wants_claim(flow) && zone->claiming < sharing_claims_at_once(zone, CLAIMS_AT_ONCE))
        claim(flow);
    else if (flow->window_length == 0 && wants_claim(flow))
        return false;
    turns_use(flow);
    return true;
}

void flow_reconfigure(struct flow *flow)
{
    struct destination *destination = flow->destination;
    destination->limit = connection_limit(destination->domain);
    destination->generation++;
    mx_set_cancel(&destination->mx);
    wait_list_leave(&flow->waiter);
    if (!destination->zone->runs) {
        flow->in_store = false;
        empty_window(flow, delivery_release);
    }
    flow_changed(flow);
}
