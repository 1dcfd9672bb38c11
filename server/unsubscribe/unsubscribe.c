#include "server/unsubscribe/unsubscribe.h"

#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/loop.h"
#include "proto/unsubscribe_token.h"
#include "server/auth/api_credentials.h"
#include "server/ipc/call.h"
#include "server/ipc/control.h"
#include "server/net/acceptor.h"
#include "server/net/http_daemon.h"
#include "server/system/file_limit.h"
#include "server/unsubscribe/page.h"
#include "shutdown/child.h"

enum {
    CLIENT_LIMIT = 1000,
    CONNECTION_MEMORY = 32 << 10,
    BODY_LIMIT = 16 << 10,
    TIMEOUT_MS = 10000,
    DRAIN_GRACE_MS = 1000,
};

struct client {
    TAILQ_ENTRY(client) link;
    struct MHD_Connection *peer;
    struct timer deadline;
    struct call *call; /* While it is set, the connection is suspended. */
    size_t body_size;
    bool acts, is_cut;
    int status; /* 0 until the page is written. */
    struct buf page;
};

static struct {
    struct http_daemon daemon;
    struct acceptor *acceptor;
    struct channel *queue;
    TAILQ_HEAD(, client) clients; /* Oldest first. */
    int64_t client_count, client_limit;
    bool draining;
    int exit_status;
} server = { .clients = TAILQ_HEAD_INITIALIZER(server.clients) };

static void on_turn_over(void)
{
    if (server.draining && server.client_count == 0)
        loop_stop();
}

static void cut(void *arg)
{
    struct client *client = arg;
    client->is_cut = true;
    http_daemon_cut(client->peer);
}

static void start_clock(struct client *client)
{
    timer_start(&client->deadline, server.draining ? DRAIN_GRACE_MS : TIMEOUT_MS);
}

static void on_connection(void *arg, struct MHD_Connection *peer, void **context,
                          enum MHD_ConnectionNotificationCode what)
{
    struct client *client = *context;
    if (what == MHD_CONNECTION_NOTIFY_STARTED) {
        client = *context = xcalloc(1, sizeof *client);
        client->peer = peer;
        timer_init(&client->deadline, cut, client);
        start_clock(client);
        TAILQ_INSERT_TAIL(&server.clients, client, link);
        server.client_count++;
    } else if (client != NULL) {
        timer_stop(&client->deadline);
        call_cancel(&client->call);
        TAILQ_REMOVE(&server.clients, client, link);
        server.client_count--;
        buf_free(&client->page);
        free(client);
    }
}

static ssize_t read_page(void *arg, uint64_t offset, char *to, size_t room)
{
    const struct client *client = arg;
    struct span piece = span_head(span_skip(buf_peek(&client->page), offset), room);
    memcpy(to, piece.ptr, piece.len);
    return (ssize_t)piece.len;
}

