/* server/queue/sched/turn.c - one turn: the next mail gets a slot, or is told what to wait for.
 *
 * Where paths compete for connections, a slot stays with its path for a few messages, and is then
 * closed to make way. Where a full zone has stalled, the jobs that hang stop counting against it,
 * so that other providers' mail can pass them. */
#include "server/queue/sched/model.h"

enum {
    SLOT_TURN = 10, /* Messages, before a slot makes way. */
    UNRECORDED_SLACK = 16,
    HELD_UP_MS = 1000, /* A flow that waits this long for its own domain may be put to sleep. */

    /* Opening a connection takes about as long as sending this many messages on an open one. */
    MAIL_PER_SLOT = 3,
    DIAL_ROUND_TRIPS = 10, /* Ample for one, with TLS. */
    LONGEST_PATIENCE_MS = 1000,

    STALL_MS = 300,
    SMALL_ZONE = 5,    /* Below this, only a provider with several connections is a stall. */
    SPARE_DIVISOR = 4, /* For a provider's share of the spare connections, once it takes mail. */
};

static const struct obstacle none = { .bound = BOUND_NONE };

static bool is_clear(struct obstacle obstacle)
{
    return obstacle.bound == BOUND_NONE;
}

static bool has_room(const struct sched_zone *zone)
{
    return zone->slot_count < zone_slot_limit(zone);
}

bool zone_is_full(const struct sched_zone *zone)
{
    return !has_room(zone) && TAILQ_EMPTY(&zone->idle);
}

static struct obstacle queue_limit(struct path_queue *queue, const struct slot *slot)
{
    struct domain *domain = queue->flow->domain;
    if (domain->max_attempts > 0 && domain->attempts >= domain->max_attempts &&
        (slot == NULL || !slot_serves(slot, domain)))
        return (struct obstacle){ .bound = BOUND_ATTEMPTS, .list = &domain->for_attempt };
    struct obstacle obstacle = allowance_obstacle(queue, slot == NULL);
    if (is_clear(obstacle))
        obstacle = scope_message_obstacle(domain->zone->sched, &queue->domain_rate);
    return is_clear(obstacle) ? scope_reserved_obstacle(&queue->domain_rate, domain->zone, false)
                              : obstacle;
}

static struct obstacle reservations(const struct path *path, bool needs_slot)
{
    struct obstacle obstacle = none;
    for (int i = 0; is_clear(obstacle) && i < SCOPES; i++)
        obstacle = scope_reserved_obstacle(&path->scopes[i], path->zone, needs_slot);
    return obstacle;
}

static bool has_more_mail_than(const struct path *path, size_t count)
{
    size_t found = path->routed;
    for (int rank = 0; rank < FLOW_CLASSES; rank++)
        for (const struct path_queue *queue = queue_of(rota_first(&path->ready[rank]));
             queue != NULL; queue = queue_of(rota_next(&queue->ready))) {
            found += queue->flow->unrouted_count + queue->flow->routing;
            if (found > count || queue->flow->behind)
                return true;
        }
    return false;
}

/* Whether the open connections will have taken the mail before another would be ready. They get
 * only a few round trips to show it, so mail does not wait behind one that hangs. */
static struct obstacle little_mail(const struct path_queue *queue)
{
    const struct path *path = queue->path;
    const struct sched_flow *flow = queue->flow;
    bool dialing = path->scopes[SCOPE_SITE].limiter->window.dialing > 0;
    int64_t round_trips = dialing ? DIAL_ROUND_TRIPS : MAIL_PER_SLOT;
    int64_t patience_ms =
        path->round_trip_ms >= 0 ? round_trips * path->round_trip_ms : LONGEST_PATIENCE_MS;
    int64_t until_ms = path->progress_ms + lesser(patience_ms, LONGEST_PATIENCE_MS);
    if (path->slot_count == 0 || path->messages_per_connection == 1 || flow->rank == FLOW_URGENT ||
        until_ms <= path->zone->sched->now_ms ||
        has_more_mail_than(path, MAIL_PER_SLOT * path->slot_count))
        return none;
    return (struct obstacle){ .bound = BOUND_LITTLE_MAIL, .until_ms = until_ms };
}

