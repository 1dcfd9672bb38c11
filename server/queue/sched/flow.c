/* server/queue/sched/flow.c - where mail waits. A flow keeps a bounded number of claimed rows in
 * memory, pages the rest in from the store, and exists for as long as it has either. */
#include <string.h>

#include "server/queue/sched/model.h"

enum {
    LEAST_PAGE = 4, /* Once memory is short. */
    FIRST_PAGE = 64,
    USUAL_ROWS = 256,
    ROWS_PER_JOB = 8,
    PROVIDER_ROWS = 8192, /* Shared by the active flows of one provider and class. */
    TURN_ROWS = 32,       /* A flow that has had this many makes way for a dormant one. */
    CLAIMS_AT_ONCE = 64,
    CLAIMS_AHEAD = 16, /* Providers that may wait for a slot, beyond the zone's capacity. */

    /* So that one tenant's backlog leaves room for the others. */
    TENANT_ROWS = SCHED_MAIL_LIMIT / 2,
    TENANT_FLOWS = 1000,
    LEAST_TENANT_FLOWS = 2, /* Once the zone has too many. */

    /* In a zone that other nodes run too. */
    SHARED_FIRST_JOBS = 4,
    SHARED_JOBS_AHEAD = 2, /* For each job, however slowly it goes. */

    ROUTING_AT_ONCE = 32,
    ROUTED_AHEAD = 32,      /* At most, for a flow with many jobs. */
    POOL_AHEAD = 64,        /* To find mail for an address that has none. */
    COMPANIONS_AHEAD = 4,   /* As a multiple of the recipients in one transaction. */
    FIRST_POSTPONINGS = 32, /* See postpone_in_the_way(). */
};

static struct sched *sched_of(const struct sched_flow *flow)
{
    return flow->domain->zone->sched;
}

static struct sched_tenant *tenant_of(const struct sched_flow *flow)
{
    return flow->share->base.tenant;
}

static void set_working(struct sched_flow *flow, bool working)
{
    flow->share->working_flows -= flow->working;
    flow->share->working_flows += working;
    flow->working = working;
}

void flow_touch(struct sched_flow *flow)
{
    if (!flow->to_review)
        TAILQ_INSERT_TAIL(&sched_of(flow)->flows_to_review, flow, review_link);
    flow->to_review = true;
}

static void end_wait(struct sched_flow *flow)
{
    alarm_clear(&sched_of(flow)->alarms, &flow->alarm);
    flow->capped = false;
    if (flow->state == FLOW_ASLEEP)
        flow->state = FLOW_INACTIVE;
    flow_touch(flow);
}

static void on_flow_alarm(struct sched *sched, struct alarm *alarm)
{
    end_wait(CONTAINER_OF(alarm, struct sched_flow, alarm));
}

struct sched_flow *flow_find(const struct sched_zone *zone, const char *domain, const char *name)
{
    const struct domain *found = index_find(&zone->domains, span_of(domain));
    return found != NULL ? index_find(&found->flows, span_of(name)) : NULL;
}

struct sched_flow *flow_get(struct sched_zone *zone, const char *domain_name, const char *name,
                            enum flow_class rank, struct sched_tenant *tenant)
{
    struct domain *domain = domain_get(zone, domain_name);
    struct sched_flow *flow = index_find(&domain->flows, span_of(name));
    if (flow == NULL) {
        size_t size = strlen(name) + 1;
        flow = sched_allocate(zone->sched, sizeof *flow + size);
        memcpy(flow->name, name, size);
        flow->domain = domain;
        flow->rank = rank;
        flow->share = zone_share_hold(zone, tenant);
        if (tenant != NULL)
            LIST_INSERT_HEAD(&tenant->flows, flow, tenant_link);
        set_working(flow, true);
        flow->page = FIRST_PAGE;
        flow->postpone_credit = FIRST_POSTPONINGS;
        flow->alarm.ring = on_flow_alarm;
        TAILQ_INIT(&flow->unrouted);
        index_add(&domain->flows, &flow->entry, span_of(flow->name), flow);
        LIST_INSERT_HEAD(&domain->all_flows, flow, link);
        zone->flow_count++;
        zone->undescribed_flows++;
    }
    flow_touch(flow);
    return flow;
}

