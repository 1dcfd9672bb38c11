/* server/queue/sched/limiter.c - rates, slowdowns, and the permits that other nodes have a say in.
 * A limiter holds what has been used. The limits come with each route, so a reload changes them at
 * once. It is kept for as long as what it remembers can still hold mail back. */
#include <string.h>

#include "server/queue/sched/model.h"

enum {
    FIRST_SLOW_GAP_MS = 100,
    LAST_SLOW_GAP_MS = 60000,
    RECOVERY_STEPS = 5,          /* In each recovery time, which halves the gap. */
    RECOVERY_STEPS_IN_ALL = 100, /* Until the worst slowdown is over. */
    /* The longest that a lifted limit can go unnoticed by postponed mail. */
    BOOKING_HORIZON_MS = 15 * 60 * 1000,

    ASK_AGAIN_MS = 100, /* If no answer comes. */
    SLOT_PERMIT_MS = 100,
    RATE_PERMIT_MS = 1000,

    RESERVE_AFTER_MS = 5000, /* Without a turn, and between reservations that come to nothing. */
    RESERVATION_MS = 2000,
};

#define RECOVERY_STEP 0.87

static const char *const kinds[SCOPES] = { "domain", "provider", "site" };

void limiter_free(struct sched *sched, struct limiter *limiter)
{
    sched->level_count -= limiter->window.level > 0;
    alarm_clear(&sched->alarms, &limiter->expiry);
    index_remove(&sched->limiters, &limiter->entry);
    LIST_REMOVE(limiter, link);
    sched_deallocate(sched, limiter);
}

static void on_expiry(struct sched *sched, struct alarm *alarm)
{
    limiter_free(sched, CONTAINER_OF(alarm, struct limiter, expiry));
}

static struct limiter *hold(struct sched *sched, enum scope_kind kind, struct span key)
{
    struct limiter *limiter = index_find(&sched->limiters, key);
    if (limiter == NULL) {
        limiter = sched_allocate(sched, sizeof *limiter + key.len + 1);
        key.ptr = memcpy(limiter->key, key.ptr, key.len);
        limiter->kind = kind;
        limiter->expiry.ring = on_expiry;
        TAILQ_INIT(&limiter->idle);
        TAILQ_INIT(&limiter->waiters);
        index_add(&sched->limiters, &limiter->entry, key, limiter);
        LIST_INSERT_HEAD(&sched->all_limiters, limiter, link);
    }
    alarm_clear(&sched->alarms, &limiter->expiry);
    limiter->references++;
    return limiter;
}

struct limiter *limiter_hold(struct sched *sched, enum scope_kind kind, const char *source,
                             const char *name)
{
    buf_clear(&sched->key);
    buf_printf(&sched->key, "%s %s %s", kinds[kind], source, name);
    return hold(sched, kind, buf_peek(&sched->key));
}

struct limiter *limiter_hold_site(struct sched *sched, const struct sched_route *route)
{
    buf_clear(&sched->key);
    buf_append_text(&sched->key, kinds[SCOPE_SITE]);
    if (route->port != 0)
        buf_printf(&sched->key, ":%d", route->port);
    buf_printf(&sched->key, " %s %s", route->source, route->site);
    return hold(sched, SCOPE_SITE, buf_peek(&sched->key));
}

struct limiter *limiter_hold_key(struct sched *sched, const char *key)
{
    struct span rest = span_of(key), word = span_cut(&rest, ' '), kind = span_cut(&word, ':');
    for (int i = 0; i < SCOPES; i++)
        if (span_is(kind, kinds[i]))
            return hold(sched, (enum scope_kind)i, span_of(key));
    return NULL;
}

static int64_t recovery_step_ms(const struct sched *sched)
{
    return sched->settings.recovery_ms / RECOVERY_STEPS + 1;
}

void limiter_release(struct sched *sched, struct limiter *limiter)
{
    if (limiter == NULL || --limiter->references > 0)
        return;
    int64_t until_ms =
        greater(limiter->needed_until_ms, window_needed_until_ms(sched, &limiter->window));
    if (limiter_slow_gap_ms(sched, limiter) > 0)
        until_ms = greater(until_ms,
                           limiter->recovered_ms + RECOVERY_STEPS_IN_ALL * recovery_step_ms(sched));
    if (until_ms > sched->now_ms)
        alarm_set(&sched->alarms, &limiter->expiry, until_ms);
    else
        limiter_free(sched, limiter);
}