static struct obstacle stall_limit(const struct path *path)
{
    struct sched_zone *zone = path->zone;
    const struct provider *provider = path->provider;
    int64_t share =
        provider->takes_mail ? greater(2, (int64_t)zone->settings.capacity / SPARE_DIVISOR) : 1;
    if (zone->stalled == 0 || zone->busy < zone->settings.capacity ||
        (provider->stalled == 0 && (int64_t)provider->busy < share))
        return none;
    return (struct obstacle){ .bound = BOUND_ZONE_STALLED, .list = &zone->for_spare };
}

/* Closes an idle slot of the limiter, unless one is being closed for each waiter already. */
static struct obstacle after_making_room(struct obstacle obstacle)
{
    const struct limiter *limiter = obstacle.limiter;
    const struct slot_scope *idle = TAILQ_FIRST(&limiter->idle);
    if (idle != NULL && limiter->closing <= limiter->waiting_for_slot)
        slot_close(idle->slot);
    return obstacle;
}

static struct obstacle slot_limits(struct path *path)
{
    for (const struct scope *scope = path->scopes; scope < path->scopes + SCOPE_SITE; scope++) {
        struct limiter *limiter = scope->limiter;
        if (scope->limits.connections > 0 && limiter->slots >= scope->limits.connections)
            return (struct obstacle){ BOUND_CONNECTIONS, &limiter->waiters, limiter, 0 };
    }
    return window_obstacle(path);
}

static struct obstacle zone_limit(struct sched_zone *zone)
{
    if (has_room(zone))
        return none;
    if (!TAILQ_EMPTY(&zone->idle) && zone->closing <= zone->waiting_for_room)
        slot_close(TAILQ_FIRST(&zone->idle));
    return (struct obstacle){ .bound = BOUND_ZONE, .list = &zone->for_room };
}

static struct obstacle permits(struct path *path, enum sched_permit permit)
{
    struct obstacle obstacle = none;
    for (int i = 0; is_clear(obstacle) && i < SCOPES; i++)
        obstacle = scope_permit_obstacle(path->zone->sched, &path->scopes[i], permit);
    return obstacle;
}

/* Nothing is closed for a path that could not use the room. */
static struct obstacle new_slot_obstacle(struct path_queue *queue)
{
    struct path *path = queue->path;
    struct obstacle obstacle = none;
    for (int i = 0; is_clear(obstacle) && i < SCOPE_SITE; i++)
        obstacle = scope_connection_obstacle(path->zone->sched, &path->scopes[i]);
    if (is_clear(obstacle))
        obstacle = stall_limit(path);
    if (!is_clear(obstacle))
        return obstacle;
    obstacle = slot_limits(path);
    if (!is_clear(obstacle))
        return after_making_room(obstacle);
    obstacle = reservations(path, true);
    if (!is_clear(obstacle))
        return obstacle;
    if (!TAILQ_FIRST(&queue->mail)->needs_new_slot)
        obstacle = little_mail(queue);
    if (is_clear(obstacle))
        obstacle = zone_limit(path->zone);
    if (!is_clear(obstacle))
        return obstacle;
    obstacle = permits(path, PERMIT_SLOT);
    return is_clear(obstacle) ? permits(path, PERMIT_CONNECTION) : after_making_room(obstacle);
}

static void wait_at(struct waiter *waiter, struct path_queue *queue, struct obstacle obstacle)
{
    const struct sched_zone *zone = queue->path->zone;
    waiter_wait(waiter, obstacle);
    if (obstacle.limiter != NULL && obstacle.limiter->kind == SCOPE_DOMAIN &&
        obstacle.until_ms >= zone->sched->now_ms + HELD_UP_MS)
        provider_note_held_up(queue->flow, obstacle.until_ms);
    if (zone->settings.sources > 1)
        flow_touch(queue->flow); /* Its mail may be in the way of another address's. */
}

