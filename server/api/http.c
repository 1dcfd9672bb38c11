#include "server/api/http.h"

#include <sys/queue.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/loop.h"
#include "server/api/exchange.h"
#include "server/net/http_daemon.h"
#include "server/system/file_limit.h"

enum {
    CONNECTION_MEMORY = 64 << 10,
    LEAST_BYTES_A_SECOND = 500,
    /* With no room left, a client that is this far behind gives way to a newcomer. */
    SQUATTING_MS = 5000,
    NEXT_SEARCH_MS = 100,
    /* In a drain: for a request that may be on its way. */
    FIRST_REQUEST_GRACE_MS = 1500,
    NEXT_REQUEST_GRACE_MS = 200,
};

struct connection {
    LIST_ENTRY(connection) link;
    struct MHD_Connection *peer;
    struct timer deadline;
    int64_t deadline_ms;
    bool busy, used, suspended, cut;
};

static struct {
    struct http_daemon daemon;
    bool tls;
    LIST_HEAD(, connection) connections;
    int64_t connection_count, connection_limit, timeout_ms, next_warning_ms, next_search_ms;
    void (*drained)(void); /* Set in a drain. */
    bool closing;
} http;

static void on_turn_over(void)
{
    if (http.drained != NULL && http.connection_count == 0)
        http.drained();
}

static void on_deadline(void *arg)
{
    struct connection *connection = arg;
    connection->cut = true;
    http_daemon_cut(connection->peer);
}

static void allow(struct connection *connection, int64_t time_ms)
{
    connection->deadline_ms = elapsed_ms() + time_ms;
    timer_start(&connection->deadline, time_ms);
}

static void restart_clock(struct connection *connection)
{
    int64_t grace_ms = connection->used ? NEXT_REQUEST_GRACE_MS : FIRST_REQUEST_GRACE_MS;
    bool brief = http.drained != NULL && !connection->busy && grace_ms < http.timeout_ms;
    if (!connection->suspended)
        allow(connection, brief ? grace_ms : http.timeout_ms);
}

/* Bytes buy time, so a trickle runs out of it as silence does. */
void connection_progressed(struct connection *connection, size_t bytes)
{
    int64_t left_ms =
        connection->deadline_ms - elapsed_ms() + (int64_t)bytes * SECOND_MS / LEAST_BYTES_A_SECOND;
    if (!connection->suspended && left_ms > 0)
        allow(connection, left_ms < http.timeout_ms ? left_ms : http.timeout_ms);
}

void connection_suspend(struct connection *connection)
{
    if (connection->suspended)
        return;
    connection->suspended = true;
    timer_stop(&connection->deadline);
    MHD_suspend_connection(connection->peer);
}

void connection_resume(struct connection *connection)
{
    if (!connection->suspended)
        return;
    connection->suspended = false;
    restart_clock(connection);
    http_daemon_resume(&http.daemon, connection->peer);
}

/* libmicrohttpd waits for an edge after a short read, and so misses a hang-up that came with the
 * last bytes. A resumed connection is read once more. */
void connection_poll_again(struct connection *connection)
{
    if (connection->suspended)
        return;
    MHD_suspend_connection(connection->peer);
    http_daemon_resume(&http.daemon, connection->peer);
}

bool connections_are_closing(void)
{
    return http.drained != NULL;
}

static void on_connection(void *arg, struct MHD_Connection *peer, void **context,
                          enum MHD_ConnectionNotificationCode what)
{
    struct connection *connection = *context;
    if (what == MHD_CONNECTION_NOTIFY_STARTED) {
        connection = *context = xcalloc(1, sizeof *connection);
        connection->peer = peer;
        timer_init(&connection->deadline, on_deadline, connection);
        restart_clock(connection);
        LIST_INSERT_HEAD(&http.connections, connection, link);
        http.connection_count++;
    } else if (connection != NULL) {
        timer_stop(&connection->deadline);
        LIST_REMOVE(connection, link);
        http.connection_count--;
        free(connection);
    }
}