static double after_recovery(double gap_ms, int64_t steps)
{
    for (; gap_ms > 0 && steps > 0; steps--)
        gap_ms = gap_ms > 1 ? gap_ms * RECOVERY_STEP : 0;
    return gap_ms;
}

double limiter_slow_gap_ms(const struct sched *sched, const struct limiter *limiter)
{
    if (limiter->slow_gap_ms == 0)
        return 0;
    return after_recovery(limiter->slow_gap_ms,
                          (sched->now_ms - limiter->recovered_ms) / recovery_step_ms(sched));
}

static double message_gap_ms(const struct sched *sched, const struct scope *scope)
{
    double slow_gap_ms = limiter_slow_gap_ms(sched, scope->limiter);
    return slow_gap_ms > scope->limits.message_gap_ms ? slow_gap_ms : scope->limits.message_gap_ms;
}

static struct obstacle wait_for(struct sched *sched, struct limiter *limiter,
                                enum sched_bound bound, int64_t wait_ms)
{
    if (wait_ms <= 0)
        return (struct obstacle){ .bound = BOUND_NONE };
    return (struct obstacle){ bound, &limiter->waiters, limiter, sched->now_ms + wait_ms };
}

static enum sched_bound message_bound(const struct sched *sched, const struct scope *scope)
{
    return message_gap_ms(sched, scope) > scope->limits.message_gap_ms ? BOUND_SLOWDOWN
                                                                       : BOUND_MESSAGE_RATE;
}

struct obstacle scope_message_obstacle(struct sched *sched, const struct scope *scope)
{
    struct limiter *limiter = scope->limiter;
    if (limiter == NULL)
        return (struct obstacle){ .bound = BOUND_NONE };
    int64_t wait_ms = pace_wait_ms(&limiter->messages, message_gap_ms(sched, scope), sched->now_ms);
    enum sched_bound bound = message_bound(sched, scope);
    return wait_for(sched, limiter, bound,
                    bound == BOUND_SLOWDOWN ? lesser(wait_ms, recovery_step_ms(sched)) : wait_ms);
}

struct obstacle scope_connection_obstacle(struct sched *sched, const struct scope *scope)
{
    if (scope->limiter == NULL)
        return (struct obstacle){ .bound = BOUND_NONE };
    return wait_for(
        sched, scope->limiter, BOUND_CONNECTION_RATE,
        pace_wait_ms(&scope->limiter->connections, scope->limits.connection_gap_ms, sched->now_ms));
}

static int64_t shared_slot_limit(const struct scope *scope)
{
    return scope->limiter->kind == SCOPE_SITE ? window_shared_limit(scope)
                                              : scope->limits.connections;
}

static void ask(struct sched *sched, const struct limiter *limiter, enum sched_permit permit,
                bool wanted, double gap_ms)
{
    sched_emit(sched, (struct sched_action){ .kind = SCHED_ASK,
                                             .name = limiter->key,
                                             .ask = { permit, wanted, limiter->slots,
                                                      limiter->leased_limit, gap_ms } });
}

struct obstacle scope_permit_obstacle(struct sched *sched, const struct scope *scope,
                                      enum sched_permit permit)
{
    struct limiter *limiter = scope->limiter;
    if (limiter == NULL || !sched->settings.shares_limits)
        return (struct obstacle){ .bound = BOUND_NONE };
    double gap_ms = permit == PERMIT_MESSAGE      ? message_gap_ms(sched, scope)
                    : permit == PERMIT_CONNECTION ? scope->limits.connection_gap_ms
                                                  : 0;
    struct permit *state = &limiter->permits[permit];
    bool needed = permit == PERMIT_SLOT ? shared_slot_limit(scope) > 0 : gap_ms > 0;
    if (!needed || sched->now_ms < state->good_until_ms)
        return (struct obstacle){ .bound = BOUND_NONE };
    if (sched->now_ms >= state->ask_at_ms) {
        if (permit == PERMIT_SLOT) {
            limiter->leasing = true;
            limiter->leased_limit = shared_slot_limit(scope);
        }
        state->ask_at_ms = sched->now_ms + ASK_AGAIN_MS;
        ask(sched, limiter, permit, true, gap_ms);
    }
    enum sched_bound bound = permit == PERMIT_MESSAGE      ? message_bound(sched, scope)
                             : permit == PERMIT_CONNECTION ? BOUND_CONNECTION_RATE
                                                           : BOUND_CONNECTIONS;
    return wait_for(sched, limiter, bound, state->ask_at_ms - sched->now_ms);
}