static void defer(struct sched_mail *mail)
{
    struct path *path = mail->queue->path;
    sched_emit(path->zone->sched,
               (struct sched_action){ .kind = SCHED_DEFER,
                                      .zone = path->zone,
                                      .mail = mail,
                                      .name = path->scopes[SCOPE_SITE].limiter->key });
    path_note_served(mail->queue);
    path_remove_mail(mail);
    flow_let_go(mail);
}

/* Each of the queue and its path waits for its own limits. `slot` is NULL for a new one. */
static bool try_to_send(struct path_queue *queue, struct slot *slot)
{
    struct path *path = queue->path;
    struct sched *sched = path->zone->sched;
    const struct scope *provider = &path->scopes[SCOPE_PROVIDER];
    struct waiter *waiter = &queue->waiter;
    struct obstacle obstacle = queue_limit(queue, slot);
    if (is_clear(obstacle)) {
        waiter = &path->waiter;
        obstacle = scope_message_obstacle(sched, provider);
    }
    if (is_clear(obstacle))
        obstacle = reservations(path, false);
    if (is_clear(obstacle) && slot == NULL) {
        waiter = TAILQ_FIRST(&queue->mail)->needs_new_slot ? &queue->waiter : &path->waiter;
        obstacle = new_slot_obstacle(queue);
    }
    if (is_clear(obstacle)) {
        waiter = &queue->waiter;
        obstacle = scope_permit_obstacle(sched, &queue->domain_rate, PERMIT_MESSAGE);
    }
    if (is_clear(obstacle)) {
        waiter = &path->waiter;
        obstacle = scope_permit_obstacle(sched, provider, PERMIT_MESSAGE);
    }
    if (!is_clear(obstacle)) {
        wait_at(waiter, queue, obstacle);
        return false;
    }
    pace_charge(&path->zone->throttle, path->zone->settings.throttle_gap_ms, sched->now_ms);
    scope_charge_message(sched, &queue->domain_rate);
    scope_charge_message(sched, provider);
    path_note_served(queue);
    scope_end_reservation(&queue->domain_rate, path->zone);
    for (int i = 0; i < SCOPES; i++)
        scope_end_reservation(&path->scopes[i], path->zone);
    slot_begin_job(slot != NULL ? slot : slot_new(path), queue);
    return true;
}

static void take_turn(struct path *path)
{
    struct path_queue *queue = path_next_queue(path);
    struct sched_mail *mail = TAILQ_FIRST(&queue->mail);
    struct slot *slot = mail->needs_new_slot ? NULL : TAILQ_FIRST(&path->idle);
    if (window_speaks_for(path, mail))
        defer(mail);
    else if (!zone_share_stand_back(queue) && try_to_send(queue, slot) && slot != NULL)
        slot->turn = 1;
}

static bool limiter_is_contested(const struct path *path)
{
    const struct obstacle *own = &path->waiter.obstacle;
    for (const struct scope *scope = path->scopes; scope < path->scopes + SCOPES; scope++)
        if (scope->limiter != NULL &&
            scope->limiter->waiting_for_slot > (own->limiter == scope->limiter))
            return true;
    return false;
}

static bool zone_is_contested(const struct path *path)
{
    const struct sched_zone *zone = path->zone;
    return !has_room(zone) &&
           (zone->paths_in_turn > path->in_turn || !TAILQ_EMPTY(&zone->standing_back));
}

/* The queue whose mail may go on an open slot of the path without waiting for its turn. */
static struct path_queue *queue_out_of_turn(const struct slot *slot)
{
    struct path_queue *queue = path_next_queue(slot->path);
    if (queue == NULL || slot->turn >= SLOT_TURN || TAILQ_FIRST(&queue->mail)->needs_new_slot ||
        (queue->flow->rank != FLOW_URGENT && zone_is_contested(slot->path) &&
         slot->path->zone->providers_in_turn[FLOW_URGENT] > 0))
        return NULL;
    return queue;
}

