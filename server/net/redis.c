#include "server/net/redis.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/queue.h>

#include "base/loop.h"
#include "server/net/redis_link.h"

enum {
    CALL_LIMIT = 10000,
    UNANSWERED_BYTES_LIMIT = 16 << 20,
    FIRST_RETRY_MS = 100,
    LAST_RETRY_MS = 2000,
};

struct redis_call {
    TAILQ_ENTRY(redis_call) link;
    struct redis_call **handle;
    redis_done_fn *done; /* NULL if nobody waits. */
    void *arg;
    size_t size;
};

TAILQ_HEAD(redis_calls, redis_call);

struct redis {
    const struct redis_config *settings;
    struct resolver *resolver;
    struct redis_link *link;
    enum { CLOSED, ASKING_SENTINEL, GREETING, READY } state;
    size_t sentinel, sentinels_failed;
    int greetings_unanswered;
    struct timer connect_deadline, reply_deadline, retry;
    int64_t retry_ms;
    bool down;
    char cause[300]; /* Of being down. */

    struct buf held; /* Commands that wait for the greeting. */
    struct redis_calls unanswered, refused;
    size_t call_count, call_bytes;
    struct task report_refusals;
};

static void call_end(struct redis_calls *list, struct redis_call *ending, const redisReply *reply,
                     const char *error)
{
    struct redis_call call = *ending;
    TAILQ_REMOVE(list, ending, link);
    free(ending);
    if (call.handle != NULL)
        *call.handle = NULL;
    if (call.done != NULL)
        call.done(call.arg, reply, error);
}

/* Only those that are there now, or a caller that tries again at once would stall the loop. */
static void report_refusals(void *arg)
{
    struct redis *redis = arg;
    struct redis_calls due = TAILQ_HEAD_INITIALIZER(due);
    TAILQ_CONCAT(&due, &redis->refused, link);
    for (struct redis_call *next, *call = TAILQ_FIRST(&due); call != NULL; call = next) {
        next = TAILQ_NEXT(call, link);
        call_end(&due, call, NULL,
                 redis->down ? redis->cause : "too many Redis commands are unanswered");
    }
}

static void disconnect(struct redis *redis)
{
    redis_link_free(&redis->link);
    redis->state = CLOSED;
    timer_stop(&redis->connect_deadline);
}

static void go_down(struct redis *redis, const char *cause)
{
    snprintf(redis->cause, sizeof redis->cause, "Redis is away: %s", cause);
    if (!redis->down)
        log_event(LEVEL_WARN, "REDIS_CONNECTION_ERROR", FIELD_TEXT("cause", cause));
    redis->down = true;
    disconnect(redis);
    buf_free(&redis->held);
    redis->call_count = redis->call_bytes = 0;
    TAILQ_CONCAT(&redis->refused, &redis->unanswered, link);
    task_schedule(&redis->report_refusals);
    timer_stop(&redis->reply_deadline);
    timer_start(&redis->retry, redis->retry_ms);
    redis->retry_ms = redis->retry_ms * 2 < LAST_RETRY_MS ? redis->retry_ms * 2 : LAST_RETRY_MS;
}

static void begin_connecting(void *arg);

static void on_failed(void *arg, const char *cause)
{
    struct redis *redis = arg;
    size_t sentinels = redis->settings->sentinel_count;
    if (redis->state == READY && redis->call_count == 0) {
        disconnect(redis); /* Servers close idle connections. The next command will tell. */
        return;
    }
    if (sentinels > 0 && redis->state != READY) {
        redis->sentinel = (redis->sentinel + 1) % sentinels;
        if (++redis->sentinels_failed % sentinels != 0) {
            begin_connecting(redis);
            return;
        }
    }
    go_down(redis, cause);
}

static void on_connect_deadline(void *redis)
{
    on_failed(redis, "the connection timed out");
}

/* Retries have no command waiting, and so get the whole connectTimeout. */
static void on_reply_deadline(void *arg)
{
    struct redis *redis = arg;
    if (redis->state == ASKING_SENTINEL)
        redis->sentinel = (redis->sentinel + 1) % redis->settings->sentinel_count;
    go_down(redis, "it did not answer in time");
}

static void greet(struct redis *redis, const struct span *words, size_t count)
{
    redis_format(redis_link_output(redis->link), words, count);
    redis->greetings_unanswered++;
}