static enum MHD_Result send_page(struct client *client)
{
    static const char *const fields[][2] = {
        { "Content-Type", "text/html; charset=utf-8" },
        { "Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; form-action "
                                     "'self'; frame-ancestors 'none'" },
        { "Cache-Control", "no-store" },
        { "Referrer-Policy", "no-referrer" },
        { "X-Content-Type-Options", "nosniff" },
        { "X-Robots-Tag", "noindex" },
        { "Allow", "GET, HEAD, POST" },
        { "Connection", "close" },
    };
    size_t size = buf_len(&client->page);
    struct MHD_Response *response =
        MHD_create_response_from_callback(size, size, read_page, client, NULL);
    if (response == NULL)
        return MHD_NO;
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        MHD_add_response_header(response, fields[i][0], fields[i][1]);
    if (client->status >= 500)
        MHD_add_response_header(response, "Retry-After", "60");
    enum MHD_Result result = MHD_queue_response(client->peer, (unsigned)client->status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result refuse(struct client *client, int status)
{
    client->status = status;
    page_write(status, false, "", &client->page);
    return send_page(client);
}

static void on_answer(void *arg, const struct call_answer *answer)
{
    struct client *client = arg;
    json_t *body = json_read(answer->body, NULL);
    client->status = answer->status;
    page_write(answer->status, client->acts, text_in(body, "list"), &client->page);
    json_decref(body);
    start_clock(client);
    http_daemon_resume(&server.daemon, client->peer);
}

/* A proxy may leave its own prefix on the path. */
static const char *token_in(const char *path)
{
    const char *token = strrchr(path, '/');
    size_t prefix_len = strlen(UNSUBSCRIBE_PATH);
    if (token == NULL || (size_t)(++token - path) < prefix_len)
        return NULL;
    return span_starts(span_of(token - prefix_len), UNSUBSCRIBE_PATH) &&
                   strlen(token) <= UNSUBSCRIBE_URL_LIMIT
               ? token
               : NULL;
}

/* The link alone says what is wanted, so a body is counted and never parsed. */
static enum MHD_Result on_request(void *arg, struct MHD_Connection *peer, const char *path,
                                  const char *verb, const char *version, const char *bytes,
                                  size_t *count, void **context)
{
    struct client *client =
        MHD_get_connection_info(peer, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (client->is_cut)
        return MHD_NO;
    if (*context == NULL || *count > 0) {
        *context = client;
        client->body_size += *count;
        *count = 0;
        return client->body_size <= BODY_LIMIT ? MHD_YES : MHD_NO;
    }
    if (client->status != 0)
        return send_page(client);
    client->acts = strcmp(verb, "POST") == 0;
    if (token_in(path) == NULL)
        return refuse(client, 404);
    if (!client->acts && strcmp(verb, "GET") != 0 && strcmp(verb, "HEAD") != 0)
        return refuse(client, 405);
    timer_stop(&client->deadline);
    MHD_suspend_connection(peer);
    call_queue(&client->call, "unsubscribe",
               json_pack("{sosb}", "token", json_of_text(token_in(path)), "act", client->acts),
               on_answer, client);
    return MHD_YES;
}

/* An honest request takes a moment, so the oldest that is not waiting for us gives way. */
static bool make_room(void)
{
    struct client *client;
    TAILQ_FOREACH (client, &server.clients, link) {
        if (client->call == NULL && !client->is_cut) {
            cut(client);
            return true;
        }
    }
    return false;
}

static void on_accepted(void *arg, int fd, const struct endpoint *peer)
{
    if (server.client_count < server.client_limit || make_room())
        http_daemon_add(&server.daemon, fd, peer);
    else
        close(fd);
}

static void on_finish(void *arg)
{
    if (server.acceptor != NULL)
        acceptor_take_waiting(server.acceptor);
    acceptor_free(&server.acceptor);
    server.draining = true;
    struct client *client;
    TAILQ_FOREACH (client, &server.clients, link)
        if (client->call == NULL)
            start_clock(client);
    http_daemon_wake(&server.daemon);
}

static bool on_frame(void *arg, unsigned type, struct wire *payload)
{
    return type == LINK_ANSWER && calls_take_answer(payload);
}

static void on_queue_lost(void *arg)
{
    if (!child_closing()) {
        log_event(LEVEL_ERROR, "QUEUE_CONNECTION_CLOSED", FIELD_TEXT("interface", "unsubscribe"));
        server.exit_status = EXIT_FAILURE;
    }
    calls_detach();
    acceptor_free(&server.acceptor);
    on_finish(NULL);
}

int unsubscribe_main(const struct role_setup *setup)
{
    static const struct child_events child_events = { .finish = on_finish };
    static const struct channel_events queue_events = { on_frame, on_queue_lost };
    child_listen(setup->control_fd, &child_events, NULL);
    const struct http_daemon_setup daemon = {
        .key = setup->api_credentials->key,
        .cert = setup->api_credentials->cert,
        .connection_memory = CONNECTION_MEMORY,
        .request = on_request,
        .connection = on_connection,
        .turn_over = on_turn_over,
    };
    if (!http_daemon_start(&server.daemon, &daemon)) {
        child_report_failure("libmicrohttpd does not start");
        return EXIT_FAILURE;
    }
    server.client_limit = file_limit_fit(CLIENT_LIMIT, "interface", "unsubscribe", "clients");
    server.queue = frame_channel_new(setup->queue_fd, ROLE_QUEUE, &queue_events, NULL);
    calls_attach(server.queue);
    server.acceptor = acceptor_new(setup->listener_fds, setup->listener_count, on_accepted, NULL);
    child_ready();
    loop_run();

    http_daemon_stop(&server.daemon);
    calls_detach();
    channel_free(&server.queue);
    return server.exit_status;
}
