#include "server/receiver/session.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/random.h"

/* No command is run while this much of the replies is unsent. */
enum { UNSENT_LIMIT = 16 << 10 };
enum { REPLY_SIZE = 511 }; /* RFC 5321 4.5.3.1.5. */

void session_reply(struct session *session, const char *line)
{
    if (session->peer == PEER_GONE)
        return;
    transcript_reply(session, line);
    struct buf *output = stream_output(session->stream);
    buf_append_text(output, line);
    buf_append(output, SPAN("\r\n"));
}

void session_reply_format(struct session *session, const char *format, ...)
{
    char line[REPLY_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    session_reply(session, line);
}

void session_hang_up(struct session *session, const char *last_reply)
{
    if (session->state >= SESSION_CLOSING)
        return;
    if (session->state == SESSION_HANDSHAKE ||
        (session->state == SESSION_PROXY_HEADER && receiver_expects_tls(session->receiver))) {
        session->state = SESSION_OVER;
        return;
    }
    bool mid_message = session->state == SESSION_DATA || session->state == SESSION_CHUNK;
    session_reply(session, last_reply);
    session_cancel_check(session);
    transaction_reset(session);
    session->state = mid_message ? SESSION_LINGERING : SESSION_CLOSING;
    session->waiting_since_ms = elapsed_ms();
}

void session_turn_away(struct session *session, const char *reply)
{
    receiver_log_turned_away(session->receiver, session->address, reply);
    session_hang_up(session, reply);
}

static const char *spell(const struct failure *refusal, char line[REPLY_SIZE])
{
    snprintf(line, REPLY_SIZE, "%d " STATUS_FORMAT " %.480s", refusal->code,
             STATUS_ARG(refusal->status), refusal->cause);
    return line;
}

void session_hang_up_with(struct session *session, const struct failure *refusal)
{
    char line[REPLY_SIZE];
    session_hang_up(session, spell(refusal, line));
}

void session_refuse(struct session *session, const struct failure *refusal)
{
    char line[REPLY_SIZE];
    if (refusal->code == 421)
        session_hang_up_with(session, refusal);
    else
        session_reply(session, spell(refusal, line));
}

void session_set_client(struct session *session, const struct endpoint *client)
{
    session->client = *client;
    snprintf(session->host, sizeof session->host, "[%s]",
             endpoint_address(client, session->address));
    lookup_cancel(&session->naming);
    client_name_look_up(session, client);
}

const struct endpoint *session_real_client(const struct session *session)
{
    return session->anonymous ? NULL : &session->client;
}

void session_set_user(struct session *session, const char *user)
{
    free(session->user);
    session->user = user != NULL ? xstrdup(user) : NULL;
}

bool session_is_secure(const struct session *session)
{
    return stream_tls(session->stream) != NULL || session->receiver->interface->secure;
}

const char *session_protocol(const struct session *session)
{
    static const char *const names[][4] = {
        { "SMTP", "SMTPS", "SMTPA", "SMTPSA" },
        { "ESMTP", "ESMTPS", "ESMTPA", "ESMTPSA" },
        { "LMTP", "LMTPS", "LMTPA", "LMTPSA" },
    };
    int protocol = session->receiver->interface->lmtp ? 2 : session->extended;
    return names[protocol][session_is_secure(session) + 2 * (session->user != NULL)];
}

void session_start_tls(struct session *session)
{
    SSL *tls = must_allocate(SSL_new(session->receiver->tls));
    SSL_set_accept_state(tls);
    server_name_watch(session, tls);
    if (session->state == SESSION_PROXY_HEADER)
        stream_start_tls_with_input(session->stream, tls);
    else
        stream_start_tls(session->stream, tls);
    session->state = SESSION_HANDSHAKE;
}

void session_open(struct session *session)
{
    if (receiver_expects_tls(session->receiver)) {
        session_start_tls(session);
        return;
    }
    session->state = SESSION_COMMAND;
    dialogue_open(session);
}

static bool is_stalled(const struct session *session)
{
    struct submission *submission = session->transaction.submission;
    return session->state == SESSION_COMMITTING || session->state == SESSION_CHECKING ||
           (submission != NULL && submission_congested(submission));
}

static bool has_unread_replies(const struct session *session)
{
    return session->peer != PEER_GONE && stream_unsent(session->stream) >= UNSENT_LIMIT;
}

static bool run_next_command(struct session *session, struct span *input)
{
    struct command command;
    if (!command_read(&session->reader, input, &command))
        return false;
    transcript_command(session, &command);
    if (session->login != NULL)
        login_response(session, &command);
    else
        dialogue_command(session, &command);
    return true;
}

/* False if nothing can be done with the input for now. */
static bool step(struct session *session)
{
    if (is_stalled(session) || has_unread_replies(session))
        return false;
    if (session->state == SESSION_PROXY_HEADER)
        return proxied_read_header(session);
    struct span input = stream_input(session->stream);
    size_t offered = input.len;
    bool progressed = false;
    if (session->state == SESSION_COMMAND)
        progressed = run_next_command(session, &input);
    else if (session->state == SESSION_DATA)
        progressed = message_read_data(session, &input);
    else if (session->state == SESSION_CHUNK)
        progressed = message_read_chunk(session, &input);
    /* Starting TLS has thrown away the command and the plaintext behind it. */
    if (session->state != SESSION_HANDSHAKE)
        stream_consume(session->stream, offered - input.len);
    return progressed;
}

/* A client that has left is served until its input runs out: whole messages may be waiting there.
 * But no verdict is awaited that nobody could hear, or that no command follows. */
static bool has_work_left(const struct session *session)
{
    if (session->state == SESSION_CHECKING)
        return session->peer == PEER_FINISHED && stream_input(session->stream).len > 0;
    return is_stalled(session) || has_unread_replies(session);
}

static void notice_departure(struct session *session)
{
    if (session->peer == PEER_PRESENT || session->state == SESSION_OVER || has_work_left(session))
        return;
    session_cancel_check(session);
    transaction_reset(session);
    session->state = session->state == SESSION_HANDSHAKE ? SESSION_OVER : SESSION_CLOSING;
}

static void wind_down(struct session *session)
{
    size_t unread = stream_input(session->stream).len;
    stream_consume(session->stream, unread);
    if (unread > 0 && session->peer == PEER_PRESENT)
        session->state = SESSION_LINGERING;
    if (session->peer == PEER_GONE ||
        (session->state == SESSION_CLOSING && stream_unsent(session->stream) == 0))
        session->state = SESSION_OVER;
}

void session_proceed(struct session *session)
{
    bool progressed = false;
    while (step(session))
        progressed = true;
    notice_departure(session);
    if (session->state == SESSION_CLOSING || session->state == SESSION_LINGERING)
        wind_down(session);
    if (session->state == SESSION_OVER) {
        session_free(session);
        return;
    }
    bool was_stalled = session->stalled;
    session->stalled = is_stalled(session);
    if (was_stalled)
        session->waiting_since_ms = session->transaction.headway_at_ms = elapsed_ms();
    deadline_update(session, progressed);
    room_update(session);
}

static void on_stream_event(void *arg)
{
    session_proceed(arg);
}

static void on_secured(void *arg)
{
    struct session *session = arg;
    if (session->state != SESSION_HANDSHAKE)
        return; /* It was hung up on meanwhile. */
    session->state = SESSION_COMMAND;
    session->waiting_since_ms = elapsed_ms();
    if (session->receiver->interface->secure)
        dialogue_open(session);
    session_proceed(session);
}

static void on_closed(void *arg, const char *cause)
{
    struct session *session = arg;
    if (cause != NULL)
        log_event(session->state == SESSION_HANDSHAKE ? LEVEL_INFO : LEVEL_DEBUG, "DISCONNECTED",
                  FIELD_TEXT("session", session->id), FIELD_TEXT("src", session->address),
                  FIELD_TEXT("cause", cause));
    session->peer = cause != NULL ? PEER_GONE : PEER_FINISHED;
    session_proceed(session);
}

static void make_id(char id[SESSION_ID_SIZE])
{
    static const char alphabet[] = "abcdefghijklmnopqrstuvwxyz234567";
    unsigned char bytes[SESSION_ID_SIZE - 1];
    random_bytes(bytes, sizeof bytes);
    for (size_t i = 0; i < sizeof bytes; i++)
        id[i] = alphabet[bytes[i] % (sizeof alphabet - 1)];
    id[sizeof bytes] = '\0';
}

void session_start(struct receiver *receiver, int fd, const struct endpoint *peer, bool proxy)
{
    static const struct stream_events events = {
        .secured = on_secured,
        .readable = on_stream_event,
        .wrote = on_stream_event,
        .closed = on_closed,
    };
    struct session *session = xmalloc(sizeof *session);
    *session = (struct session){
        .receiver = receiver,
        .stream = stream_new(fd, &events, session),
        .state = proxy ? SESSION_PROXY_HEADER : SESSION_COMMAND,
        .behind_proxy = proxy,
        .account = ACCOUNT_NONE,
        .useful_at_ms = elapsed_ms(),
        .waiting_since_ms = elapsed_ms(),
    };
    make_id(session->id);
    timer_init(&session->deadline, deadline_expired, session);
    TAILQ_INSERT_TAIL(&receiver->sessions, session, link);
    receiver->session_count++;
    session_set_client(session, peer);
    if (!proxy)
        session_open(session);
    session_proceed(session);
}

void session_free(struct session *session)
{
    struct receiver *receiver = session->receiver;
    TAILQ_REMOVE(&receiver->sessions, session, link);
    receiver->memory -= session->memory;
    session_cancel_check(session);
    transaction_reset(session);
    timer_stop(&session->deadline);
    lookup_cancel(&session->naming);
    stream_free(&session->stream);
    json_decref(session->view);
    json_decref(session->tenant_login);
    free(session->helo);
    free(session->user);
    client_attributes_free(&session->xclient);
    free(session);
    receiver_session_ended(receiver);
}