static enum MHD_Result on_request(void *arg, struct MHD_Connection *peer, const char *path,
                                  const char *verb, const char *version, const char *bytes,
                                  size_t *count, void **context)
{
    if (http.closing)
        return MHD_NO;
    if (*context != NULL)
        return exchange_continue(*context, bytes, count);
    struct connection *connection =
        MHD_get_connection_info(peer, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    connection->busy = connection->used = true;
    restart_clock(connection);
    struct exchange *exchange = *context = xmalloc(sizeof *exchange);
    *exchange = (struct exchange){ .request = { .verb = verb, .path = path },
                                   .connection = connection,
                                   .peer = peer };
    endpoint_from_sockaddr(
        MHD_get_connection_info(peer, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr,
        &exchange->request.peer);
    return exchange_begin(exchange);
}

static void on_request_over(void *arg, struct MHD_Connection *peer, void **context,
                            enum MHD_RequestTerminationCode why)
{
    struct exchange *exchange = *context;
    if (exchange == NULL)
        return;
    *context = NULL;
    exchange->connection->busy = false;
    restart_clock(exchange->connection);
    exchange_free(exchange);
}

bool http_open(const struct api_config *config, const char *key, const char *cert)
{
    const struct http_daemon_setup setup = {
        .key = key,
        .cert = cert,
        .connection_memory = CONNECTION_MEMORY,
        .request = on_request,
        .connection = on_connection,
        .request_over = on_request_over,
        /* The router decodes each segment by itself, so that "%2F" does not divide one. */
        .keeps_escapes = true,
        .turn_over = on_turn_over,
    };
    if (!http_daemon_start(&http.daemon, &setup))
        return false;
    http.connection_limit = file_limit_fit(config->max_clients, "interface", "api", "clients");
    http.tls = key != NULL;
    http.timeout_ms = config->timeout_ms;
    return true;
}

static void turn_away(int fd)
{
    static const char reply[] = "HTTP/1.1 503 Service Unavailable\r\n"
                                "Connection: close\r\nRetry-After: 1\r\n"
                                "Content-Type: application/json\r\nContent-Length: 32\r\n\r\n"
                                "{\"error\":\"Too many connections\"}";
    if (elapsed_ms() >= http.next_warning_ms) {
        log_warn("connections are turned away: api.maxClients is reached");
        http.next_warning_ms = elapsed_ms() + MINUTE_MS;
    }
    if (!http.tls)
        send(fd, reply, sizeof reply - 1, MSG_NOSIGNAL);
    close(fd);
}

static bool is_squatting(const struct connection *connection, int64_t now)
{
    return !connection->suspended && !connection->cut &&
           connection->deadline_ms - now <= http.timeout_ms - SQUATTING_MS;
}

/* One that is within a request goes only if no other will do. */
static bool make_room(void)
{
    int64_t now = elapsed_ms();
    if (now < http.next_search_ms)
        return false;
    struct connection *each, *chosen = NULL;
    LIST_FOREACH (each, &http.connections, link) {
        if (is_squatting(each, now))
            chosen = each;
        if (chosen != NULL && !chosen->busy)
            break;
    }
    if (chosen != NULL)
        on_deadline(chosen);
    else
        http.next_search_ms = now + NEXT_SEARCH_MS;
    return chosen != NULL;
}

void http_serve(int fd, const struct endpoint *peer)
{
    if (http.connection_count >= http.connection_limit && !make_room()) {
        turn_away(fd);
        return;
    }
    http_daemon_add(&http.daemon, fd, peer);
}

void http_drain(bool hurry, void (*drained)(void))
{
    http.drained = drained;
    if (hurry)
        http.timeout_ms = NEXT_REQUEST_GRACE_MS;
    struct connection *connection;
    LIST_FOREACH (connection, &http.connections, link)
        restart_clock(connection);
    http_daemon_wake(&http.daemon);
}

void http_close(void)
{
    if (http.daemon.mhd == NULL)
        return;
    http.closing = true;
    struct connection *connection;
    LIST_FOREACH (connection, &http.connections, link) {
        on_deadline(connection);
        connection_resume(connection);
    }
    http_daemon_stop(&http.daemon);
}
