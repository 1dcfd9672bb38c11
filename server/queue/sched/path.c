/* server/queue/sched/path.c - routed mail, the order in which it has its turns, and its waits.
 *
 * A path is in turn while it does not wait and has a queue that does not. It then stands in the
 * class of its most pressing queue. Urgent mail comes first; ordinary and bulk mail alternate.
 * Within a class tenants take turns, and within a tenant its queues do. */
#include <string.h>

#include "server/queue/sched/model.h"

static void leave_turn(struct path *path)
{
    struct sched_zone *zone = path->zone;
    enum flow_class rank = path->turn_class;
    if (!path->in_turn)
        return;
    path->in_turn = false;
    zone->paths_in_turn--;
    TAILQ_REMOVE(&path->provider->classes[rank].turns, path, turn_link);
    if (TAILQ_EMPTY(&path->provider->classes[rank].turns)) {
        TAILQ_REMOVE(&zone->turns[rank], path->provider, turn_links[rank]);
        zone->providers_in_turn[rank]--;
        zone_note_work(zone); /* A claim may have waited for that. */
    }
}

/* Of the next two tenants on the path, the one that its provider has served least lately. */
static const struct provider_share *neediest(const struct path *path)
{
    const struct path_queue *next = path_next_queue(path);
    const struct path_queue *other = queue_of(rota_next_group(&next->ready));
    if (other != NULL && other->flow->provider_share->served < next->flow->provider_share->served)
        next = other;
    return next->flow->provider_share;
}

static bool goes_after(const struct path *path, const struct path *other)
{
    const struct provider_share *own = neediest(path), *theirs = neediest(other);
    return own->base.tenant != theirs->base.tenant ? own->served > theirs->served
                                                   : path->waiter.served > other->waiter.served;
}

/* One closed connection wakes the waiters of several limits, in no fair order. */
static void line_up(struct path_list *turns, struct path *path)
{
    struct path *earlier = TAILQ_LAST(turns, path_list);
    while (earlier != NULL && goes_after(earlier, path))
        earlier = TAILQ_PREV(earlier, path_list, turn_link);
    if (earlier != NULL)
        TAILQ_INSERT_AFTER(turns, earlier, path, turn_link);
    else
        TAILQ_INSERT_HEAD(turns, path, turn_link);
}

static void join_turn(struct path *path, enum flow_class rank, bool first)
{
    struct sched_zone *zone = path->zone;
    struct provider *provider = path->provider;
    if (TAILQ_EMPTY(&provider->classes[rank].turns)) {
        TAILQ_INSERT_TAIL(&zone->turns[rank], provider, turn_links[rank]);
        zone->providers_in_turn[rank]++;
    }
    if (first) {
        TAILQ_REMOVE(&zone->turns[rank], provider, turn_links[rank]);
        TAILQ_INSERT_HEAD(&zone->turns[rank], provider, turn_links[rank]);
        TAILQ_INSERT_HEAD(&provider->classes[rank].turns, path, turn_link);
    } else {
        line_up(&provider->classes[rank].turns, path);
    }
    path->in_turn = true;
    path->turn_class = rank;
    zone->paths_in_turn++;
    zone_note_work(zone);
}

static bool waits_for_slot(const struct obstacle *obstacle)
{
    return obstacle->bound == BOUND_CONNECTIONS || obstacle->bound == BOUND_WINDOW ||
           obstacle->bound == BOUND_LEVEL || obstacle->bound == BOUND_CEILING;
}

static void end_wait(struct waiter *waiter)
{
    struct obstacle *obstacle = &waiter->obstacle;
    struct sched_zone *zone = waiter->path->zone;
    if (obstacle->list != NULL)
        TAILQ_REMOVE(obstacle->list, waiter, link);
    if (waits_for_slot(obstacle))
        obstacle->limiter->waiting_for_slot--;
    if (obstacle->bound == BOUND_SHARE)
        LIST_REMOVE(waiter->queue, standing_back_link);
    zone->waiting_for_room -= obstacle->bound == BOUND_ZONE;
    alarm_clear(&zone->sched->alarms, &waiter->alarm);
    *obstacle = (struct obstacle){ .bound = BOUND_NONE };
}

