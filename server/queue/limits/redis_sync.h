/* server/queue/limits/redis_sync.h - the queue's use of Redis, through which limits hold across
 * nodes. It keeps track of whether Redis answers, and carries news to the other nodes. rate.h and
 * leased_limit.h are built on it. */
#ifndef GODWIT_SERVER_QUEUE_LIMITS_REDIS_SYNC_H
#define GODWIT_SERVER_QUEUE_LIMITS_REDIS_SYNC_H

#include "server/net/redis.h"
#include "server/queue/client/context.h"

enum redis_sync_state {
    REDIS_SYNC_OFF, /* No Redis is set: each node has the whole of every limit. */
    REDIS_SYNC_ON,
    REDIS_SYNC_AWAY, /* Each node keeps to an equal share. */
};

/* News that some node told, that long ago. */
struct redis_sync_events {
    void (*heard_listing)(struct span key, int64_t age_ms);
    void (*heard_slowdown)(struct span limiter, double gap_ms, int64_t age_ms);
    void (*heard_level)(struct span level); /* Never this process's own. */
};

void redis_sync_start(const struct queue_context *queue, const struct redis_sync_events *events);
enum redis_sync_state redis_sync_state(void);
/* What a limit is divided by: the number of live nodes while Redis is away, and otherwise 1. */
int64_t redis_sync_divisor(void);

/* Opens a script, and gives it `now`, in milliseconds by Redis's clock. */
#define REDIS_SYNC_NOW                                                                             \
    "local time = redis.call('TIME') "                                                             \
    "local now = time[1] * 1000 + math.floor(time[2] / 1000) "

/* KEYS[1] is made of the kind and the name. ARGV is this node's name and then the numbers. */
struct redis_sync_script {
    const char *source, *kind;
    struct span name;
    int64_t numbers[7];
};

/* Only while the state is REDIS_SYNC_ON. The rest is as for redis_command(). */
void redis_sync_run(const struct redis_sync_script *script, struct redis_call **handle,
                    redis_done_fn *done, void *arg);
/* For `done`. Unless the reply is that many integers, Redis counts as away and it is false. */
bool redis_sync_read(const redisReply *reply, const char *error, int64_t *numbers, size_t count);

/* Every node hears these within a second, and so does one that starts later. While Redis is away
 * they are lost. */
void redis_sync_tell_listing(struct span key);
void redis_sync_tell_slowdown(struct span limiter, int64_t gap_ms);
void redis_sync_tell_level(struct span level);

#endif
