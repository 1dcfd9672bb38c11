#include "server/queue/sched/model.h"

struct zone_view sched_view_zone(const struct sched_zone *zone, int64_t now_ms)
{
    size_t lined_up = zone->undescribed_flows + zone->claims_waiting;
    for (int rank = 0; rank < FLOW_CLASSES; rank++)
        lined_up += zone->providers_in_turn[rank];
    /* Tenants' flows have a bound of their own, and must not stop the search for others' mail. */
    if (zone->own.base.references < zone->flow_count)
        lined_up = (size_t)lesser((int64_t)lined_up, (int64_t)zone->own.base.references);
    return (struct zone_view){
        .flows = zone->flow_count,
        .claiming = zone->claiming,
        .routing = zone->routing,
        .sending = zone->jobs,
        .connections = zone->slot_count,
        .unrecorded = zone->unrecorded,
        .lined_up = lined_up,
        .full = zone_is_full(zone),
        .throttled_ms = pace_wait_ms(&zone->throttle, zone->settings.throttle_gap_ms, now_ms),
    };
}

static struct limiter_view view_limiter(const struct sched *sched, const struct limiter *limiter)
{
    struct limiter_view view = { .name = limiter->entry.key,
                                 .connections = limiter->slots,
                                 .slow_gap_ms = limiter_slow_gap_ms(sched, limiter),
                                 .holds_mail = !TAILQ_EMPTY(&limiter->waiters) };
    struct span word = span_cut(&view.name, ' ');
    view.kind = span_cut(&word, ':');
    view.source = span_cut(&view.name, ' ');
    return view;
}

static enum sched_bound bound_of(const struct path *path)
{
    if (path->waiter.obstacle.bound != BOUND_NONE)
        return path->waiter.obstacle.bound;
    if (path->in_turn)
        return BOUND_ZONE;
    if (path->scopes[SCOPE_SITE].limiter->window.down_since_ms != 0)
        return BOUND_DOWN;
    return path->routed > 0 ? path->queue_bound : BOUND_NONE;
}

static struct site_view view_site(const struct path *path)
{
    return (struct site_view){
        .zone = path->zone->name,
        .provider = path->provider->name,
        .site = path->site,
        .source = path->source,
        .connections = (int64_t)path->slot_count,
        .window = window_size(path),
        .level = path->scopes[SCOPE_SITE].limiter->window.level,
        .round_trip_ms = path->round_trip_ms,
        .messages_per_connection =
            (double)path->messages_sent / (double)greater(path->connections_opened, 1),
        .bound = bound_of(path),
    };
}

static struct wait_view view_obstacle(const struct path *path, const struct obstacle *obstacle)
{
    struct wait_view view = { .bound = obstacle->bound,
                              .until_ms = obstacle->until_ms,
                              .site = view_site(path) };
    if (obstacle->limiter != NULL)
        view.limiter = view_limiter(path->zone->sched, obstacle->limiter);
    return view;
}

/* Mail that has no route yet is behind its flow's routed mail, or else behind its provider's. */
static struct wait_view view_flow(const struct sched_flow *flow, const struct sched_mail *mail)
{
    const struct path_queue *queue =
        mail != NULL && mail->state == MAIL_ROUTED ? mail->queue : LIST_FIRST(&flow->queues);
    if (queue != NULL)
        return view_obstacle(queue->path, queue_obstacle(queue));
    if (flow->capped)
        return (struct wait_view){ .bound = BOUND_WARMUP, .until_ms = flow->alarm.at_ms };
    if (flow->state != FLOW_ASLEEP)
        return (struct wait_view){ .bound = BOUND_NONE };
    return (struct wait_view){
        .bound = BOUND_MESSAGE_RATE,
        .until_ms = flow->alarm.at_ms,
        .limiter = { SPAN("domain"), SPAN(""), span_of(flow->domain->name) },
    };
}

static struct wait_view view_dormant(const struct provider *provider)
{
    const struct path *path;
    if (provider != NULL)
        LIST_FOREACH (path, &provider->paths, link)
            if (path->waiter.obstacle.bound != BOUND_NONE)
                return view_obstacle(path, &path->waiter.obstacle);
    return (struct wait_view){ .bound = BOUND_NONE };
}

struct wait_view sched_view_wait(const struct sched_zone *zone, const char *domain,
                                 const char *name, const struct sched_mail *mail)
{
    const struct sched_flow *flow = flow_find(zone, domain, name);
    if (flow == NULL)
        return view_dormant(zone_dormant_provider(zone, domain));
    struct wait_view view = view_flow(flow, mail);
    view.max_attempts = flow->domain->max_attempts;
    if (view.max_attempts > 0 && flow->domain->attempts >= view.max_attempts)
        view.bound = BOUND_ATTEMPTS;
    else if (zone->settings.relay == NULL && flow->domain->hosts == NULL)
        view.bound = BOUND_LOOKUP;
    return view;
}

const char *sched_view_provider(const struct sched_zone *zone, const char *domain)
{
    const struct domain *found = index_find(&zone->domains, span_of(domain));
    const struct provider *provider =
        found != NULL ? found->provider : zone_dormant_provider(zone, domain);
    return provider != NULL ? provider->name : NULL;
}

void sched_each_limiter(const struct sched *sched,
                        void (*visit)(void *arg, const struct limiter_view *limiter), void *arg)
{
    const struct limiter *limiter;
    LIST_FOREACH (limiter, &sched->all_limiters, link) {
        struct limiter_view view = view_limiter(sched, limiter);
        if (limiter->limited || view.slow_gap_ms > 0)
            visit(arg, &view);
    }
}

static void each_site_of(const struct provider *provider,
                         void (*visit)(void *arg, const struct site_view *site), void *arg)
{
    const struct path *path;
    LIST_FOREACH (path, &provider->paths, link) {
        struct site_view view = view_site(path);
        visit(arg, &view);
    }
}

void sched_each_site(const struct sched *sched,
                     void (*visit)(void *arg, const struct site_view *site), void *arg)
{
    const struct sched_zone *zone;
    const struct provider *provider;
    LIST_FOREACH (zone, &sched->zones, link)
        LIST_FOREACH (provider, &zone->all_providers, link)
            each_site_of(provider, visit, arg);
}

void sched_each_full_domain(const struct sched_zone *zone,
                            void (*visit)(void *arg, const char *domain), void *arg)
{
    const struct domain *domain;
    LIST_FOREACH (domain, &zone->all_domains, link)
        if (domain->max_attempts > 0 && domain->attempts >= domain->max_attempts)
            visit(arg, domain->name);
}

size_t sched_object_count(const struct sched *sched)
{
    return sched->object_count;
}