void flow_set_relay(struct sched_flow *flow, const char *name)
{
    if (flow->relay == NULL)
        flow->relay = provider_hold(flow->domain->zone, name);
    flow->relay->is_relay = true;
}

static void set_to_claim(struct sched_flow *flow, bool wanted)
{
    struct sched_zone *zone = flow->domain->zone;
    struct rota *rota = &zone->to_claim[flow->rank];
    if (wanted == (flow->to_claim.group != NULL))
        return;
    if (wanted) {
        rota_add(rota, &flow->share->to_claim[flow->rank], &flow->to_claim, false);
        zone->claims_waiting++;
        zone_note_work(zone);
    } else {
        rota_remove(rota, &flow->to_claim);
        zone->claims_waiting--;
    }
}

static void set_to_route(struct sched_flow *flow, bool wanted)
{
    struct sched_zone *zone = flow->domain->zone;
    struct rota *rota = &zone->to_route[flow->rank];
    if (wanted == (flow->to_route.group != NULL))
        return;
    if (wanted) {
        rota_add(rota, &flow->share->to_route[flow->rank], &flow->to_route, false);
        zone_note_work(zone);
    } else {
        rota_remove(rota, &flow->to_route);
    }
}

static void stop_feeding(struct sched_flow *flow)
{
    set_to_claim(flow, false);
    set_to_route(flow, false);
}

static void flow_free(struct sched_flow *flow)
{
    struct domain *domain = flow->domain;
    struct sched *sched = sched_of(flow);
    stop_feeding(flow);
    provider_remove_flow(flow);
    provider_release(flow->relay);
    set_working(flow, false);
    if (tenant_of(flow) != NULL)
        LIST_REMOVE(flow, tenant_link);
    share_release(&flow->share->base);
    alarm_clear(&sched->alarms, &flow->alarm);
    index_remove(&domain->flows, &flow->entry);
    LIST_REMOVE(flow, link);
    domain->zone->flow_count--;
    domain->zone->undescribed_flows--;
    sched_deallocate(sched, flow);
    domain_free_if_unused(domain);
}

/* Mail in memory that has not been given to a sender. */
static size_t waiting(const struct sched_flow *flow)
{
    return flow->unrouted_count + flow->routing + flow->routed;
}

static bool is_in_use(const struct sched_flow *flow)
{
    return flow->routing > 0 || flow->sending > 0 || flow->claiming;
}

void flow_add(struct sched_flow *flow, struct sched_mail *mail)
{
    struct sched *sched = sched_of(flow);
    mail->state = MAIL_UNROUTED;
    mail->flow = flow;
    mail->order = ++sched->last_order;
    if (!flow->has_outcome && waiting(flow) + flow->sending == 0)
        flow->reached_ms = mail->due_ms;
    TAILQ_INSERT_TAIL(&flow->unrouted, mail, link);
    flow->unrouted_count++;
    flow->intake++;
    flow->last_message = mail->message;
    sched->mail_count++;
    if (tenant_of(flow) != NULL)
        tenant_of(flow)->mail_count++;
}

/* It goes back to its old place. */
static void insert_unrouted(struct sched_mail *mail)
{
    struct sched_flow *flow = mail->flow;
    struct sched_mail *later = TAILQ_FIRST(&flow->unrouted);
    while (later != NULL && later->order < mail->order)
        later = TAILQ_NEXT(later, link);
    if (later != NULL)
        TAILQ_INSERT_BEFORE(later, mail, link);
    else
        TAILQ_INSERT_TAIL(&flow->unrouted, mail, link);
    mail->state = MAIL_UNROUTED;
    flow->unrouted_count++;
}

static void remove_unrouted(struct sched_mail *mail)
{
    TAILQ_REMOVE(&mail->flow->unrouted, mail, link);
    mail->flow->unrouted_count--;
}

void flow_put_back(struct sched_mail *mail)
{
    insert_unrouted(mail);
    flow_touch(mail->flow);
}

static void forget(struct sched_mail *mail)
{
    sched_of(mail->flow)->mail_count--;
    if (tenant_of(mail->flow) != NULL)
        tenant_of(mail->flow)->mail_count--;
    *mail = (struct sched_mail){ .message = mail->message, .due_ms = mail->due_ms };
}

void flow_let_go(struct sched_mail *mail)
{
    flow_touch(mail->flow);
    forget(mail);
}

