/* server/queue/sched/slot.c - slots and their jobs. A slot counts against every limit from its
 * first job until its connection is known to be closed, as the next hop counts it that long too. */
#include "server/queue/sched/model.h"

enum {
    LOOK_AHEAD_FACTOR = 4, /* For recipients of the same message, as a multiple of the batch. */
    POSTPONINGS_EARNED = 64,
    MOST_POSTPONINGS = 256,
};

size_t zone_slot_limit(const struct sched_zone *zone)
{
    size_t capacity = zone->settings.capacity;
    return capacity + (zone->stalled < capacity ? zone->stalled : capacity);
}

void slot_set_pending(struct slot *slot, struct slot_list *list)
{
    if (slot->pending != NULL)
        TAILQ_REMOVE(slot->pending, slot, pending_link);
    slot->pending = list;
    if (list != NULL) {
        TAILQ_INSERT_TAIL(list, slot, pending_link);
        zone_note_work(slot->path->zone);
    }
}

/* A path uses the slot that rested least, so that the others run out. Others close the oldest. */
static void set_idle(struct slot *slot, bool idle)
{
    struct path *path = slot->path;
    if (idle == slot->idle)
        return;
    slot->idle = idle;
    slot_set_pending(slot, idle ? &path->zone->just_idle : NULL);
    if (idle) {
        TAILQ_INSERT_HEAD(&path->idle, slot, path_idle_link);
        TAILQ_INSERT_TAIL(&path->zone->idle, slot, zone_idle_link);
    } else {
        TAILQ_REMOVE(&path->idle, slot, path_idle_link);
        TAILQ_REMOVE(&path->zone->idle, slot, zone_idle_link);
    }
    for (int i = 0; i < SCOPES; i++) {
        struct limiter *limiter = path->scopes[i].limiter;
        if (limiter != NULL && idle)
            TAILQ_INSERT_TAIL(&limiter->idle, &slot->scopes[i], idle_link);
        else if (limiter != NULL)
            TAILQ_REMOVE(&limiter->idle, &slot->scopes[i], idle_link);
    }
}

static void set_closing(struct slot *slot, bool closing)
{
    struct path *path = slot->path;
    if (closing == slot->closing)
        return;
    slot->closing = closing;
    if (!slot->retired)
        path->zone->closing = closing ? path->zone->closing + 1 : path->zone->closing - 1;
    for (int i = 0; i < SCOPES; i++)
        if (path->scopes[i].limiter != NULL)
            path->scopes[i].limiter->closing += closing ? 1 : -1;
}

void slot_close(struct slot *slot)
{
    set_idle(slot, false);
    slot_set_pending(slot, NULL);
    set_closing(slot, true);
    slot->ending = true;
    if (!slot->close_asked)
        sched_emit(slot->path->zone->sched,
                   (struct sched_action){ .kind = SCHED_CLOSE, .slot = slot->id });
    slot->close_asked = true;
}

struct slot *slot_new(struct path *path)
{
    struct sched_zone *zone = path->zone;
    struct sched *sched = zone->sched;
    struct slot *slot = sched_allocate(sched, sizeof *slot);
    slot->id = ++sched->last_slot;
    slot->path = path;
    index_add(&sched->slots, &slot->entry, KEY_OF(slot->id), slot);
    TAILQ_INSERT_TAIL(&zone->slots, slot, link);
    zone->slot_count++;
    path->slot_count++;
    for (int i = 0; i < SCOPES; i++) {
        slot->scopes[i].slot = slot;
        scope_count_slot(sched, &path->scopes[i], 1);
    }
    window_note_dial(slot);
    return slot;
}

static void end_stall(struct slot *slot)
{
    slot->path->provider->stalled -= slot->stalled;
    slot->path->zone->stalled -= slot->stalled;
    slot->stalled = false;
}

static void leave_busy(struct slot *slot)
{
    end_stall(slot);
    slot->path->provider->busy--;
    slot->path->zone->busy--;
    waiters_wake(&slot->path->zone->for_spare);
}

static void leave_zone(struct slot *slot)
{
    struct sched_zone *zone = slot->path->zone;
    if (slot->retired)
        return;
    if (slot->jobs > 0)
        leave_busy(slot);
    zone->closing -= slot->closing;
    slot->retired = true;
    TAILQ_REMOVE(&zone->slots, slot, link);
    zone->slot_count--;
    waiters_wake_first(&zone->for_room);
    zone_note_work(zone);
}