static void update_turn(struct path *path, bool first)
{
    int rank = 0;
    while (rank < FLOW_CLASSES && rota_first(&path->ready[rank]) == NULL)
        rank++;
    if (rank == FLOW_CLASSES)
        end_wait(&path->waiter);
    bool wanted = rank < FLOW_CLASSES && path->waiter.obstacle.bound == BOUND_NONE;
    if (wanted && path->in_turn && path->turn_class == (enum flow_class)rank && !first)
        return;
    leave_turn(path);
    if (wanted)
        join_turn(path, (enum flow_class)rank, first);
}

static void make_ready(struct path_queue *queue, bool first)
{
    enum flow_class rank = queue->flow->rank;
    rota_add(&queue->path->ready[rank], &queue->share->ready[rank], &queue->ready, first);
}

static void wake(struct waiter *waiter, bool first)
{
    struct path_queue *queue = waiter->queue;
    if (waiter->obstacle.bound == BOUND_NONE)
        return;
    limiter_reserve(waiter);
    end_wait(waiter);
    struct sched_zone *zone = waiter->path->zone;
    if (waiter->served < zone->first_woken)
        zone->first_woken = waiter->served;
    zone_note_work(zone);
    if (queue != NULL)
        make_ready(queue, first || TAILQ_FIRST(&queue->mail)->needs_new_slot);
    update_turn(waiter->path, first);
}

void waiter_wake(struct waiter *waiter)
{
    wake(waiter, false);
}

static void on_waiter_alarm(struct sched *sched, struct alarm *alarm)
{
    waiter_wake(CONTAINER_OF(alarm, struct waiter, alarm));
}

void waiters_wake(struct waiter_list *list)
{
    while (!TAILQ_EMPTY(list))
        wake(TAILQ_FIRST(list), false);
}

void waiters_wake_first(struct waiter_list *list)
{
    while (!TAILQ_EMPTY(list))
        wake(TAILQ_LAST(list, waiter_list), true);
}

void waiter_wait(struct waiter *waiter, struct obstacle obstacle)
{
    struct path_queue *queue = waiter->queue;
    struct sched_zone *zone = waiter->path->zone;
    if (queue != NULL) {
        rota_remove(&queue->path->ready[queue->flow->rank], &queue->ready);
        queue->path->queue_bound = obstacle.bound;
    }
    end_wait(waiter);
    waiter->obstacle = obstacle;
    if (obstacle.list != NULL)
        TAILQ_INSERT_TAIL(obstacle.list, waiter, link);
    if (waits_for_slot(&obstacle))
        obstacle.limiter->waiting_for_slot++;
    zone->waiting_for_room += obstacle.bound == BOUND_ZONE;
    if (obstacle.until_ms != 0)
        alarm_set(&zone->sched->alarms, &waiter->alarm, obstacle.until_ms);
    update_turn(waiter->path, false);
}

const struct obstacle *queue_obstacle(const struct path_queue *queue)
{
    return queue->waiter.obstacle.bound != BOUND_NONE ? &queue->waiter.obstacle
                                                      : &queue->path->waiter.obstacle;
}

struct path *zone_next_path(const struct sched_zone *zone)
{
    const enum flow_class order[] = { FLOW_URGENT, zone->bulk_is_next ? FLOW_BULK : FLOW_ORDINARY,
                                      zone->bulk_is_next ? FLOW_ORDINARY : FLOW_BULK };
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        const struct provider *provider = TAILQ_FIRST(&zone->turns[order[i]]);
        if (provider != NULL)
            return TAILQ_FIRST(&provider->classes[order[i]].turns);
    }
    return NULL;
}

struct path_queue *path_next_queue(const struct path *path)
{
    struct rota_member *next = rota_first(&path->ready[FLOW_URGENT]);
    if (next == NULL)
        next = rota_first(&path->ready[path->bulk_is_next ? FLOW_BULK : FLOW_ORDINARY]);
    if (next == NULL)
        next = rota_first(&path->ready[path->bulk_is_next ? FLOW_ORDINARY : FLOW_BULK]);
    return queue_of(next);
}

