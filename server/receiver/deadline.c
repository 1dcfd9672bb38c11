/* How long a session waits for its client. Time in which it waits for the queue does not count. */
#include "server/receiver/session.h"

#include "base/clock.h"

enum {
    LINGER_MS = 1000,
    DRAIN_NEWCOMER_MS = 3000, /* For a client that has sent no message yet to begin one. */
    DRAIN_QUIT_MS = 1000,     /* For the QUIT of one that has. */
    DRAIN_HEADWAY_MS = 4000,  /* For a command that takes an open transaction further. */
    SECOND_LOOK_MS = 10,
    HELD_UP_MS = 500, /* A wait that outlasts its deadline by this much was our own. */
};

static bool is_between_transactions(const struct session *session)
{
    return session->receiver->draining && !transaction_open(session);
}

/* When a drain stops waiting, whatever idle commands come. It never cuts a message short. */
static int64_t drain_deadline_ms(const struct session *session)
{
    const struct session_transaction *transaction = &session->transaction;
    int64_t since = session->receiver->draining_since_ms;
    bool mid_message = transaction->has_message && session->state != SESSION_COMMAND;
    if (!session->receiver->draining || mid_message || session->state >= SESSION_CLOSING)
        return INT64_MAX;
    if (!transaction_open(session))
        return session->had_transaction ? INT64_MAX : since + DRAIN_NEWCOMER_MS;
    return (transaction->headway_at_ms > since ? transaction->headway_at_ms : since) +
           DRAIN_HEADWAY_MS;
}

static int64_t headway(const struct session *session)
{
    const struct session_transaction *transaction = &session->transaction;
    return transaction_open(session) + (int64_t)transaction->recipients.count +
           transaction->received;
}

/* What is left of the time that a message has earned with the bytes it brought. */
static int64_t message_allowance_ms(const struct session *session)
{
    const struct interface_config *interface = session->receiver->interface;
    const struct session_transaction *transaction = &session->transaction;
    if (!transaction->has_message || interface->min_data_rate == 0)
        return INT64_MAX;
    return interface->socket_timeout_ms - transaction->waited_ms +
           transaction->received * SECOND_MS / interface->min_data_rate;
}

static int64_t patience_ms(const struct session *session)
{
    int64_t timeout = session->receiver->interface->socket_timeout_ms;
    int64_t limit = message_allowance_ms(session);
    if (session->shed ||
        (session->state == SESSION_LINGERING && stream_unsent(session->stream) == 0))
        limit = LINGER_MS;
    else if (is_between_transactions(session))
        limit = session->had_transaction ? DRAIN_QUIT_MS : DRAIN_NEWCOMER_MS;
    return limit < timeout ? limit : timeout;
}

static void time_out(struct session *session, bool too_slow)
{
    const char *reply = too_slow ? "421 4.4.2 The message is coming too slowly, closing connection"
                                 : "421 4.4.2 Timeout, closing connection";
    if (is_between_transactions(session) || elapsed_ms() >= drain_deadline_ms(session))
        reply = SHUTDOWN_REPLY;
    message_abandon(session, INTAKE_CLIENT_TIMEOUT);
    session_hang_up(session, reply);
}

void deadline_update(struct session *session, bool progressed)
{
    int64_t now = elapsed_ms();
    if (headway(session) != session->transaction.headway) {
        session->transaction.headway = headway(session);
        session->transaction.headway_at_ms = now;
    }
    if (progressed) {
        int64_t waited = now - session->waiting_since_ms;
        if (waited < patience_ms(session) + HELD_UP_MS)
            session->transaction.waited_ms += waited;
        session->waiting_since_ms = now;
        session->overdue &= now >= drain_deadline_ms(session);
    }
    if (session->stalled) {
        timer_stop(&session->deadline);
        return;
    }
    if (progressed && message_allowance_ms(session) < 0)
        time_out(session, true);
    int64_t due = session->waiting_since_ms + patience_ms(session);
    if (drain_deadline_ms(session) < due)
        due = drain_deadline_ms(session);
    timer_start(&session->deadline, due > now ? due - now : 0);
}

void deadline_expired(void *arg)
{
    struct session *session = arg;
    /* If this process was held up, what the client sent in time has yet to be read. */
    session->overdue = !session->overdue;
    if (session->overdue) {
        timer_start(&session->deadline, SECOND_LOOK_MS);
        return;
    }
    if (session->state >= SESSION_CLOSING)
        session->state = SESSION_OVER;
    else
        time_out(session,
                 message_allowance_ms(session) < session->receiver->interface->socket_timeout_ms);
    session_proceed(session);
}