static void take_back_routed(struct sched_flow *flow)
{
    while (!LIST_EMPTY(&flow->queues)) {
        struct sched_mail *last = TAILQ_LAST(&LIST_FIRST(&flow->queues)->mail, mail_list);
        path_remove_mail(last);
        insert_unrouted(last);
    }
}

void flow_unroute(struct sched_flow *flow)
{
    take_back_routed(flow);
    provider_note_held_up(flow, 0);
    end_wait(flow);
}

static void release(struct sched_zone *zone, struct sched_mail *mail, bool again)
{
    sched_emit(
        zone->sched,
        (struct sched_action){ .kind = SCHED_RELEASE, .zone = zone, .mail = mail, .again = again });
}

static void leave_to_store(struct sched_flow *flow, bool again)
{
    stop_feeding(flow);
    take_back_routed(flow);
    for (struct sched_mail *mail; (mail = TAILQ_FIRST(&flow->unrouted)) != NULL;) {
        remove_unrouted(mail);
        forget(mail);
        release(flow->domain->zone, mail, again);
        flow->in_store = flow->behind = true;
    }
}

static void age_counts(struct sched_flow *flow)
{
    int64_t second = sched_of(flow)->now_ms / 1000;
    if (second == flow->second)
        return;
    flow->sent_before = second == flow->second + 1 ? flow->sent : 0;
    flow->sent = 0;
    flow->second = second;
}

void flow_note_sent(struct sched_flow *flow, size_t recipients)
{
    age_counts(flow);
    flow->sent += recipients;
    flow->shares_transactions |= recipients > 1;
    provider_note_held_up(flow, 0);
    flow_touch(flow);
}

static size_t expected_jobs(const struct sched_flow *flow)
{
    int64_t first = lesser(SHARED_FIRST_JOBS, (int64_t)flow->domain->zone->settings.capacity);
    return (size_t)greater(greater(first, 1), (int64_t)flow->jobs);
}

/* Where other nodes could be sending the rest, a flow keeps about what it has lately sent. */
static size_t shared_row_limit(struct sched_flow *flow)
{
    size_t jobs = expected_jobs(flow);
    age_counts(flow);
    return flow->sent + flow->sent_before + SHARED_JOBS_AHEAD * jobs +
           (flow->shares_transactions ? jobs * flow->domain->zone->settings.max_recipients : 0);
}

static bool memory_is_short(const struct sched_flow *flow)
{
    return sched_of(flow)->mail_count > SCHED_MAIL_LIMIT ||
           (tenant_of(flow) != NULL && tenant_of(flow)->mail_count > TENANT_ROWS);
}

static size_t row_limit(struct sched_flow *flow)
{
    size_t active = flow->provider != NULL ? flow->provider->classes[flow->rank].active : 1;
    int64_t limit = greater(USUAL_ROWS, ROWS_PER_JOB * (int64_t)flow->jobs);
    limit = lesser(limit, PROVIDER_ROWS / greater((int64_t)active, 1));
    if (memory_is_short(flow) || limit < LEAST_PAGE)
        limit = LEAST_PAGE;
    if (flow->domain->zone->settings.shared)
        limit = lesser(limit, (int64_t)shared_row_limit(flow));
    return (size_t)limit;
}

static bool lacks_a_source(const struct sched_flow *flow)
{
    size_t sources = flow->domain->zone->settings.sources;
    return sources > 1 && flow->queue_count < sources;
}

/* Mail for an address that is held back must leave room to find some for the others. */
static bool is_full(struct sched_flow *flow)
{
    size_t spare = lacks_a_source(flow) ? POOL_AHEAD + flow->domain->zone->settings.sources : 0;
    return waiting(flow) >= row_limit(flow) + (spare < flow->routed ? spare : flow->routed);
}

static bool must_make_way(const struct sched_flow *flow)
{
    return flow->intake >= TURN_ROWS && provider_has_dormant(flow);
}

/* Whether other nodes had better have new mail. A backlog may be deep, or wide. */
static bool is_surplus(const struct sched_flow *flow, bool joins)
{
    const struct sched_zone *zone = flow->domain->zone;
    if (!zone->settings.shared)
        return false;
    if (joins)
        return waiting(flow) >=
               expected_jobs(flow) * (zone->settings.max_recipients + SHARED_JOBS_AHEAD);
    return waiting(flow) == 0 &&
           zone->flow_count > (1 + SHARED_JOBS_AHEAD) * zone->settings.capacity;
}