void path_note_served(struct path_queue *queue)
{
    struct path *path = queue->path;
    struct sched_zone *zone = path->zone;
    enum flow_class rank = queue->flow->rank, turn = path->turn_class;
    rota_pass(&path->ready[rank], &queue->ready);
    queue->waited_for_allowance = false;
    path->bulk_is_next = rank != FLOW_BULK;
    queue->waiter.served = path->waiter.served = ++zone->sched->last_order;
    queue->flow->provider_share->served = queue->waiter.served;
    queue->waiter.served_ms = path->waiter.served_ms = zone->sched->now_ms;
    if (!path->in_turn)
        return;
    zone->bulk_is_next = turn != FLOW_BULK;
    TAILQ_REMOVE(&path->provider->classes[turn].turns, path, turn_link);
    TAILQ_INSERT_TAIL(&path->provider->classes[turn].turns, path, turn_link);
    TAILQ_REMOVE(&zone->turns[turn], path->provider, turn_links[turn]);
    TAILQ_INSERT_TAIL(&zone->turns[turn], path->provider, turn_links[turn]);
}

static bool limits_connections(const struct sched_limits *limits)
{
    return limits->connections > 0 || limits->connection_gap_ms > 0 ||
           limits->messages_per_connection > 0;
}

/* Valid until the next key is made. It begins with the site and the source, each with its NUL. */
static struct span path_key(const struct domain *domain, const struct sched_route *route)
{
    struct buf *key = &domain->zone->sched->key;
    const char *parts[] = { route->site, route->source, route->other_source, route->provider,
                            limits_connections(&route->domain_limits) ? domain->name : "" };
    buf_clear(key);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        buf_append(key, (struct span){ parts[i], strlen(parts[i]) + 1 });
    buf_append(key, KEY_OF(route->port));
    return buf_peek(key);
}

bool path_is_for(const struct path *path, const struct domain *domain,
                 const struct sched_route *route)
{
    return span_equal(path->entry.key, path_key(domain, route));
}

static struct path *path_new(struct domain *domain, const struct sched_route *route,
                             struct span key)
{
    struct sched_zone *zone = domain->zone;
    struct sched *sched = zone->sched;
    struct path *path = sched_allocate(sched, sizeof *path + key.len);
    key.ptr = memcpy(path->key, key.ptr, key.len);
    path->zone = zone;
    path->provider = provider_hold(zone, route->provider);
    path->site = path->key;
    path->source = path->site + strlen(path->site) + 1;
    path->round_trip_ms = -1;
    path->waiter = (struct waiter){ .path = path,
                                    .served = ++sched->last_order,
                                    .served_ms = sched->now_ms,
                                    .alarm.ring = on_waiter_alarm };
    TAILQ_INIT(&path->idle);
    index_add(&zone->paths, &path->entry, key, path);
    LIST_INSERT_HEAD(&path->provider->paths, path, link);

    if (limits_connections(&route->domain_limits))
        path->scopes[SCOPE_DOMAIN].limiter =
            limiter_hold(sched, SCOPE_DOMAIN, route->source, domain->name);
    path->scopes[SCOPE_PROVIDER].limiter =
        limiter_hold(sched, SCOPE_PROVIDER, route->source, route->provider);
    path->scopes[SCOPE_SITE].limiter = limiter_hold_site(sched, route);
    return path;
}

static void set_limits(struct scope *scope, struct sched_limits limits)
{
    scope->limits = limits;
    scope->limiter->limited = limits_connections(&limits) || limits.message_gap_ms > 0;
}

/* Of the site's domains, the one that the settings trust with the most connections counts. */
static void take_limits(struct path *path, const struct sched_route *route)
{
    struct sched_limits *site = &path->scopes[SCOPE_SITE].limits;
    uint64_t generation = path->zone->sched->generation;
    if (path->generation != generation || route->widest_window > site->connections)
        site->connections = route->widest_window;
    path->generation = generation;
    window_note_ceiling(path);
    path->first_window = route->first_window;
    set_limits(&path->scopes[SCOPE_PROVIDER], route->provider_limits);
    if (path->scopes[SCOPE_DOMAIN].limiter != NULL) {
        set_limits(&path->scopes[SCOPE_DOMAIN], route->domain_limits);
        path->scopes[SCOPE_DOMAIN].limits.message_gap_ms = 0; /* Its queues see to that. */
    }
    path->messages_per_connection = route->messages_per_connection;
    for (int i = 0; i < SCOPES; i++) {
        int64_t most = path->scopes[i].limits.messages_per_connection;
        if (most > 0)
            path->messages_per_connection = lesser(path->messages_per_connection, most);
    }
}

