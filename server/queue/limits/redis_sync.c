#include "server/queue/limits/redis_sync.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/loop.h"
#include "base/random.h"
#include "server/config/store_choice.h"
#include "server/net/services.h"
#include "server/queue/cluster/cluster.h"

enum {
    POLL_MS = 500,
    NEWS_AT_ONCE = 500,
    MOST_NEWS = 100000,
    RECOVERY_TIMES = 16, /* The worst slowdown lasts this many recovery times. */
};

/* The news is a sorted set, by time. No two items have the same time, so that serves as a cursor.
 */
static const char tell_script[] =
    REDIS_SYNC_NOW "local last = redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2] "
                   "redis.call('ZADD', KEYS[1], math.max(now, (last or 0) + 1), ARGV[1]) "
                   "redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now - ARGV[2]) "
                   "redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -1 - ARGV[3]) "
                   "redis.call('PEXPIRE', KEYS[1], ARGV[2])";

/* The poll writes too, so that a Redis that is full or only a replica does not pass for being back.
 */
static const char poll_script[] = REDIS_SYNC_NOW
    "redis.call('SET', KEYS[1] .. 'read', ARGV[1], 'PX', 10000) "
    "local news = redis.call('ZRANGEBYSCORE', KEYS[1], '(' .. ARGV[2], '+inf', 'WITHSCORES', "
    "                        'LIMIT', 0, ARGV[3]) "
    "for i = 2, #news, 2 do news[i] = tonumber(news[i]) end "
    "news[#news + 1] = now "
    "return news";

static struct {
    const struct queue_context *context;
    const struct redis_sync_events *events;
    enum redis_sync_state state;
    struct buf node;
    char teller[24]; /* Tells this process's news from that of others. */
    struct timer poll_timer;
    int64_t heard_until;
} redis;

enum redis_sync_state redis_sync_state(void)
{
    return redis.state;
}

int64_t redis_sync_divisor(void)
{
    return redis.state == REDIS_SYNC_AWAY ? (int64_t)cluster_live_nodes() : 1;
}

static void run_as(struct span first_argument, const struct redis_sync_script *script,
                   struct redis_call **handle, redis_done_fn *done, void *arg)
{
    enum { FIXED = 5, NUMBERS = COUNT_OF(script->numbers) };
    struct buf key = { 0 };
    buf_printf(&key, "%s%s:%.*s", redis.context->config->redis_prefix, script->kind,
               SPAN_ARG(script->name));
    struct span words[FIXED + NUMBERS] = { SPAN("EVAL"), span_of(script->source), SPAN("1"),
                                           buf_peek(&key), first_argument };
    char digits[NUMBERS][24];
    for (size_t i = 0; i < NUMBERS; i++) {
        snprintf(digits[i], sizeof digits[i], "%" PRId64, script->numbers[i]);
        words[FIXED + i] = span_of(digits[i]);
    }
    redis_command(services_redis(), handle, words, COUNT_OF(words), done, arg);
    buf_free(&key);
}

void redis_sync_run(const struct redis_sync_script *script, struct redis_call **handle,
                    redis_done_fn *done, void *arg)
{
    run_as(buf_peek(&redis.node), script, handle, done, arg);
}

static void fall_back(const char *error)
{
    if (redis.state != REDIS_SYNC_ON)
        return;
    log_warn("limits are not shared through Redis (%s), so this node keeps to an equal share",
             error != NULL ? error : "its reply makes no sense");
    redis.state = REDIS_SYNC_AWAY;
    redis.heard_until = 0; /* The next server's clock may be behind. */
}

bool redis_sync_read(const redisReply *reply, const char *error, int64_t *numbers, size_t count)
{
    bool ok = reply != NULL && reply->type == REDIS_REPLY_ARRAY && reply->elements == count;
    for (size_t i = 0; ok && i < count; i++) {
        ok = reply->element[i]->type == REDIS_REPLY_INTEGER;
        numbers[i] = reply->element[i]->integer;
    }
    if (!ok)
        fall_back(error);
    return ok;
}