/* More mail may make another connection worth opening. */
static void note_more_mail(const struct sched_flow *flow)
{
    const struct path_queue *queue;
    LIST_FOREACH (queue, &flow->queues, link)
        if (queue->path->waiter.obstacle.bound == BOUND_LITTLE_MAIL)
            waiter_wake(&queue->path->waiter);
}

/* Whether the flow would be a new one, of a tenant whose backlog has enough of them. */
static bool is_one_too_many(const struct sched_event *event)
{
    const struct sched_zone *zone = event->zone;
    const struct sched_tenant *tenant = sched_tenant_find(zone->sched, event->flow.tenant);
    const struct zone_share *share = tenant != NULL ? share_find(tenant, &zone->own.base) : NULL;
    size_t most = zone->flow_count > SCHED_FLOWS_LIMIT ? LEAST_TENANT_FLOWS : TENANT_FLOWS;
    return share != NULL && event->flow.rank == FLOW_BULK && share->working_flows >= most &&
           flow_find(zone, event->flow.domain, event->flow.name) == NULL;
}

static struct sched_flow *flow_of_event(const struct sched_event *event)
{
    struct sched_flow *flow =
        flow_get(event->zone, event->flow.domain, event->flow.name, event->flow.rank,
                 sched_tenant_get(event->zone->sched, event->flow.tenant));
    if (event->flow.relay != NULL)
        flow_set_relay(flow, event->flow.relay);
    return flow;
}

void flow_mail_arrived(const struct sched_event *event)
{
    struct sched_zone *zone = event->zone;
    struct sched_mail *mail = event->mail;
    if (!zone->settings.runs || zone->sched->mail_count > 4 * (size_t)SCHED_MAIL_LIMIT ||
        is_one_too_many(event) || zone_has_dormant(zone, event->flow.domain, event->flow.name)) {
        release(zone, mail, true);
        return;
    }
    struct sched_flow *flow = flow_of_event(event);
    flow->in_backlog = false;
    /* More recipients of one message cost little memory, and would share transactions. */
    bool joins = waiting(flow) > 0 && flow->last_message == mail->message && !memory_is_short(flow);
    flow->behind |= !joins && (is_full(flow) || must_make_way(flow));
    flow->behind |= is_surplus(flow, joins);
    if (flow->behind) {
        flow->in_store = true;
        release(zone, mail, true);
    } else {
        flow_add(flow, mail);
    }
    note_more_mail(flow);
}

void flow_rows_due(const struct sched_event *event)
{
    struct sched_zone *zone = event->zone;
    if (!zone->settings.runs || is_one_too_many(event) ||
        zone_has_dormant(zone, event->flow.domain, event->flow.name))
        return;
    struct sched_flow *flow = flow_of_event(event);
    flow->in_store = true;
    flow->in_backlog = event->flow.in_backlog;
}

void flow_claim_ended(struct sched_flow *flow, bool more)
{
    struct sched_zone *zone = flow->domain->zone;
    zone->claiming--;
    flow->share->claiming--;
    zone_note_work(zone);
    flow->claiming = false;
    flow->behind = more;
    if (more) {
        flow->in_store = true;
        flow->page *= 2;
    }
    note_more_mail(flow);
    flow_touch(flow);
}

static void end_routing(struct sched_flow *flow)
{
    flow->routing--;
    flow->domain->zone->routing--;
    zone_note_work(flow->domain->zone);
}

void flow_mail_withdrawn(struct sched_mail *mail)
{
    if (mail->state == MAIL_UNROUTED)
        remove_unrouted(mail);
    else if (mail->state == MAIL_ROUTING)
        end_routing(mail->flow);
    else
        path_remove_mail(mail);
    flow_let_go(mail);
}

void flow_mail_routed(struct sched_mail *mail, const struct sched_route *route)
{
    end_routing(mail->flow);
    path_add_mail(mail, route);
    flow_touch(mail->flow);
}