static void slot_free(struct slot *slot)
{
    struct path *path = slot->path;
    struct sched *sched = path->zone->sched;
    set_idle(slot, false);
    slot_set_pending(slot, NULL);
    leave_zone(slot);
    set_closing(slot, false);
    window_note_gone(slot);
    for (int i = 0; i < SCOPES; i++)
        scope_count_slot(sched, &path->scopes[i], -1);
    index_remove(&sched->slots, &slot->entry);
    sched_deallocate(sched, slot);
    path->slot_count--;
    if (path->waiter.obstacle.bound == BOUND_LITTLE_MAIL)
        waiter_wake(&path->waiter);
    path_free_if_unused(path);
}

static bool is_surplus(const struct slot *slot)
{
    const struct path *path = slot->path;
    const struct sched_zone *zone = path->zone;
    for (int i = 0; i < SCOPES; i++) {
        const struct limiter *limiter = path->scopes[i].limiter;
        int64_t limit = i == SCOPE_SITE ? window_size(path) : path->scopes[i].limits.connections;
        if (limiter != NULL && ((limit > 0 && limiter->slots - limiter->closing > limit) ||
                                (limiter->surplus && limiter->closing == 0)))
            return true;
    }
    return zone->slot_count - zone->closing > zone_slot_limit(zone);
}

/* Puts the slot where it belongs after any change. This may free it. */
static void settle(struct slot *slot)
{
    struct path *path = slot->path;
    slot->ending |= slot->messages >= path->messages_per_connection;
    if (slot->mail == 0 && slot->closed) {
        slot_free(slot);
    } else if (slot->jobs == 0) {
        if (slot->ending || slot->connection != SLOT_OPEN || is_surplus(slot))
            slot_close(slot);
        else
            set_idle(slot, true);
    } else {
        /* No mail is put behind a connection's first message, which may show that it hangs. */
        bool wants_next = slot->jobs == 1 && slot->messages > 1 && slot->takes_next &&
                          !slot->blocked && !slot->ending && !is_surplus(slot);
        slot_set_pending(slot, wants_next ? &path->zone->wanting_next : NULL);
    }
}

static void take_for_job(struct sched_mail *mail, struct slot *slot)
{
    mail->slot = slot;
    allowance_charge(mail, mail->queue->share);
    path_remove_mail(mail);
    mail->state = MAIL_SENDING;
    mail->companion = NULL;
    mail->needs_new_slot = false;
    mail->flow->sending++;
    slot->mail++;
}

/* Returns how many recipients the transaction has. */
static size_t take_recipients(struct sched_mail *leader, struct slot *slot)
{
    const struct domain *domain = leader->flow->domain;
    size_t most = domain->zone->settings.max_recipients, count = 1;
    if (domain->most_recipients > 0 && domain->most_recipients < most)
        most = domain->most_recipients;
    if (allowance_for_job(leader->queue->share) < most)
        most = allowance_for_job(leader->queue->share);
    struct sched_mail *last = leader, *each = TAILQ_NEXT(leader, link);
    take_for_job(leader, slot);
    for (size_t looks = LOOK_AHEAD_FACTOR * most; each != NULL && count < most && looks > 0;
         looks--) {
        struct sched_mail *next = TAILQ_NEXT(each, link);
        if (each->message == leader->message) {
            take_for_job(each, slot);
            last = last->companion = each;
            count++;
        }
        each = next;
    }
    return count;
}

/* See postpone_in_the_way(). */
static void earn_postponings(const struct path_queue *queue)
{
    struct sched_flow *flow = queue->flow;
    const struct path_queue *other;
    LIST_FOREACH (other, &flow->queues, link)
        if (other->length > queue->length && flow->postpone_credit < MOST_POSTPONINGS)
            flow->postpone_credit += POSTPONINGS_EARNED;
}

bool slot_serves(const struct slot *slot, const struct domain *domain)
{
    return slot->domains[0] == domain || slot->domains[1] == domain;
}

