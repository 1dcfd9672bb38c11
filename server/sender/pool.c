#include "server/sender/pool.h"

#include <assert.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/ipc/call.h"

/* The 221 changes nothing. Waiting for it only lets the peer count this connection as gone before
 * the next one comes. */
enum { QUIT_TIMEOUT_MS = 250, CLOSE_TIMEOUT_MS = 20 };

static void drop(struct connection *connection)
{
    struct pool *pool = connection->pool;
    struct sender_line *line = connection->line;
    connection_free(connection);
    sender_line_release(line);
    if (--pool->open == 0)
        task_schedule(pool->on_empty);
    if (pool->waiting > 0)
        task_schedule(&pool->admit);
}

static void on_quit_over(void *arg, const char *cause)
{
    struct connection *connection = arg;
    TAILQ_REMOVE(&connection->pool->quitting, connection, link);
    connection->pool->quitting_count--;
    drop(connection);
}

/* The peer gets a moment to close first after its 221, and so to bear the TIME_WAIT. */
static void on_quit_reply(void *arg, const struct reply *reply)
{
    struct connection *connection = arg;
    if (!connection->said_goodbye)
        connection_wait(connection, CLOSE_TIMEOUT_MS);
    connection->said_goodbye = true;
}

static void quit(struct connection *connection)
{
    static const struct connection_events events = { .reply = on_quit_reply, .lost = on_quit_over };
    connection_attend(connection, &events, connection, NULL);
    connection_send(connection, "QUIT");
    connection_wait(connection, QUIT_TIMEOUT_MS);
    TAILQ_INSERT_TAIL(&connection->pool->quitting, connection, link);
    connection->pool->quitting_count++;
}

static void quit_idle(struct connection *connection)
{
    TAILQ_REMOVE(&connection->pool->idle, connection, link);
    quit(connection);
}

/* Whatever the peer says or does to an idle connection ends it, as does the end of its time. */
static void on_idle_over(void *arg, const char *cause)
{
    struct connection *connection = arg;
    TAILQ_REMOVE(&connection->pool->idle, connection, link);
    if (timer_running(&connection->timeout))
        drop(connection);
    else
        quit(connection);
}

static void on_idle_reply(void *arg, const struct reply *reply)
{
    on_idle_over(arg, NULL);
}

/* The metrics show how many connections are idle. */
static void report_idle(void *arg)
{
    struct pool *pool = arg;
    int count = 0;
    const struct connection *each;
    TAILQ_FOREACH (each, &pool->idle, link)
        count++;
    struct channel *queue = calls_channel();
    if (queue != NULL)
        frame_send_number(queue, LINK_IDLE_COUNT, count);
    if (count > 0 || queue == NULL)
        timer_start(&pool->report, SECOND_MS);
}

static void keep(struct connection *connection)
{
    static const struct connection_events events = { .reply = on_idle_reply, .lost = on_idle_over };
    struct pool *pool = connection->pool;
    connection_attend(connection, &events, connection, NULL);
    connection_wait(connection, pool->zone->cache_ttl_ms);
    TAILQ_INSERT_HEAD(&pool->idle, connection, link);
    if (!timer_running(&pool->report))
        timer_start(&pool->report, SECOND_MS);
    if (pool->waiting > 0)
        task_schedule(&pool->admit);
}

static bool is_overfull(const struct pool *pool)
{
    return pool->open - pool->quitting_count > pool->limit;
}

static bool is_fit_for_mail(const struct connection *connection)
{
    return connection_is_quiet(connection) &&
           (connection->policy_expires_ms == 0 || connection->policy_expires_ms > elapsed_ms());
}

/* After a downgrade, the next message gets its own chance of TLS. */
static bool is_worth_keeping(const struct connection *connection)
{
    const struct pool *pool = connection->pool;
    return !pool->closing && !is_overfull(pool) && !connection->downgraded &&
           (connection->line == NULL || !connection->line->closing) &&
           is_fit_for_mail(connection) && connection->transactions < pool->zone->cache_reuse_count;
}