void flow_mail_unroutable(struct sched_mail *mail, int64_t wait_ms, bool capped)
{
    struct sched_flow *flow = mail->flow;
    struct sched *sched = sched_of(flow);
    end_routing(flow);
    flow_put_back(mail);
    if (wait_ms > 0 && !flow->capped)
        alarm_set(&sched->alarms, &flow->alarm, sched->now_ms + wait_ms);
    flow->capped |= capped;
}

/* A few are routed ahead, so that a connection never waits for a message to be loaded. */
static bool wants_routing(const struct sched_flow *flow)
{
    const struct sched_zone_settings *settings = &flow->domain->zone->settings;
    const struct sched_mail *next = TAILQ_FIRST(&flow->unrouted);
    if (next == NULL || flow->alarm.place != 0)
        return false;
    size_t ahead = (size_t)lesser(1 + (int64_t)flow->jobs, ROUTED_AHEAD);
    if (lacks_a_source(flow))
        ahead = POOL_AHEAD + settings->sources;
    if (next->message == flow->routed_message)
        ahead += COMPANIONS_AHEAD * (settings->max_recipients - 1);
    return flow->routing + flow->routed < ahead;
}

static bool wants_claim(struct sched_flow *flow)
{
    const struct sched_zone *zone = flow->domain->zone;
    /* Other nodes may be free for the rest, while this one has enough to fill its zone. */
    if (zone->settings.shared && waiting(flow) > 0 &&
        zone->busy + waiting(flow) > zone->settings.capacity)
        return false;
    return flow->in_store && !flow->claiming && !must_make_way(flow) && !is_full(flow) &&
           (!flow->behind || flow->unrouted_count <= flow->page / 2);
}

static const struct scope *rate_that_holds(const struct path_queue *queue)
{
    const struct obstacle *obstacle = queue_obstacle(queue);
    if (obstacle->bound != BOUND_MESSAGE_RATE && obstacle->bound != BOUND_SLOWDOWN)
        return NULL;
    return obstacle->limiter == queue->domain_rate.limiter ? &queue->domain_rate
                                                           : &queue->path->scopes[SCOPE_PROVIDER];
}

/* One address at its rate must not hold up its pool, so mail that is in the way of a free address
 * goes back to the store. Only mail that does leave by another address earns the credit for more.
 * Otherwise a backlog that is all on one address would be rewritten for nothing. */
static void postpone_in_the_way(struct sched_flow *flow)
{
    if (flow->postpone_credit == 0 || flow->unrouted_count == 0 || flow->routed < POOL_AHEAD ||
        !lacks_a_source(flow))
        return;
    struct path_queue *each, *longest = NULL;
    LIST_FOREACH (each, &flow->queues, link)
        if (rate_that_holds(each) != NULL && (longest == NULL || each->length > longest->length))
            longest = each;
    if (longest == NULL)
        return;
    struct sched_zone *zone = flow->domain->zone;
    struct sched_mail *mail = TAILQ_LAST(&longest->mail, mail_list);
    int64_t wait_ms = scope_book_ms(zone->sched, rate_that_holds(longest));
    flow->postpone_credit--;
    path_remove_mail(mail);
    flow_let_go(mail);
    sched_emit(zone->sched,
               (struct sched_action){
                   .kind = SCHED_POSTPONE, .zone = zone, .mail = mail, .wait_ms = wait_ms });
}

static void follow_domain(struct sched_flow *flow)
{
    struct provider *provider = flow->relay != NULL ? flow->relay : flow->domain->provider;
    if (flow->provider == provider)
        return;
    provider_remove_flow(flow);
    provider_add_flow(provider, flow);
}

/* Its mail returns to the store. Where there are too many flows, a search finds it again. */
static void rest(struct sched_flow *flow)
{
    bool dropped = !is_in_use(flow) && flow->domain->zone->flow_count > SCHED_FLOWS_LIMIT;
    provider_deactivate(flow);
    leave_to_store(flow, !dropped);
    if (dropped)
        flow_free(flow);
}

static void go_dormant(struct sched_flow *flow)
{
    provider_deactivate(flow);
    if (is_in_use(flow)) {
        leave_to_store(flow, true);
        return;
    }
    leave_to_store(flow, provider_keep_dormant(flow));
    flow_free(flow);
}