void path_free_if_unused(struct path *path)
{
    struct sched_zone *zone = path->zone;
    if (path->queue_count > 0 || path->slot_count > 0)
        return;
    for (int i = 0; i < SCOPES; i++)
        limiter_release(zone->sched, path->scopes[i].limiter);
    index_remove(&zone->paths, &path->entry);
    LIST_REMOVE(path, link);
    provider_release(path->provider);
    sched_deallocate(zone->sched, path);
}

static struct path_queue *queue_get(struct sched_flow *flow, struct path *path,
                                    const struct sched_route *route)
{
    struct sched *sched = path->zone->sched;
    struct path_queue *queue;
    LIST_FOREACH (queue, &flow->queues, link)
        if (queue->path == path)
            return queue;
    queue = sched_allocate(sched, sizeof *queue);
    queue->flow = flow;
    queue->path = path;
    queue->waiter = (struct waiter){ .path = path,
                                     .queue = queue,
                                     .served = ++sched->last_order,
                                     .served_ms = sched->now_ms,
                                     .alarm.ring = on_waiter_alarm };
    TAILQ_INIT(&queue->mail);
    if (route->domain_limits.message_gap_ms > 0) {
        queue->domain_rate.limiter =
            limiter_hold(sched, SCOPE_DOMAIN, route->source, flow->domain->name);
        set_limits(&queue->domain_rate, route->domain_limits);
    }
    LIST_INSERT_HEAD(&flow->queues, queue, link);
    flow->queue_count++;
    path->queue_count++;
    zone_share_count(flow, 1, 0);
    queue->share = share_hold(flow->share->base.tenant, &path->own.base, sizeof *queue->share);
    if (queue->share->base.references == 1)
        TAILQ_INIT(&queue->share->for_allowance);
    make_ready(queue, false);
    return queue;
}

void path_add_mail(struct sched_mail *mail, const struct sched_route *route)
{
    struct sched_flow *flow = mail->flow;
    struct span key = path_key(flow->domain, route);
    struct path *path = index_find(&flow->domain->zone->paths, key);
    if (path == NULL)
        path = path_new(flow->domain, route, key);
    take_limits(path, route);

    struct path_queue *queue = queue_get(flow, path, route);
    struct sched_mail *earlier = TAILQ_LAST(&queue->mail, mail_list);
    while (earlier != NULL && earlier->order > mail->order)
        earlier = TAILQ_PREV(earlier, mail_list, link);
    if (earlier != NULL)
        TAILQ_INSERT_AFTER(&queue->mail, earlier, mail, link);
    else
        TAILQ_INSERT_HEAD(&queue->mail, mail, link);
    mail->state = MAIL_ROUTED;
    mail->queue = queue;
    queue->length++;
    flow->routed++;
    path->routed++;

    /* These two waits depend on what mail there is. */
    enum sched_bound bound = path->waiter.obstacle.bound;
    if (bound == BOUND_LITTLE_MAIL || bound == BOUND_DOWN)
        end_wait(&path->waiter);
    update_turn(path, false);
}

void path_remove_mail(struct sched_mail *mail)
{
    struct path_queue *queue = mail->queue;
    struct sched_flow *flow = queue->flow;
    struct path *path = queue->path;
    TAILQ_REMOVE(&queue->mail, mail, link);
    mail->queue = NULL;
    flow->routed--;
    path->routed--;
    if (--queue->length > 0)
        return;
    if (queue->waiter.obstacle.bound == BOUND_NONE)
        rota_remove(&path->ready[flow->rank], &queue->ready);
    end_wait(&queue->waiter);
    share_release(&queue->share->base);
    zone_share_count(flow, -1, 0);
    limiter_release(path->zone->sched, queue->domain_rate.limiter);
    LIST_REMOVE(queue, link);
    flow->queue_count--;
    path->queue_count--;
    sched_deallocate(path->zone->sched, queue);
    update_turn(path, false);
    path_free_if_unused(path);
}
