#include "server/queue/dispatch/permits.h"

#include <string.h>

#include "base/clock.h"
#include "server/queue/dispatch/schedule.h"
#include "server/queue/limits/leased_limit.h"
#include "server/queue/limits/rate.h"

enum { FORGET_AFTER_MS = 10000 };

/* The shared side of one of the scheduler's limiters. */
struct shared_limiter {
    struct index_entry entry;
    struct leased_limit slots;
    bool surplus;
    struct rate messages, connections;
    struct timer expiry;
    char key[];
};

static struct index by_key;

static void answer(const struct shared_limiter *shared, enum sched_permit permit, bool granted,
                   int64_t retry_ms)
{
    schedule_tell(
        &(struct sched_event){ .kind = SCHED_ANSWERED,
                               .answer = { shared->key, permit, granted, retry_ms,
                                           shared->slots.held_by_others, shared->surplus } });
}

static void on_leased(struct leased_limit *slots)
{
    struct shared_limiter *shared = CONTAINER_OF(slots, struct shared_limiter, slots);
    shared->surplus = leased_limit_is_exceeded(slots);
    answer(shared, PERMIT_SLOT, false, 0);
}

static void on_messages_booked(void *shared)
{
    answer(shared, PERMIT_MESSAGE, false, 0);
}

static void on_connections_booked(void *shared)
{
    answer(shared, PERMIT_CONNECTION, false, 0);
}

static void on_expiry(void *arg)
{
    struct shared_limiter *shared = arg;
    if (shared->slots.used > 0 || !rate_is_idle(&shared->messages) ||
        !rate_is_idle(&shared->connections)) {
        timer_start(&shared->expiry, FORGET_AFTER_MS);
        return;
    }
    index_remove(&by_key, &shared->entry);
    leased_limit_free(&shared->slots);
    free(shared);
}

static struct shared_limiter *shared_limiter_get(const char *name)
{
    struct span key = span_of(name);
    struct shared_limiter *shared = index_find(&by_key, key);
    if (shared != NULL)
        return shared;
    shared = xcalloc(1, sizeof *shared + key.len + 1);
    key.ptr = memcpy(shared->key, name, key.len);
    leased_limit_init(&shared->slots, "connections", key);
    shared->slots.changed = on_leased;
    shared->messages = (struct rate){
        .kind = "messageRate", .name = key, .answered = on_messages_booked, .arg = shared
    };
    shared->connections = (struct rate){
        .kind = "connectionRate", .name = key, .answered = on_connections_booked, .arg = shared
    };
    timer_init(&shared->expiry, on_expiry, shared);
    index_add(&by_key, &shared->entry, key, shared);
    return shared;
}

/* Only Redis can say that there are too many: a node may have opened a few before it first asked.
 */
static void ask_for_slot(struct shared_limiter *shared, const struct sched_action *action)
{
    struct leased_limit *slots = &shared->slots;
    slots->limit = action->ask.limit;
    slots->step = action->ask.slots > 1 ? action->ask.slots : 1;
    leased_limit_set_used(slots, action->ask.slots, 0);
    shared->surplus &= leased_limit_is_exceeded(slots);
    if (action->ask.wanted)
        answer(shared, PERMIT_SLOT, leased_limit_admits(slots), LEASED_LIMIT_RETRY_MS);
    else
        answer(shared, PERMIT_SLOT, false, 0);
}

void permits_ask(const struct sched_action *action)
{
    struct shared_limiter *shared = shared_limiter_get(action->name);
    timer_start(&shared->expiry, FORGET_AFTER_MS);
    if (action->ask.permit == PERMIT_SLOT) {
        ask_for_slot(shared, action);
        return;
    }
    struct rate *rate =
        action->ask.permit == PERMIT_MESSAGE ? &shared->messages : &shared->connections;
    int64_t wait_ms = rate_wait_ms(rate, action->ask.gap_ms);
    if (wait_ms <= 0)
        rate_charge(rate, action->ask.gap_ms);
    answer(shared, action->ask.permit, wait_ms <= 0, wait_ms > 0 ? wait_ms : 0);
}
