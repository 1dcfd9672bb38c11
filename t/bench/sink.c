/* t/bench/sink.c - an SMTP server that takes everything and keeps nothing, until it is killed.
 * For each recipient of each message, it writes a struct arrival to standard output. Only the
 * soak's recipients are ever refused. */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include "base/loop.h"
#include "t/bench/tool.h"

#define TERMINATOR "\r\n.\r\n"

enum { FLUSH_MS = 10, LOAD_SENDER = -1 };

/* rig.py reads these. */
struct arrival {
    int64_t time_ns;
    int64_t recipient; /* The N of rN@DOMAIN, or LOAD_SENDER. */
    int32_t size;
    int16_t is_signed, is_encrypted;
};

struct session {
    struct stream *stream;
    enum { IN_COMMANDS, IN_HEADER, IN_BODY, IN_CHUNK } phase;
    uint64_t chunk_left;
    bool chunk_is_last;
    struct buf recipients; /* Of int64_t. */
    struct arrival message;
};

static SSL_CTX *tls_context;
static bool offers_chunking;
static struct timer flush_timer;

static void flush_arrivals(void *arg)
{
    if (fflush(stdout) != 0)
        err(1, "cannot record arrivals");
}

static void say(struct session *session, const char *text)
{
    buf_append_text(stream_output(session->stream), text);
}

static void finish_message(struct session *session)
{
    struct arrival *arrival = &session->message;
    arrival->time_ns = now_ns();
    arrival->is_encrypted = stream_tls(session->stream) != NULL ? 1 : 0;
    while (buf_len(&session->recipients) > 0) {
        memcpy(&arrival->recipient, buf_peek(&session->recipients).ptr, sizeof(int64_t));
        buf_consume(&session->recipients, sizeof(int64_t));
        fwrite(arrival, sizeof *arrival, 1, stdout);
    }
    if (!timer_running(&flush_timer))
        timer_start(&flush_timer, FLUSH_MS);
    session->phase = IN_COMMANDS;
    say(session, "250 2.0.0 Taken\r\n");
}

static void skip_content(struct session *session, size_t count)
{
    session->message.size += (int32_t)count;
    stream_consume(session->stream, count);
}

static void on_closed(void *arg, const char *cause)
{
    struct session *session = arg;
    stream_free(&session->stream);
    buf_free(&session->recipients);
    free(session);
}

/* Each read_ function returns false if it needs more input, or has ended the session. */

static bool read_header(struct session *session)
{
    struct span input = stream_input(session->stream);
    const char *end = input.len > 0 ? memmem(input.ptr, input.len, "\r\n\r\n", 4) : NULL;
    if (end == NULL)
        return false;
    struct span header = span_head(input, (size_t)(end - input.ptr));
    for (struct span rest = header; rest.len > 0;)
        if (span_starts(span_cut(&rest, '\n'), "DKIM-Signature:"))
            session->message.is_signed = 1;
    skip_content(session, header.len);
    session->phase = IN_BODY;
    return true;
}

static bool read_body(struct session *session)
{
    struct span input = stream_input(session->stream), mark = SPAN(TERMINATOR);
    if (input.len < mark.len)
        return false;
    const char *end = memmem(input.ptr, input.len, mark.ptr, mark.len);
    if (end == NULL) {
        skip_content(session, input.len - (mark.len - 1));
        return false;
    }
    skip_content(session, (size_t)(end - input.ptr) + mark.len);
    finish_message(session);
    return true;
}

/* A chunk is only counted, so a message that comes in chunks is never noted as signed. */
static bool read_chunk(struct session *session)
{
    size_t count = stream_input(session->stream).len;
    if (count > session->chunk_left)
        count = session->chunk_left;
    skip_content(session, count);
    session->chunk_left -= count;
    if (session->chunk_left > 0)
        return false;
    session->phase = IN_COMMANDS;
    if (session->chunk_is_last)
        finish_message(session);
    else
        say(session, "250 2.0.0 OK\r\n");
    return true;
}

static void begin_chunk(struct session *session, struct span rest)
{
    if (!span_to_u64(span_cut(&rest, ' '), &session->chunk_left))
        errx(1, "BDAT has no size");
    session->chunk_is_last = span_is(rest, "LAST");
    session->phase = IN_CHUNK;
}

static bool is_first_try(uint64_t number)
{
    static struct buf tried;
    while (buf_len(&tried) <= number)
        buf_append_byte(&tried, false);
    bool first = !tried.data[number];
    tried.data[number] = true;
    return first;
}

/* soak.py expects these. */
static const char *refusal_for(uint64_t number)
{
    if (number % 100 == 1)
        return "550 5.1.1 No such user\r\n";
    if (number % 1000 == 2 || (number % 20 == 3 && is_first_try(number)))
        return "451 4.2.0 Greylisted\r\n";
    return NULL;
}

