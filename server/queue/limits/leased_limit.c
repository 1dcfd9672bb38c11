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
static const char lease_script[] = REDIS_SYNC_NOW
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
    "return {granted, others.spent, rivals, others.holds}";

static bool is_spent(const struct leased_limit *share)
{
    return share->spent_for_ms > 0;
}

static int64_t spent(const struct leased_limit *share)
{
    return is_spent(share) ? greater(share->used - share->uncertain, 0) : 0;
}

/* The most that this node could get. While Redis is away, what was left is divided equally. */
static int64_t most(const struct leased_limit *share)
{
    int64_t nodes = redis_sync_divisor();
    int64_t left = share->limit - share->spent_by_others - share->told;
    return share->told + (left > 0 ? greater(left / nodes, 1) : left);
}

static int64_t ceiling(const struct leased_limit *share)
{
    if (redis_sync_state() != REDIS_SYNC_ON)
        return most(share);
    return elapsed_ms() < share->good_until_ms ? lesser(share->granted, most(share)) : 0;
}

static void yield_if_due(struct leased_limit *share, int64_t rivals)
{
    if (is_spent(share) || share->granted == 0 || rivals <= share->limit) {
        share->held_since_ms = elapsed_ms();
    } else if (elapsed_ms() - share->held_since_ms > TURN_MS) {
        share->granted = 0;
        share->yield_until_ms = elapsed_ms() + RENEWAL_MS;
    }
}

static void on_leased(void *arg, const redisReply *reply, const char *error)
{
    struct leased_limit *share = arg;
    int64_t answer[4];
    if (redis_sync_read(reply, error, answer, COUNT_OF(answer))) {
        if (share->granted == 0)
            share->held_since_ms = elapsed_ms();
        share->granted = answer[0];
        share->held_by_others = answer[3];
        share->good_until_ms = elapsed_ms() + LEASE_MS - RENEWAL_MS;
        /* The count never falls, as a Redis that was restarted has forgotten it. */
        share->spent_by_others = greater(share->spent_by_others, answer[1]);
        yield_if_due(share, answer[2]);
        if (share->granted <= share->used)
            share->ask_at_ms = elapsed_ms() + LEASED_LIMIT_RETRY_MS;
    }
    if (share->changed != NULL)
        share->changed(share);
}

/* A node that has yielded its turn asks for nothing until the others have had time to see that. */
static int64_t wanted(struct leased_limit *share)
{
    int64_t now = elapsed_ms();
    if (share->yield_until_ms != 0 && share->used > 0)
        share->yield_until_ms = now + RENEWAL_MS + 2 * (int64_t)LEASED_LIMIT_RETRY_MS;
    if (now < share->yield_until_ms)
        return 0;
    share->yield_until_ms = 0;
    return lesser(share->limit, share->used + (now < share->needed_until_ms ? share->step : 0));
}

static void lease(struct leased_limit *share)
{
    int64_t wants = wanted(share);
    share->granted = lesser(share->granted, wants);
    share->told = spent(share);
    int64_t holds = greater(share->used, share->granted);
    struct redis_sync_script script = { lease_script,
                                        share->kind,
                                        buf_peek(&share->name),
                                        { share->told, holds, wants, share->limit, LEASE_MS,
                                          share->spent_for_ms } };
    redis_sync_run(&script, &share->call, on_leased, share);
    if (greater(holds, wants) > share->told)
        timer_start(&share->renewal, RENEWAL_MS);
}

static void renew(void *arg)
{
    struct leased_limit *share = arg;
    if (redis_sync_state() == REDIS_SYNC_ON && share->call == NULL)
        lease(share);
    else if (redis_sync_state() != REDIS_SYNC_OFF)
        timer_start(&share->renewal, RENEWAL_MS);
}

void leased_limit_init(struct leased_limit *share, const char *kind, struct span name)
{
    *share = (struct leased_limit){ .kind = kind, .step = 1 };
    buf_append(&share->name, name);
    timer_init(&share->renewal, renew, share);
}

void leased_limit_free(struct leased_limit *share)
{
    redis_cancel(&share->call);
    timer_stop(&share->renewal);
    buf_free(&share->name);
}

void leased_limit_set_used(struct leased_limit *share, int64_t used, int64_t uncertain)
{
    share->used = used;
    share->uncertain = uncertain;
    if (redis_sync_state() != REDIS_SYNC_OFF && share->limit > 0 && !timer_running(&share->renewal))
        timer_start(&share->renewal, RENEWAL_MS);
}

bool leased_limit_admits(struct leased_limit *share)
{
    if (share->used < ceiling(share))
        return true;
    share->needed_until_ms = elapsed_ms() + RENEWAL_MS;
    if (redis_sync_state() == REDIS_SYNC_ON && share->call == NULL &&
        elapsed_ms() >= share->ask_at_ms && !leased_limit_is_exhausted(share))
        lease(share);
    return false;
}

bool leased_limit_is_exhausted(const struct leased_limit *share)
{
    return share->used >= most(share);
}

bool leased_limit_is_exceeded(const struct leased_limit *share)
{
    return share->limit > 0 && share->used > ceiling(share);
}