static void review_described(struct sched_flow *flow)
{
    follow_domain(flow);
    set_working(flow, !flow->domain->paused && !flow->capped && flow->state != FLOW_ASLEEP);
    if (!flow->working) {
        rest(flow);
    } else if (flow->provider->paused ||
               (flow->state == FLOW_INACTIVE && !provider_activate(flow)) ||
               (must_make_way(flow) && waiting(flow) == 0 && !is_in_use(flow))) {
        go_dormant(flow);
    } else {
        if (!wants_routing(flow))
            postpone_in_the_way(flow);
        set_to_claim(flow, wants_claim(flow));
        set_to_route(flow, wants_routing(flow));
    }
}

void flow_review(struct sched_flow *flow)
{
    TAILQ_REMOVE(&sched_of(flow)->flows_to_review, flow, review_link);
    flow->to_review = false;
    bool paused = tenant_of(flow) != NULL && tenant_of(flow)->paused;
    if (!flow->domain->zone->settings.runs || paused) {
        leave_to_store(flow, !paused);
        flow->in_store = flow->behind = false;
    }
    if (waiting(flow) == 0 && !flow->in_store) {
        stop_feeding(flow);
        if (!is_in_use(flow))
            flow_free(flow);
    } else if (flow->domain->zone->settings.runs &&
               domain_is_described(flow->domain, !flow->in_backlog)) {
        review_described(flow);
    } else {
        stop_feeding(flow);
    }
}

bool zone_route_next(struct sched_zone *zone)
{
    struct rota_member *next = NULL;
    for (int rank = 0; next == NULL && rank < FLOW_CLASSES; rank++)
        next = rota_first(&zone->to_route[rank]);
    if (next == NULL || zone->routing >= ROUTING_AT_ONCE)
        return false;
    struct sched_flow *flow = CONTAINER_OF(next, struct sched_flow, to_route);
    struct sched_mail *mail = TAILQ_FIRST(&flow->unrouted);
    rota_pass(&zone->to_route[flow->rank], next);
    set_to_route(flow, false);
    remove_unrouted(mail);
    mail->state = MAIL_ROUTING;
    flow->routed_message = mail->message;
    flow->routing++;
    zone->routing++;
    flow_touch(flow);
    sched_emit(zone->sched,
               (struct sched_action){ .kind = SCHED_ROUTE, .zone = zone, .mail = mail });
    return true;
}

/* Flows are paged in no faster than they are served, unless what waits is all other tenants'. */
static struct sched_flow *next_to_claim(struct sched_zone *zone, enum flow_class rank)
{
    struct rota_member *next = rota_first(&zone->to_claim[rank]);
    if (next == NULL)
        return NULL;
    struct sched_flow *flow = CONTAINER_OF(next, struct sched_flow, to_claim);
    bool left_out = zone->contenders > 0 &&
                    flow->share->queues + flow->share->jobs + flow->share->claiming == 0;
    rota_pass_group(&zone->to_claim[rank], next->group);
    size_t ahead = zone->providers_in_turn[rank] + (zone->settings.shared ? zone->claiming : 0);
    size_t most = zone->settings.capacity + (zone->settings.shared ? 0 : CLAIMS_AHEAD);
    return ahead <= most || left_out ? flow : NULL;
}

bool zone_claim_next(struct sched_zone *zone)
{
    if (zone->claims_waiting == 0 || zone->claiming >= CLAIMS_AT_ONCE)
        return false;
    struct sched_flow *flow = next_to_claim(zone, FLOW_URGENT);
    if (flow == NULL)
        flow = next_to_claim(zone, zone->claim_bulk_next ? FLOW_BULK : FLOW_ORDINARY);
    if (flow == NULL)
        flow = next_to_claim(zone, zone->claim_bulk_next ? FLOW_ORDINARY : FLOW_BULK);
    if (flow == NULL)
        return false;
    zone->claim_bulk_next = flow->rank != FLOW_BULK;
    set_to_claim(flow, false);
    flow->page = (size_t)lesser((int64_t)flow->page, (int64_t)row_limit(flow));
    flow->in_store = false;
    flow->claiming = true;
    zone->claiming++;
    flow->share->claiming++;
    sched_emit(zone->sched, (struct sched_action){ .kind = SCHED_CLAIM,
                                                   .zone = zone,
                                                   .domain = flow->domain->name,
                                                   .name = flow->name,
                                                   .claim = { flow, flow->page } });
    return true;
}