static void on_opened(void *arg)
{
    struct redis *redis = arg;
    const struct redis_config *settings = redis->settings;
    redis->greetings_unanswered = 0;
    if (redis->state == ASKING_SENTINEL) {
        if (settings->sentinel_password != NULL)
            greet(redis, REDIS_WORDS(SPAN("AUTH"), span_of(settings->sentinel_password)));
        greet(redis, REDIS_WORDS(SPAN("SENTINEL"), SPAN("get-master-addr-by-name"),
                                 span_of(settings->master_name)));
        return;
    }
    if (settings->username != NULL)
        greet(redis,
              REDIS_WORDS(SPAN("AUTH"), span_of(settings->username), span_of(settings->password)));
    else if (settings->password != NULL)
        greet(redis, REDIS_WORDS(SPAN("AUTH"), span_of(settings->password)));
    char db[24];
    snprintf(db, sizeof db, "%" PRId64, settings->db);
    if (settings->db != 0)
        greet(redis, REDIS_WORDS(SPAN("SELECT"), span_of(db)));
    greet(redis, REDIS_WORDS(settings->sentinel_count > 0 ? SPAN("ROLE") : SPAN("PING")));
}

static struct span element_text(const redisReply *array, size_t position)
{
    if (array->type != REDIS_REPLY_ARRAY || position >= array->elements)
        return SPAN("");
    return (struct span){ array->element[position]->str, array->element[position]->len };
}

static void open_link(struct redis *redis, struct redis_address address, bool to_sentinel);

static void follow_sentinel(struct redis *redis, const redisReply *reply)
{
    uint64_t port;
    if (element_text(reply, 0).len > 0 && span_to_u64(element_text(reply, 1), &port))
        open_link(redis, (struct redis_address){ element_text(reply, 0).ptr, (int64_t)port },
                  false);
    else
        on_failed(redis, "the sentinel knows no server of that name");
}

static void become_ready(struct redis *redis)
{
    if (redis->down)
        log_event(LEVEL_INFO, "REDIS_RECOVERED", FIELD_INT("db", redis->settings->db));
    redis->down = false;
    redis->state = READY;
    redis->retry_ms = FIRST_RETRY_MS;
    redis->sentinels_failed = 0;
    timer_stop(&redis->connect_deadline);
    buf_append(redis_link_output(redis->link), buf_peek(&redis->held));
    buf_free(&redis->held);
}

/* A server that does not know AUTH quotes its arguments. */
static void on_greeting_refused(struct redis *redis, const char *error)
{
    const char *arguments = strstr(error, ", with args");
    char *cause = xasprintf(
        "%.*s", (int)(arguments != NULL ? (size_t)(arguments - error) : strlen(error)), error);
    on_failed(redis, cause);
    free(cause);
}

/* ROLE is among the commands that ACLs call dangerous. A replica then shows by refusing a write. */
static bool is_forbidden_check(const struct redis *redis, const redisReply *reply)
{
    return redis->state == GREETING && redis->greetings_unanswered == 1 &&
           reply->type == REDIS_REPLY_ERROR && span_starts(span_of(reply->str), "NOPERM");
}

static void on_greeting_answered(struct redis *redis, const redisReply *reply)
{
    if (is_forbidden_check(redis, reply)) {
        become_ready(redis);
        return;
    }
    if (reply->type == REDIS_REPLY_ERROR)
        on_greeting_refused(redis, reply->str);
    else if (--redis->greetings_unanswered > 0)
        return;
    else if (redis->state == ASKING_SENTINEL)
        follow_sentinel(redis, reply);
    else if (redis->settings->sentinel_count > 0 && !span_is(element_text(reply, 0), "master"))
        on_failed(redis, "the server that the sentinel names is a replica");
    else
        become_ready(redis);
}

/* Before Redis 7, a script's error has words of its own in front. */
static bool is_from_replica(const char *error)
{
    return error != NULL &&
           (span_starts(span_of(error), "READONLY") || strstr(error, " -READONLY ") != NULL);
}