void slot_begin_job(struct slot *slot, struct path_queue *queue)
{
    struct path *path = slot->path;
    struct sched_zone *zone = path->zone;
    struct sched_flow *flow = queue->flow;
    struct sched_mail *leader = TAILQ_FIRST(&queue->mail);
    set_idle(slot, false);
    if (slot->jobs++ == 0) {
        path->provider->busy++;
        zone->busy++;
        provider_touch(path->provider);
    }
    zone->jobs++;
    flow->jobs++;
    zone_share_count(flow, 0, 1);
    flow->domain->attempts += !slot_serves(slot, flow->domain);
    slot->domains[slot->jobs - 1] = flow->domain;
    zone->progress_ms = path->progress_ms = zone->sched->now_ms;
    leader->leads = true;
    earn_postponings(queue);
    flow_note_sent(flow, take_recipients(leader, slot));
    sched_emit(zone->sched, (struct sched_action){ .kind = SCHED_SEND,
                                                   .zone = zone,
                                                   .mail = leader,
                                                   .slot = slot->id,
                                                   .slot_is_open = slot->messages > 0 });
    slot->messages++;
    slot->turn++;
    settle(slot);
}

static void end_job(struct slot *slot, struct sched_flow *flow, enum sched_ending how)
{
    struct path *path = slot->path;
    struct sched_zone *zone = path->zone;
    if (slot->connection == SLOT_OPEN)
        path->scopes[SCOPE_SITE].limiter->window.lone_refusals = 0;
    path->provider->takes_mail = slot->connection == SLOT_OPEN && !slot->stalled;
    end_stall(slot);
    if (slot->jobs == 1 && !slot->retired)
        leave_busy(slot);
    slot->jobs--;
    slot->blocked = how == ENDED_BLOCKED;
    slot->ending |= how == ENDED_UNFIT;
    slot->messages -= how == ENDED_BLOCKED || (how == ENDED_UNSENT && slot->messages > 1);
    zone->jobs--;
    flow->jobs--;
    zone_share_count(flow, 0, -1);
    if (slot->domains[0] == flow->domain)
        slot->domains[0] = slot->domains[1];
    slot->domains[1] = NULL;
    flow->domain->attempts -= !slot_serves(slot, flow->domain);
    zone->progress_ms = path->progress_ms = zone->sched->now_ms;
    if (how == ENDED_SETTLED) {
        zone->unrecorded++;
        path->messages_sent += slot->connection == SLOT_OPEN;
    } else if (how == ENDED_UNSENT) {
        scope_refund_message(zone->sched, &path->scopes[SCOPE_PROVIDER]);
    }
    waiters_wake(&flow->domain->for_attempt);
    zone_note_work(zone);
}

void slot_mail_ended(const struct sched_event *event)
{
    struct sched_mail *mail = event->mail;
    struct slot *slot = mail->slot;
    struct sched_flow *flow = mail->flow;
    size_t most = event->ended.most_recipients;
    if (most > 0 && (flow->domain->most_recipients == 0 || most < flow->domain->most_recipients))
        flow->domain->most_recipients = most;
    if (mail->leads)
        end_job(slot, flow, event->ended.how);
    mail->leads = false;
    allowance_refund(mail);
    mail->slot = NULL;
    mail->needs_new_slot = event->ended.how == ENDED_UNFIT;
    flow->sending--;
    slot->mail--;
    if (event->ended.how == ENDED_SETTLED) {
        overtaking_note_outcome(mail, event->ended.bounced);
        flow_let_go(mail);
    } else {
        flow_put_back(mail);
    }
    settle(slot);
}

static void note_opened(struct slot *slot, int64_t round_trip_ms, bool takes_next)
{
    struct path *path = slot->path;
    slot->takes_next = takes_next;
    if (slot->connection != SLOT_DIALING)
        return;
    path->round_trip_ms =
        path->round_trip_ms < 0 ? round_trip_ms : (3 * path->round_trip_ms + round_trip_ms) / 4;
    path->progress_ms = path->zone->sched->now_ms;
    path->connections_opened++;
    allowance_end_dial(slot);
    window_note_opened(slot);
    if (path->waiter.obstacle.bound == BOUND_LITTLE_MAIL)
        waiter_wake(&path->waiter);
}

void slot_apply(struct sched *sched, const struct sched_event *event)
{
    struct slot *slot = index_find(&sched->slots, KEY_OF(event->slot));
    if (slot == NULL)
        return;
    if (event->kind == SCHED_OPENED) {
        note_opened(slot, event->opened.round_trip_ms, event->opened.takes_next);
    } else {
        slot->ending = true;
        slot->closed |= event->kind == SCHED_CLOSED;
        set_idle(slot, false);
    }
    if (event->kind == SCHED_REFUSED && slot->connection != SLOT_FAILED)
        slot->excused = window_note_refused(slot, event->refused.reached);
    if (event->kind == SCHED_RETIRED)
        leave_zone(slot);
    settle(slot);
}
