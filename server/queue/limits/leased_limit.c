#include "server/queue/limits/leased_limit.h"

#include "base/clock.h"
#include "server/queue/limits/redis_sync.h"

enum {
    RENEWAL_MS = 500,
    LEASE_MS = 5000,
    TURN_MS = 3000, /* Where there are more nodes than the limit, each has it for this long. */
};

/* The key is a hash: for each node what it has spent, holds and wants, and when that lapses. What
 * comes back is divided fairly, and a node over its part keeps the surplus until it gives it up. */
static const char lease_script[] = LIAISON_NOW
    "local spent, holds, wants = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4]) "
    "local limit, lease, memory = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7]) "
    "local others, rivals = {spent = 0, holds = 0, wants = 0}, 1 "
    "local nodes = redis.call('HGETALL', KEYS[1]) "
    "for i = 1, #nodes, 2 do "
    "  local s, h, w, lapses = string.match(nodes[i + 1], '(%d+) (%d+) (%d+) (%d+)') "
    "  if tonumber(lapses) <= now then h, w = s, 0 end "
    "  if tonumber(h) + tonumber(w) == 0 then redis.call('HDEL', KEYS[1], nodes[i]) "
    "  elseif nodes[i] ~= ARGV[1] then "
    "    others = {spent = others.spent + s, holds = others.holds + h, wants = others.wants + w} "
    "    if tonumber(w) > 0 then rivals = rivals + 1 end "
    "  end "
    "end "
    "local fair = math.max(math.ceil(limit / rivals), limit - others.wants) "
    "if memory > 0 then fair = limit end "
    "local granted = math.max(0, math.min(wants, fair, limit - others.holds)) "
    "redis.call('HSET', KEYS[1], ARGV[1], "
    "           table.concat({spent, math.max(holds, granted), wants, now + lease}, ' ')) "
    "redis.call('PEXPIRE', KEYS[1], math.max(lease, memory)) "
    "return {granted, others.spent, rivals}";

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t greatest(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static bool is_spent(const struct leased_limit *allotment)
{
    return allotment->spent_for_ms > 0;
}

static int64_t spent(const struct leased_limit *allotment)
{
    return is_spent(allotment) ? greatest(allotment->used - allotment->uncertain, 0) : 0;
}

/* The most that this node could get. Without Redis, what was left is divided. */
static int64_t most(const struct leased_limit *allotment)
{
    int64_t nodes = redis_sync_divisor();
    int64_t left = allotment->limit - allotment->spent_by_others - allotment->told;
    return allotment->told + (left > 0 ? greatest(left / nodes, 1) : left);
}

static int64_t ceiling(const struct leased_limit *allotment)
{
    if (redis_sync_state() != LIAISON_ON)
        return most(allotment);
    return elapsed_ms() < allotment->good_until_ms ? least(allotment->granted, most(allotment)) : 0;
}

static void yield_if_due(struct leased_limit *allotment, int64_t rivals)
{
    if (is_spent(allotment) || allotment->granted == 0 || rivals <= allotment->limit) {
        allotment->held_since_ms = elapsed_ms();
    } else if (elapsed_ms() - allotment->held_since_ms > TURN_MS) {
        allotment->granted = 0;
        allotment->yield_until_ms = elapsed_ms() + RENEWAL_MS;
    }
}

static void on_leased(void *arg, const redisReply *reply, const char *error)
{
    struct leased_limit *allotment = arg;
    int64_t answer[3];
    if (redis_sync_read(reply, error, answer, COUNT_OF(answer))) {
        if (allotment->granted == 0)
            allotment->held_since_ms = elapsed_ms();
        allotment->granted = answer[0];
        allotment->good_until_ms = elapsed_ms() + LEASE_MS - RENEWAL_MS;
        /* A Redis that was restarted knows less than we do. */
        allotment->spent_by_others = greatest(allotment->spent_by_others, answer[1]);
        yield_if_due(allotment, answer[2]);
        if (allotment->granted <= allotment->used)
            allotment->ask_at_ms = elapsed_ms() + ALLOTMENT_RETRY_MS;
    }
    if (allotment->changed != NULL)
        allotment->changed(allotment);
}

/* Having yielded, it wants none until the others have had time to see that it holds none. */
static int64_t wanted(struct leased_limit *allotment)
{
    int64_t now = elapsed_ms();
    if (allotment->yield_until_ms != 0 && allotment->used > 0)
        allotment->yield_until_ms = now + RENEWAL_MS + 2 * (int64_t)ALLOTMENT_RETRY_MS;
    if (now < allotment->yield_until_ms)
        return 0;
    allotment->yield_until_ms = 0;
    return least(allotment->limit,
                 allotment->used + (now < allotment->needed_until_ms ? allotment->step : 0));
}

static void lease(struct leased_limit *allotment)
{
    int64_t wants = wanted(allotment);
    allotment->granted = least(allotment->granted, wants);
    allotment->told = spent(allotment);
    int64_t holds = greatest(allotment->used, allotment->granted);
    struct redis_sync_script script = { lease_script,
                                        allotment->kind,
                                        buf_peek(&allotment->name),
                                        { allotment->told, holds, wants, allotment->limit, LEASE_MS,
                                          allotment->spent_for_ms } };
    redis_sync_run(&script, &allotment->call, on_leased, allotment);
    if (greatest(holds, wants) > allotment->told)
        timer_start(&allotment->renewal, RENEWAL_MS);
}

static void renew(void *arg)
{
    struct leased_limit *allotment = arg;
    if (redis_sync_state() == LIAISON_ON && allotment->call == NULL)
        lease(allotment);
    else if (redis_sync_state() != LIAISON_OFF)
        timer_start(&allotment->renewal, RENEWAL_MS);
}

void leased_limit_init(struct leased_limit *allotment, const char *kind, struct span name)
{
    *allotment = (struct leased_limit){ .kind = kind, .step = 1 };
    buf_append(&allotment->name, name);
    timer_init(&allotment->renewal, renew, allotment);
}

void leased_limit_free(struct leased_limit *allotment)
{
    redis_cancel(&allotment->call);
    timer_stop(&allotment->renewal);
    buf_free(&allotment->name);
}

void leased_limit_set_used(struct leased_limit *allotment, int64_t used, int64_t uncertain)
{
    allotment->used = used;
    allotment->uncertain = uncertain;
    if (redis_sync_state() != LIAISON_OFF && allotment->limit > 0 &&
        !timer_running(&allotment->renewal))
        timer_start(&allotment->renewal, RENEWAL_MS);
}

bool leased_limit_admits(struct leased_limit *allotment)
{
    if (allotment->used < ceiling(allotment))
        return true;
    allotment->needed_until_ms = elapsed_ms() + RENEWAL_MS;
    if (redis_sync_state() == LIAISON_ON && allotment->call == NULL &&
        elapsed_ms() >= allotment->ask_at_ms && !leased_limit_is_exhausted(allotment))
        lease(allotment);
    return false;
}

bool leased_limit_is_exhausted(const struct leased_limit *allotment)
{
    return allotment->used >= most(allotment);
}

bool leased_limit_is_exceeded(const struct leased_limit *allotment)
{
    return allotment->limit > 0 && allotment->used > ceiling(allotment);
}