void pool_return(struct connection **handle, enum connection_fate fate)
{
    struct connection *connection = *handle;
    *handle = NULL;
    if (fate == CONNECTION_DROP)
        drop(connection);
    else if (fate == CONNECTION_QUIT || !is_worth_keeping(connection))
        quit(connection);
    else
        keep(connection);
}

struct connection *pool_take(struct pool *pool, const struct route *route)
{
    struct connection *connection;
    TAILQ_FOREACH (connection, &pool->idle, link) {
        if (span_equal(buf_peek(&connection->route_key), buf_peek(&route->key)) &&
            is_fit_for_mail(connection)) {
            TAILQ_REMOVE(&pool->idle, connection, link);
            return connection;
        }
    }
    return NULL;
}

static void stop_waiting(struct pool *pool, struct pool_waiter *waiter)
{
    waiter->waiting = false;
    TAILQ_REMOVE(&pool->waiters, waiter, link);
    pool->waiting--;
}

static void admit(void *arg)
{
    struct pool *pool = arg;
    while (pool->waiting > 0 && pool->open < pool->limit) {
        struct pool_waiter *waiter = TAILQ_FIRST(&pool->waiters);
        stop_waiting(pool, waiter);
        waiter->room(waiter->arg);
    }
    while ((pool->waiting > pool->quitting_count || is_overfull(pool)) && !TAILQ_EMPTY(&pool->idle))
        quit_idle(TAILQ_LAST(&pool->idle, connection_list));
}

void pool_wait(struct pool *pool, struct pool_waiter *waiter, loop_fn *room, void *arg)
{
    *waiter = (struct pool_waiter){ .waiting = true, .room = room, .arg = arg };
    TAILQ_INSERT_TAIL(&pool->waiters, waiter, link);
    pool->waiting++;
    task_schedule(&pool->admit);
}

void pool_cancel(struct pool *pool, struct pool_waiter *waiter)
{
    if (waiter->waiting)
        stop_waiting(pool, waiter);
}

struct connection *pool_open(struct pool *pool, const struct route *route,
                             const struct target *target)
{
    assert(pool->open < pool->limit);
    pool->open++;
    bool ipv6 = target->address.any.sa_family == AF_INET6;
    struct connection *connection = connection_new(target, ipv6 ? &route->ipv6 : &route->ipv4);
    connection->pool = pool;
    connection->line = sender_line_hold(route->line);
    buf_append(&connection->route_key, buf_peek(&route->key));
    return connection;
}

void pool_init(struct pool *pool, const struct zone_config *zone, struct task *on_empty)
{
    *pool = (struct pool){ .zone = zone, .limit = zone->connections, .on_empty = on_empty };
    TAILQ_INIT(&pool->idle);
    TAILQ_INIT(&pool->quitting);
    TAILQ_INIT(&pool->waiters);
    task_init(&pool->admit, admit, pool);
    timer_init(&pool->report, report_idle, pool);
}

void pool_set_limit(struct pool *pool, int64_t limit)
{
    pool->limit = limit;
    task_schedule(&pool->admit);
}

void pool_close_line(struct pool *pool, struct sender_line *line)
{
    line->closing = true;
    for (struct connection *next, *each = TAILQ_FIRST(&pool->idle); each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        if (each->line == line)
            quit_idle(each);
    }
}

void pool_close(struct pool *pool)
{
    pool->closing = true;
    while (!TAILQ_EMPTY(&pool->idle))
        quit_idle(TAILQ_FIRST(&pool->idle));
}

void pool_free(struct pool *pool)
{
    pool_close(pool);
    for (struct connection *next = TAILQ_FIRST(&pool->quitting), *last; (last = next) != NULL;) {
        next = TAILQ_NEXT(last, link);
        on_quit_over(last, NULL);
    }
    task_cancel(&pool->admit);
    timer_stop(&pool->report);
}