static bool is_message_bound(enum sched_bound bound)
{
    return bound == BOUND_MESSAGE_RATE || bound == BOUND_SLOWDOWN;
}

/* A full zone cannot take what a limit allows at that very moment, so another zone would take it
 * every time. For mail that has waited long, it is kept a little while. */
void limiter_reserve(const struct waiter *waiter)
{
    const struct obstacle *obstacle = &waiter->obstacle;
    const struct sched_zone *zone = waiter->path->zone;
    int64_t now_ms = zone->sched->now_ms;
    if (obstacle->limiter == NULL || obstacle->bound == BOUND_DOWN ||
        now_ms < waiter->served_ms + RESERVE_AFTER_MS)
        return;
    struct reservation *kept = &obstacle->limiter->reservation;
    if (kept->zone == NULL || now_ms >= kept->until_ms + RESERVE_AFTER_MS) {
        *kept = (struct reservation){ zone, obstacle->bound, waiter->served,
                                      now_ms + RESERVATION_MS, 1U << obstacle->bound };
    } else if (waiter->served <= kept->served) {
        kept->zone = zone;
        kept->served = waiter->served;
        kept->bound = is_message_bound(kept->bound) ? kept->bound : obstacle->bound;
        /* Each limit that the mail gets past may take another of its zone's turns. */
        if (now_ms < kept->until_ms && (kept->passed & 1U << obstacle->bound) == 0)
            kept->until_ms = now_ms + RESERVATION_MS;
        kept->passed |= 1U << obstacle->bound;
    }
}

struct obstacle scope_reserved_obstacle(const struct scope *scope, const struct sched_zone *zone,
                                        bool needs_slot)
{
    const struct reservation *kept = scope->limiter != NULL ? &scope->limiter->reservation : NULL;
    if (kept == NULL || kept->zone == NULL || kept->zone == zone ||
        !(needs_slot || is_message_bound(kept->bound)))
        return (struct obstacle){ .bound = BOUND_NONE };
    return wait_for(zone->sched, scope->limiter, kept->bound, kept->until_ms - zone->sched->now_ms);
}

void scope_end_reservation(const struct scope *scope, const struct sched_zone *zone)
{
    if (scope->limiter == NULL || scope->limiter->reservation.zone != zone)
        return;
    scope->limiter->reservation.zone = NULL;
    waiters_wake(&scope->limiter->waiters);
}

static void charge(struct sched *sched, struct limiter *limiter, struct pace *pace,
                   enum sched_permit permit, double gap_ms)
{
    pace_charge(pace, gap_ms, sched->now_ms);
    limiter->permits[permit] = (struct permit){ 0 };
    if (gap_ms > 0)
        limiter->needed_until_ms =
            greater(limiter->needed_until_ms, sched->now_ms + (int64_t)gap_ms + 1);
}

void scope_charge_message(struct sched *sched, const struct scope *scope)
{
    struct limiter *limiter = scope->limiter;
    if (limiter != NULL)
        charge(sched, limiter, &limiter->messages, PERMIT_MESSAGE, message_gap_ms(sched, scope));
}

void scope_refund_message(struct sched *sched, const struct scope *scope)
{
    struct limiter *limiter = scope->limiter;
    double gap_ms = message_gap_ms(sched, scope);
    if (gap_ms <= 0 || limiter->messages.last_ms == 0)
        return;
    limiter->messages.last_ms -= gap_ms;
    waiters_wake(&limiter->waiters);
}

void scope_count_slot(struct sched *sched, const struct scope *scope, int change)
{
    struct limiter *limiter = scope->limiter;
    if (limiter == NULL)
        return;
    limiter->slots += change;
    limiter->permits[PERMIT_SLOT] = (struct permit){ 0 };
    if (change > 0)
        charge(sched, limiter, &limiter->connections, PERMIT_CONNECTION,
               scope->limits.connection_gap_ms);
    else
        waiters_wake(&limiter->waiters);
    if (limiter->leasing) {
        limiter->leased_limit = shared_slot_limit(scope);
        ask(sched, limiter, PERMIT_SLOT, false, 0);
    }
}