static void on_replied(void *arg, const redisReply *reply)
{
    struct redis *redis = arg;
    const char *error = reply->type == REDIS_REPLY_ERROR ? reply->str : NULL;
    if (redis->state != READY) {
        on_greeting_answered(redis, reply);
    } else if (redis->call_count == 0) {
        go_down(redis, "it sent a reply that nobody asked for");
    } else if (redis->settings->sentinel_count > 0 && is_from_replica(error)) {
        go_down(redis, "it has become a replica");
    } else {
        redis->call_bytes -= TAILQ_FIRST(&redis->unanswered)->size;
        if (--redis->call_count > 0)
            timer_start(&redis->reply_deadline, redis->settings->command_timeout_ms);
        else
            timer_stop(&redis->reply_deadline);
        call_end(&redis->unanswered, TAILQ_FIRST(&redis->unanswered), error == NULL ? reply : NULL,
                 error);
    }
}

static void open_link(struct redis *redis, struct redis_address address, bool to_sentinel)
{
    static const struct redis_link_events events = { on_opened, on_replied, on_failed };
    const struct redis_config *settings = redis->settings;
    bool tls = to_sentinel ? settings->sentinel_tls : settings->tls;
    disconnect(redis);
    redis->state = to_sentinel ? ASKING_SENTINEL : GREETING;
    redis->link = redis_link_open(address, tls ? settings : NULL, redis->resolver, &events, redis);
    timer_start(&redis->connect_deadline, settings->connect_timeout_ms);
}

static void begin_connecting(void *arg)
{
    struct redis *redis = arg;
    if (redis->settings->sentinel_count > 0)
        open_link(redis, redis->settings->sentinels[redis->sentinel], true);
    else
        open_link(redis, redis->settings->server, false);
}

void redis_command(struct redis *redis, struct redis_call **handle, const struct span *words,
                   size_t count, redis_done_fn *done, void *arg)
{
    struct redis_call *call = xmalloc(sizeof *call);
    *call = (struct redis_call){ .handle = handle, .done = done, .arg = arg };
    if (handle != NULL) {
        assert(*handle == NULL);
        *handle = call;
    }
    if (redis->down || redis->call_count >= CALL_LIMIT ||
        redis->call_bytes > UNANSWERED_BYTES_LIMIT) {
        TAILQ_INSERT_TAIL(&redis->refused, call, link);
        task_schedule(&redis->report_refusals);
        return;
    }
    struct buf *out = redis->state == READY ? redis_link_output(redis->link) : &redis->held;
    size_t before = buf_len(out);
    redis_format(out, words, count);
    call->size = buf_len(out) - before;
    redis->call_bytes += call->size;
    TAILQ_INSERT_TAIL(&redis->unanswered, call, link);
    if (redis->call_count++ == 0)
        timer_start(&redis->reply_deadline, redis->settings->command_timeout_ms);
    if (redis->state == CLOSED)
        begin_connecting(redis);
}

void redis_cancel(struct redis_call **handle)
{
    if (*handle != NULL) {
        (*handle)->handle = NULL;
        (*handle)->done = NULL;
    }
    *handle = NULL;
}

struct redis *redis_new(const struct redis_config *settings, struct resolver *resolver)
{
    struct redis *redis = xmalloc(sizeof *redis);
    *redis =
        (struct redis){ .settings = settings, .resolver = resolver, .retry_ms = FIRST_RETRY_MS };
    TAILQ_INIT(&redis->unanswered);
    TAILQ_INIT(&redis->refused);
    timer_init(&redis->connect_deadline, on_connect_deadline, redis);
    timer_init(&redis->reply_deadline, on_reply_deadline, redis);
    timer_init(&redis->retry, begin_connecting, redis);
    task_init(&redis->report_refusals, report_refusals, redis);
    return redis;
}

void redis_free(struct redis **handle)
{
    struct redis *redis = *handle;
    if (redis == NULL)
        return;
    *handle = NULL;
    disconnect(redis);
    TAILQ_CONCAT(&redis->refused, &redis->unanswered, link);
    for (struct redis_call *next, *call = TAILQ_FIRST(&redis->refused); call != NULL; call = next) {
        next = TAILQ_NEXT(call, link);
        call->done = NULL;
        call_end(&redis->refused, call, NULL, NULL);
    }
    timer_stop(&redis->reply_deadline);
    timer_stop(&redis->retry);
    task_cancel(&redis->report_refusals);
    buf_free(&redis->held);
    free(redis);
}