static void use_idle_slot(struct slot *slot)
{
    struct path *path = slot->path;
    bool wanted = limiter_is_contested(path);
    slot_set_pending(slot, NULL);
    waiter_wake(&path->waiter);
    /* A tenant that stands back still has its connection for the rest of the slot's turn. */
    if (slot->turn < SLOT_TURN && !LIST_EMPTY(&path->standing_back))
        waiter_wake(&LIST_FIRST(&path->standing_back)->waiter);
    struct path_queue *queue = wanted || zone_is_contested(path) ? queue_out_of_turn(slot) : NULL;
    if (queue != NULL && try_to_send(queue, slot))
        return;
    if (wanted && slot->idle)
        slot_close(slot);
}

static bool domain_is_contested(const struct domain *domain, const struct path *path)
{
    const struct waiter *waiter;
    TAILQ_FOREACH (waiter, &domain->for_attempt, link)
        if (waiter->path != path)
            return true;
    return false;
}

/* Only once nothing else can go, so that mail waits behind other mail only where it would anyway.
 */
static void give_next_job(struct slot *slot)
{
    struct path *path = slot->path;
    struct domain *domain = slot->domains[0];
    slot_set_pending(slot, NULL);
    if (!limiter_is_contested(path) && !zone_is_contested(path) &&
        !domain_is_contested(domain, path))
        slot->turn = 0;
    if (slot->turn < SLOT_TURN)
        waiters_wake(&domain->for_attempt); /* This slot counts for the domain already. */
    struct path_queue *queue = queue_out_of_turn(slot);
    if (queue != NULL && path->waiter.obstacle.bound != BOUND_LITTLE_MAIL)
        try_to_send(queue, slot);
}

static bool is_stall(const struct sched_zone *zone)
{
    if (zone->settings.capacity >= SMALL_ZONE)
        return true;
    const struct slot *slot;
    TAILQ_FOREACH (slot, &zone->slots, link)
        if (slot->path->provider->busy > 1)
            return true;
    return false;
}

/* For a zone that is full while mail waits. */
static bool find_stall(struct sched_zone *zone)
{
    bool has_one_way = zone->settings.relay != NULL && !zone->settings.has_other_relays;
    if (has_one_way || zone->stalled >= zone->busy || zone->stalled >= zone->settings.capacity ||
        !is_stall(zone))
        return false;
    if (zone->sched->now_ms < zone->progress_ms + STALL_MS) {
        zone_wake_at(zone, zone->progress_ms + STALL_MS);
        return false;
    }
    struct slot *slot;
    TAILQ_FOREACH (slot, &zone->slots, link) {
        if (slot->jobs > 0 && !slot->stalled) {
            slot->stalled = true;
            slot->path->provider->stalled++;
            zone->stalled++;
        }
    }
    waiters_wake_first(&zone->for_room);
    return true;
}

bool zone_send_next(struct sched_zone *zone)
{
    /* Mail whose outcome is not yet recorded would go again after a crash, so there is little. */
    if (zone->unrecorded >= 2 * zone->slot_count + UNRECORDED_SLACK)
        return false;
    int64_t now_ms = zone->sched->now_ms;
    int64_t throttled_ms = pace_wait_ms(&zone->throttle, zone->settings.throttle_gap_ms, now_ms);
    if (throttled_ms > 0) {
        zone_wake_at(zone, now_ms + throttled_ms);
        return false;
    }
    struct path *path = zone_next_path(zone);
    if (!TAILQ_EMPTY(&zone->just_idle))
        use_idle_slot(TAILQ_FIRST(&zone->just_idle));
    else if (path != NULL && !zone_is_full(zone))
        take_turn(path);
    else if (!TAILQ_EMPTY(&zone->standing_back) && !zone_is_full(zone))
        zone_give_spare_turn(zone);
    else if (!TAILQ_EMPTY(&zone->wanting_next))
        give_next_job(TAILQ_FIRST(&zone->wanting_next));
    else
        return (path != NULL || zone->waiting_for_room > 0 || !TAILQ_EMPTY(&zone->standing_back)) &&
               zone_is_full(zone) && find_stall(zone);
    return true;
}