/* How soon the message rate will have got to one more. A slowdown will have eased by then. */
int64_t scope_book_ms(struct sched *sched, const struct scope *scope)
{
    struct limiter *limiter = scope->limiter;
    double now = (double)sched->now_ms;
    double ahead_ms = limiter->booked_until_ms > now ? limiter->booked_until_ms - now : 0;
    if (ahead_ms >= BOOKING_HORIZON_MS)
        return BOOKING_HORIZON_MS;
    double gap_ms = after_recovery(limiter_slow_gap_ms(sched, limiter),
                                   (int64_t)ahead_ms / recovery_step_ms(sched));
    ahead_ms += gap_ms > scope->limits.message_gap_ms ? gap_ms : scope->limits.message_gap_ms;
    limiter->booked_until_ms = now + ahead_ms;
    return lesser((int64_t)ahead_ms + 1, BOOKING_HORIZON_MS);
}

/* Replies to attempts that began before the last slowdown say nothing about the new rate. */
static void slow_down(struct sched *sched, struct limiter *limiter, double set_gap_ms,
                      int64_t began_ms)
{
    if (began_ms <= limiter->slowed_ms)
        return;
    struct scope scope = { limiter, { .message_gap_ms = set_gap_ms } };
    double gap_ms = 2 * message_gap_ms(sched, &scope);
    limiter->slow_gap_ms = gap_ms < FIRST_SLOW_GAP_MS  ? FIRST_SLOW_GAP_MS
                           : gap_ms < LAST_SLOW_GAP_MS ? gap_ms
                                                       : LAST_SLOW_GAP_MS;
    limiter->slowed_ms = limiter->recovered_ms = sched->now_ms;
    scope_charge_message(sched, &scope);
    sched_emit(sched, (struct sched_action){ .kind = SCHED_SLOWED,
                                             .name = limiter->key,
                                             .gap_ms = limiter->slow_gap_ms });
}

static void hear_slowdown(struct sched *sched, struct limiter *limiter, double gap_ms,
                          int64_t age_ms)
{
    int64_t step_ms = recovery_step_ms(sched);
    gap_ms =
        after_recovery(gap_ms < LAST_SLOW_GAP_MS ? gap_ms : LAST_SLOW_GAP_MS, age_ms / step_ms);
    if (gap_ms <= limiter_slow_gap_ms(sched, limiter))
        return;
    limiter->slow_gap_ms = gap_ms;
    limiter->recovered_ms = sched->now_ms - age_ms % step_ms;
    limiter->slowed_ms = sched->now_ms; /* What began until now, began at the old rate. */
}

static void take_answer(struct sched *sched, struct limiter *limiter,
                        const struct sched_event *event)
{
    enum sched_permit permit = event->answer.permit;
    struct permit *state = &limiter->permits[permit];
    if (permit == PERMIT_SLOT) {
        limiter->elsewhere = event->answer.elsewhere;
        limiter->surplus = event->answer.surplus;
        if (limiter->surplus && limiter->closing == 0 && !TAILQ_EMPTY(&limiter->idle))
            slot_close(TAILQ_FIRST(&limiter->idle)->slot);
    }
    state->ask_at_ms = sched->now_ms + event->answer.retry_ms;
    state->good_until_ms = 0;
    if (event->answer.granted)
        state->good_until_ms =
            sched->now_ms + (permit == PERMIT_SLOT ? SLOT_PERMIT_MS : RATE_PERMIT_MS);
    waiters_wake_first(&limiter->waiters);
}

void limiter_apply(struct sched *sched, const struct sched_event *event)
{
    struct limiter *limiter;
    if (event->kind == SCHED_THROTTLED) {
        const struct path *path = event->mail->slot->path;
        limiter =
            limiter_hold(sched, SCOPE_PROVIDER, event->throttled.source, path->provider->name);
        slow_down(sched, limiter, path->scopes[SCOPE_PROVIDER].limits.message_gap_ms,
                  event->throttled.began_ms);
    } else if (event->kind == SCHED_SLOWDOWN_HEARD) {
        limiter = limiter_hold_key(sched, event->slowdown.limiter);
        if (limiter != NULL)
            hear_slowdown(sched, limiter, event->slowdown.gap_ms, event->slowdown.age_ms);
    } else {
        limiter = limiter_hold_key(sched, event->answer.limiter);
        if (limiter != NULL)
            take_answer(sched, limiter, event);
    }
    limiter_release(sched, limiter);
}