static void add_recipient(struct session *session, struct span rest)
{
    uint64_t number = (uint64_t)LOAD_SENDER;
    struct span local_part = span_cut(&rest, '@');
    if (!span_is(local_part, "sender") &&
        (!span_starts(local_part, "r") || !span_to_u64(span_skip(local_part, 1), &number)))
        errx(1, "%.*s is not one of the load's recipients", SPAN_ARG(local_part));
    const char *refusal = memmem(rest.ptr, rest.len, ".soak.", 6) ? refusal_for(number) : NULL;
    if (refusal == NULL)
        buf_append(&session->recipients, (struct span){ (const char *)&number, sizeof number });
    say(session, refusal != NULL ? refusal : "250 2.1.5 OK\r\n");
}

static void start_tls(struct session *session)
{
    say(session, "220 2.0.0 Go ahead\r\n");
    SSL *tls = must_allocate(SSL_new(tls_context));
    SSL_set_accept_state(tls);
    stream_start_tls(session->stream, tls);
}

static bool read_command(struct session *session)
{
    char text[512];
    if (!take_line(session->stream, text, sizeof text))
        return false;
    struct span line = span_of(text);
    bool offers_tls = tls_context != NULL && stream_tls(session->stream) == NULL;
    if (span_starts(line, "RCPT TO:<")) {
        add_recipient(session, span_skip(line, strlen("RCPT TO:<")));
    } else if (span_starts(line, "MAIL ") || span_is(line, "RSET")) {
        buf_clear(&session->recipients);
        session->message = (struct arrival){ 0 };
        say(session, "250 2.0.0 OK\r\n");
    } else if (span_is(line, "DATA") && buf_len(&session->recipients) == 0) {
        say(session, "554 5.5.1 No recipients\r\n");
    } else if (span_is(line, "DATA")) {
        session->phase = IN_HEADER;
        say(session, "354 Go ahead\r\n");
    } else if (span_starts(line, "BDAT ") && offers_chunking) {
        begin_chunk(session, span_skip(line, strlen("BDAT ")));
    } else if (span_starts(line, "EHLO ")) {
        say(session, offers_tls ? "250-sink.test\r\n250-STARTTLS\r\n" : "250-sink.test\r\n");
        if (offers_chunking)
            say(session, "250-CHUNKING\r\n");
        say(session, "250-PIPELINING\r\n250 8BITMIME\r\n");
    } else if (span_is(line, "STARTTLS") && offers_tls) {
        start_tls(session);
    } else if (span_is(line, "QUIT")) {
        say(session, "221 2.0.0 Bye\r\n");
        on_closed(session, NULL);
        return false;
    } else {
        errx(1, "unexpected command: %s", text);
    }
    return true;
}

static void on_readable(void *arg)
{
    static bool (*const readers[])(struct session *) = {
        [IN_COMMANDS] = read_command,
        [IN_HEADER] = read_header,
        [IN_BODY] = read_body,
        [IN_CHUNK] = read_chunk,
    };
    struct session *session = arg;
    while (readers[session->phase](session))
        continue;
}

static void on_connection(struct ev_loop *loop, ev_io *listener, int ready)
{
    static const struct stream_events events = { .readable = on_readable, .closed = on_closed };
    int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK);
    if (fd < 0)
        return;
    struct session *session = xcalloc(1, sizeof *session);
    session->stream = stream_new(fd, &events, session);
    say(session, "220 sink.test ESMTP\r\n");
}

static int listen_at(struct endpoint local)
{
    int fd = socket(local.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, &local.any, endpoint_size(&local)) != 0 || listen(fd, SOMAXCONN) != 0)
        err(1, "cannot listen on port %d", endpoint_port(&local));
    return fd;
}

static void load_certificate(const char *cert, const char *key)
{
    tls_context = must_allocate(SSL_CTX_new(TLS_server_method()));
    if (SSL_CTX_use_certificate_chain_file(tls_context, cert) != 1 ||
        SSL_CTX_use_PrivateKey_file(tls_context, key, SSL_FILETYPE_PEM) != 1)
        errx(1, "cannot use %s and %s", cert, key);
}

int main(int argc, char **argv)
{
    offers_chunking = argc > 1 && strcmp(argv[1], "--chunking") == 0;
    if (offers_chunking) {
        argc--;
        argv++;
    }
    if (argc != 3 && argc != 5)
        errx(1, "usage: sink [--chunking] ADDRESS PORT [CERT KEY]");
    if (argc == 5)
        load_certificate(argv[3], argv[4]);
    alloc_favour_speed();
    loop_open();
    timer_init(&flush_timer, flush_arrivals, NULL);
    ev_io listener;
    int fd = listen_at(loopback_endpoint(argv[1], argv[2]));
    ev_io_init(&listener, on_connection, fd, EV_READ);
    ev_io_start(process_loop, &listener);
    loop_run();
    return 0;
}
