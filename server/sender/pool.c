#include "server/sender/pool.h"

#include "base/clock.h"
#include "server/ipc/call.h"

/* The 221 changes nothing. Waiting for it only lets the peer count this connection as gone before
 * the next one comes. */
enum { QUIT_MARGIN_MS = 250, LONGEST_ROUND_TRIP_MS = 1000, CLOSE_TIMEOUT_MS = 20 };

static void vacate_slot(const struct connection *connection)
{
    if (connection->slot->connection == connection)
        connection->slot->connection = NULL;
}

static void drop(struct connection *connection)
{
    struct pool *pool = connection->pool;
    struct sender_slot *slot = connection->slot;
    vacate_slot(connection);
    connection_free(connection);
    sender_slot_release(slot);
    if (--pool->open == 0)
        task_schedule(pool->on_empty);
}

static void on_quit_over(void *arg, const char *cause)
{
    struct connection *connection = arg;
    TAILQ_REMOVE(&connection->pool->quitting, connection, link);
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
    vacate_slot(connection);
    connection_send_quit(connection);
    int64_t round_trip_ms = lesser(connection->round_trip_ms, LONGEST_ROUND_TRIP_MS);
    connection_wait(connection, 2 * round_trip_ms + QUIT_MARGIN_MS);
    TAILQ_INSERT_TAIL(&connection->pool->quitting, connection, link);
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
}

/* After a downgrade, the next message gets its own chance of TLS. */
bool pool_would_keep(const struct connection *connection)
{
    const struct pool *pool = connection->pool;
    const struct sender_slot *slot = connection->slot;
    return !pool->closing && !connection->downgraded && !connection->sent_quit &&
           (!slot->closing || slot->next != NULL) &&
           connection->transactions < pool->zone->cache_reuse_count;
}

void pool_return(struct connection **handle, enum connection_fate fate)
{
    struct connection *connection = *handle;
    *handle = NULL;
    if (fate == CONNECTION_DROP || connection->has_envelope_ahead)
        drop(connection);
    else if (fate == CONNECTION_QUIT || !pool_would_keep(connection) ||
             !connection_is_quiet(connection))
        quit(connection);
    else
        keep(connection);
}

void pool_take(struct connection *idle)
{
    TAILQ_REMOVE(&idle->pool->idle, idle, link);
}

struct connection *pool_open(struct pool *pool, const struct route *route,
                             const struct target *target)
{
    pool->open++;
    bool ipv6 = target->address.any.sa_family == AF_INET6;
    struct connection *connection = connection_new(target, ipv6 ? &route->ipv6 : &route->ipv4);
    connection->pool = pool;
    connection->slot = sender_slot_hold(route->slot);
    buf_append(&connection->route_key, buf_peek(&route->key));
    return connection;
}

void pool_init(struct pool *pool, const struct zone_config *zone, struct task *on_empty)
{
    *pool = (struct pool){ .zone = zone, .on_empty = on_empty };
    TAILQ_INIT(&pool->idle);
    TAILQ_INIT(&pool->quitting);
    timer_init(&pool->report, report_idle, pool);
}

void pool_close_slot(struct sender_slot *slot)
{
    slot->closing = true;
    if (slot->current == NULL && slot->connection != NULL)
        quit_idle(slot->connection);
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
    timer_stop(&pool->report);
}
