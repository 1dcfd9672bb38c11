#include "server/sender/connection.h"

#include <errno.h>
#include <string.h>

#include "server/net/client_tls.h"

static void note(struct connection *connection, enum trace_source source, struct span text)
{
    if (connection->trace != NULL)
        trace_note(connection->trace, source, text);
}

static void lose(struct connection *connection, const char *cause)
{
    note(connection, TRACE_NETWORK, span_of(cause));
    connection->events->lost(connection->arg, cause);
}

static void mask_secret(struct connection *connection, const struct reply *reply,
                        struct span secret)
{
    char *echo = connection->parser.lines;
    const char *end = echo + reply->lines.len;
    while ((echo = memmem(echo, (size_t)(end - echo), secret.ptr, secret.len)) != NULL) {
        memset(echo, '*', secret.len);
        echo += secret.len;
    }
}

/* False when the input is used up. */
static bool read_reply(struct connection *connection)
{
    struct span input = stream_input(connection->stream);
    struct span rest = input;
    struct reply reply;
    enum reply_result result = reply_parse(&connection->parser, &rest, &reply);
    if (result == REPLY_MALFORMED) {
        note(connection, TRACE_SERVER, input);
        lose(connection, "the peer's reply is not SMTP, or is too long");
        return false;
    }
    stream_consume(connection->stream, input.len - rest.len);
    if (result == REPLY_NEED_MORE)
        return false;
    for (struct wire secrets = { .rest = buf_peek(&connection->secrets) }; wire_more(&secrets);)
        mask_secret(connection, &reply, wire_span(&secrets));
    note(connection, TRACE_SERVER, reply.lines);
    connection->events->reply(connection->arg, &reply);
    return true;
}

static void tell_connected(struct connection *connection, const struct endpoint *local)
{
    if (local != NULL)
        endpoint_address(local, connection->hop.local_address);
    if (connection->events->connected != NULL)
        connection->events->connected(connection->arg);
}

/* False unless what is left of the input is the host's. */
static bool read_from_proxy(struct connection *connection)
{
    struct tunnel *tunnel = &connection->tunnel;
    if (tunnel->state != TUNNEL_OPENING) {
        tunnel->state = TUNNEL_CLEAR;
        return true;
    }
    enum tunnel_progress progress = tunnel_read(tunnel, connection->stream);
    if (progress == TUNNEL_FAILED)
        lose(connection, tunnel->cause);
    else if (progress == TUNNEL_OPENED)
        tell_connected(connection, &tunnel->source);
    return progress == TUNNEL_OPENED && !connection->freed;
}

static void on_readable(void *arg)
{
    struct connection *connection = arg;
    connection->reading = true;
    bool is_smtp = read_from_proxy(connection);
    while (is_smtp && read_reply(connection) && !connection->freed)
        continue;
    connection->reading = false;
    if (connection->freed)
        free(connection);
}

static void on_connected(void *arg)
{
    struct connection *connection = arg;
    struct endpoint local;
    if (connection->tunnel.state == TUNNEL_CLEAR)
        tell_connected(connection,
                       stream_local_endpoint(connection->stream, &local) ? &local : NULL);
    else if (tunnel_begin(&connection->tunnel, connection->stream) == TUNNEL_OPENED)
        tell_connected(connection, &connection->tunnel.source);
}

static void on_secured(void *arg)
{
    struct connection *connection = arg;
    connection->tunnel.state = TUNNEL_CLEAR;
    SSL *tls = stream_tls(connection->stream);
    connection->hop.tls_version = SSL_get_version(tls);
    connection->hop.tls_cipher = SSL_get_cipher_name(tls);
    connection->hop.tls_distrust = tls_was_checked(tls) ? tls_distrust(tls) : "not checked";
    note(connection, TRACE_NETWORK, span_of(connection->hop.tls_version));
    if (connection->events->secured != NULL)
        connection->events->secured(connection->arg);
}

static void on_wrote(void *arg)
{
    struct connection *connection = arg;
    if (connection->events->wrote != NULL)
        connection->events->wrote(connection->arg);
}

static void on_closed(void *arg, const char *cause)
{
    struct connection *connection = arg;
    connection->timed_out = cause != NULL && strcmp(cause, strerror(ETIMEDOUT)) == 0;
    lose(connection, cause != NULL ? cause : "the peer closed the connection");
}

static void on_timeout(void *arg)
{
    struct connection *connection = arg;
    connection->timed_out = true;
    lose(connection, "timed out");
}

static const struct stream_events stream_events = { .connected = on_connected,
                                                    .secured = on_secured,
                                                    .readable = on_readable,
                                                    .wrote = on_wrote,
                                                    .closed = on_closed };

struct connection *connection_new(const struct target *target, const struct source *source)
{
    struct connection *connection = xcalloc(1, sizeof *connection);
    span_copy(connection->hop.name, sizeof connection->hop.name, span_of(target->name));
    endpoint_address(&target->address, connection->hop.remote_address);
    span_copy(connection->hop.local_name, sizeof connection->hop.local_name, span_of(source->name));
    connection->by_ipv6 = target->address.any.sa_family == AF_INET6;
    timer_init(&connection->timeout, on_timeout, connection);
    connection->stream =
        tunnel_connect(&connection->tunnel, target, source, &stream_events, connection);
    return connection;
}

void connection_free(struct connection *connection)
{
    stream_free(&connection->stream);
    timer_stop(&connection->timeout);
    buf_free(&connection->route_key);
    buf_free(&connection->better_hosts);
    buf_free(&connection->tls_proof.dane);
    buf_free(&connection->secrets);
    connection->freed = true;
    if (!connection->reading)
        free(connection);
}

void connection_attend(struct connection *connection, const struct connection_events *events,
                       void *arg, struct trace *trace)
{
    connection->events = events;
    connection->arg = arg;
    connection->trace = trace;
}

void connection_wait(struct connection *connection, int64_t timeout_ms)
{
    timer_start(&connection->timeout, timeout_ms);
}

struct buf *connection_begin_command(struct connection *connection)
{
    struct buf *out = stream_output(connection->stream);
    connection->command_start = buf_len(out);
    return out;
}

void connection_end_command(struct connection *connection)
{
    struct buf *out = stream_output(connection->stream);
    note(connection, TRACE_CLIENT, span_skip(buf_peek(out), connection->command_start));
    buf_append(out, SPAN("\r\n"));
}

void connection_send(struct connection *connection, const char *command)
{
    buf_append_text(connection_begin_command(connection), command);
    connection_end_command(connection);
}

void connection_send_quit(struct connection *connection)
{
    if (!connection->sent_quit)
        connection_send(connection, "QUIT");
    connection->sent_quit = true;
}

void connection_send_secret(struct connection *connection, const char *text, struct span secret)
{
    char *masked = xasprintf("%s%s", text, secret.len > 0 ? "/* secret */" : "");
    note(connection, TRACE_CLIENT, span_of(masked));
    free(masked);
    buf_printf(stream_output(connection->stream), "%s%.*s\r\n", text, SPAN_ARG(secret));
    connection_conceal(connection, secret);
}

void connection_conceal(struct connection *connection, struct span secret)
{
    if (secret.len > 0)
        wire_put_span(&connection->secrets, secret);
}

void connection_forget_secrets(struct connection *connection)
{
    buf_free(&connection->secrets);
}

bool connection_is_quiet(const struct connection *connection)
{
    return connection->parser.read == 0 && stream_input(connection->stream).len == 0;
}