static void tell(struct buf *item)
{
    int64_t slowdown_ms = RECOVERY_TIMES * redis.context->config->recovery_time_ms;
    int64_t listing_ms = redis.context->config->blacklist_ttl_ms;
    struct redis_sync_script script = {
        .source = tell_script,
        .kind = "news",
        .numbers = { slowdown_ms > listing_ms ? slowdown_ms : listing_ms, MOST_NEWS }
    };
    if (redis.state == REDIS_SYNC_ON)
        run_as(buf_peek(item), &script, NULL, NULL, NULL);
    buf_free(item);
}

void redis_sync_tell_listing(struct span key)
{
    struct buf item = { 0 };
    buf_printf(&item, "listing %.*s", SPAN_ARG(key));
    tell(&item);
}

void redis_sync_tell_slowdown(struct span limiter, int64_t gap_ms)
{
    struct buf item = { 0 };
    buf_printf(&item, "slowdown %" PRId64 " %.*s", gap_ms, SPAN_ARG(limiter));
    tell(&item);
}

void redis_sync_tell_level(struct span level)
{
    struct buf item = { 0 };
    buf_printf(&item, "level %s %.*s", redis.teller, SPAN_ARG(level));
    tell(&item);
}

static void hear(struct span item, int64_t age_ms)
{
    struct span kind = span_cut(&item, ' ');
    uint64_t gap_ms;
    if (span_is(kind, "listing"))
        redis.events->heard_listing(item, age_ms);
    else if (span_is(kind, "slowdown") && span_to_u64(span_cut(&item, ' '), &gap_ms))
        redis.events->heard_slowdown(item, (double)gap_ms, age_ms);
    else if (span_is(kind, "level") && !span_is(span_cut(&item, ' '), redis.teller))
        redis.events->heard_level(item);
}

static void on_polled(void *arg, const redisReply *reply, const char *error)
{
    bool ok = reply != NULL && reply->type == REDIS_REPLY_ARRAY && reply->elements % 2 == 1;
    timer_start(&redis.poll_timer, ok && reply->elements / 2 == NEWS_AT_ONCE ? 0 : POLL_MS);
    if (!ok) {
        fall_back(error);
        return;
    }
    if (redis.state == REDIS_SYNC_AWAY) {
        log_info("limits are shared through Redis again");
        redis.state = REDIS_SYNC_ON;
    }
    int64_t now = reply->element[reply->elements - 1]->integer;
    for (size_t i = 0; i + 1 < reply->elements; i += 2) {
        int64_t time = redis.heard_until = reply->element[i + 1]->integer;
        hear((struct span){ reply->element[i]->str, reply->element[i]->len },
             now > time ? now - time : 0);
    }
}

static void poll_news(void *arg)
{
    struct redis_sync_script script = { .source = poll_script,
                                        .kind = "news",
                                        .numbers = { redis.heard_until, NEWS_AT_ONCE } };
    redis_sync_run(&script, NULL, on_polled, NULL);
}

/* Instance ids differ only among nodes that share a queue. */
static void name_node(void)
{
    const struct config *config = redis.context->config;
    if (queue_is_shared(&config->queue))
        buf_append_text(&redis.node, config->queue.instance_id);
    else
        buf_printf(&redis.node, "%s:%s", config->hostname, config->queue.path);
}

void redis_sync_start(const struct queue_context *queue, const struct redis_sync_events *events)
{
    redis.context = queue;
    redis.events = events;
    if (services_redis() == NULL)
        return;
    redis.state = REDIS_SYNC_ON;
    name_node();
    uint64_t number;
    random_bytes(&number, sizeof number);
    snprintf(redis.teller, sizeof redis.teller, "%" PRIx64, number);
    timer_init(&redis.poll_timer, poll_news, NULL);
    poll_news(NULL);
}
