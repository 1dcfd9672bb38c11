/* server/sender/transaction_replies.c - what a transaction makes of the host's replies, and of a
 * connection that is lost. */
#include "server/sender/refusal.h"
#include "server/sender/transaction_steps.h"

/* Whether more is in flight than the careful form would have sent. */
static bool is_in_faster_form(const struct transaction *transaction)
{
    return transaction->form != FORM_CAREFUL || transaction->connection->has_envelope_ahead;
}

/* The form is at fault and not the message, which goes back at no cost. */
static void stumble(struct transaction *transaction, const struct result *why)
{
    transaction->stumbled = true;
    transaction_forget_refusals(transaction);
    transaction_finish(transaction,
                       (struct result){ .verdict = VERDICT_RETURNED, .reply = why->reply },
                       CONNECTION_DROP);
}

/* Reads the replies to commands already sent, then resets. */
static void tidy_up(struct transaction *transaction)
{
    const struct connection *connection = transaction->connection;
    if (connection->offers.pipelining && transaction->state < TRANSACTION_DATA) {
        transaction_go_on(transaction);
    } else if (transaction->is_last || transaction->sequel != SEQUEL_NONE ||
               connection->sent_quit) {
        transaction_finish(transaction, transaction->refusal, CONNECTION_QUIT);
    } else {
        transaction_send_reset(transaction);
    }
}

static void on_reply_after_refusal(struct transaction *transaction, const struct reply *reply)
{
    if (transaction->form == FORM_AHEAD && transaction->state == TRANSACTION_RSET &&
        reply->code / 100 == 3) {
        /* That answers DATA, so a stray reply has put all of them out of step. */
        stumble(transaction, &transaction->refusal);
    } else if (reply->code == 421 || reply->code / 100 == 3) {
        /* After a 354, QUIT would be message text, and a dot might deliver an empty message. */
        transaction_finish(transaction, transaction->refusal, CONNECTION_DROP);
    } else if (transaction->state != TRANSACTION_RSET) {
        tidy_up(transaction);
    } else if (reply->code / 100 == 2) {
        transaction_finish(transaction, transaction->refusal, CONNECTION_REUSE);
    } else {
        /* This may be the reply to a line of the chunk that the host did not skip. */
        transaction->stumbled = transaction->form == FORM_CHUNKED;
        transaction_finish(transaction, transaction->refusal, CONNECTION_QUIT);
    }
}

/* Where else the message may go at once, after that refusal. */
static enum sequel sequel_of(const struct transaction *transaction, const struct result *refusal)
{
    const struct connection *connection = transaction->connection;
    bool by_ipv4 = connection->by_ipv6 && refusal_names_ipv6(refusal);
    if (!connection->has_fallback || refusal->verdict == VERDICT_RETURNED ||
        (!by_ipv4 && !refusal_is_trouble_of_host(refusal)))
        return SEQUEL_NONE;
    if (transaction->reused)
        return SEQUEL_REDIAL; /* Only a dial knows the other hosts. */
    return by_ipv4 ? SEQUEL_IPV4 : SEQUEL_NEXT_HOST;
}

/* Those whom another host might take go back to the queue, to get a transaction of their own. */
static void return_those_put_off(struct transaction *transaction)
{
    for (size_t i = 0; i < transaction->recipient_count; i++) {
        struct transaction_recipient *each = &transaction->recipients[i];
        if (each->refused && sequel_of(transaction, &each->refusal) != SEQUEL_NONE)
            each->refusal = (struct result){ .verdict = VERDICT_RETURNED };
    }
}

/* One that the server had no room for goes in another transaction, at no cost (RFC 5321
 * 4.5.3.1.10). If a 452 or 552 meant something else, it will be told again there. */
static void refuse_recipient(struct transaction *transaction)
{
    const struct result *refusal = &transaction->refusal;
    const struct failure *reply = &refusal->reply;
    struct transaction_recipient *recipient = &transaction->recipients[transaction->answered];
    recipient->refused = true;
    recipient->refusal = *refusal;
    bool may_be_full = reply->code == 452 || (reply->code == 552 && reply->status.subject != 2);
    if (transaction->answered > 0 &&
        (refusal_limits_recipients(refusal) || (may_be_full && transaction->accepted > 0)))
        recipient->refusal = (struct result){ .verdict = VERDICT_RETURNED, .reply = *reply };
    else if (sequel_of(transaction, refusal) != SEQUEL_NONE)
        transaction->put_off++;
}

static void after_recipient(struct transaction *transaction)
{
    if (transaction->answered + 1 == transaction->recipient_count && transaction->put_off > 0 &&
        transaction->put_off < transaction->recipient_count)
        return_those_put_off(transaction);
}

/* A reply to MAIL may be a farewell that crossed it. The others are how servers say that a session
 * has carried enough, or that its replies are out of step. */
static bool shows_stale_session(const struct transaction *transaction, bool broken)
{
    const struct result *refusal = &transaction->refusal;
    return transaction->reused &&
           (broken || transaction->state == TRANSACTION_MAIL || refusal->reply.code == 503 ||
            (transaction->answered == 0 && refusal_limits_recipients(refusal)));
}

/* True if the refusal is one of the session, and has ended the transaction. */
static bool ends_session(struct transaction *transaction, const struct reply *reply)
{
    struct result *refusal = &transaction->refusal;
    bool broken = reply->code < 400 || reply->code == 421;
    bool stale = shows_stale_session(transaction, broken);
    bool stumbled = is_in_faster_form(transaction) && refusal_blames_pipelining(refusal);
    if (!broken && !stale && !stumbled)
        return false;
    if (!broken && transaction->form == FORM_CHUNKED && transaction->state == TRANSACTION_RCPT) {
        /* The message has left, and the host may yet take it for other recipients. */
        transaction->stumbled |= stumbled;
        transaction->is_last = true;
        refusal->verdict = VERDICT_RETURNED;
        refusal->cause = RETURN_UNFIT;
        return false;
    }
    if (stumbled) {
        stumble(transaction, refusal);
        return true;
    }
    if (stale && refusal->slow_down) /* The queue decides when the next session may begin. */
        refusal->verdict = VERDICT_RETURNED;
    else if (stale)
        transaction->sequel = SEQUEL_REDIAL;
    else if (reply->code == 421)
        transaction->sequel = SEQUEL_NEXT_HOST;
    if (!stale && transaction->state == TRANSACTION_MAIL && refusal_limits_connections(refusal))
        refusal->dial = DIAL_REFUSED;
    transaction_finish(transaction, *refusal, CONNECTION_DROP);
    return true;
}

static void on_refusal(struct transaction *transaction, const struct reply *reply)
{
    enum transaction_state state = transaction->state;
    transaction->refusal = refusal_of_command(transaction->connection, reply,
                                              state == TRANSACTION_MAIL   ? STAGE_MAIL
                                              : state == TRANSACTION_RCPT ? STAGE_RCPT
                                                                          : STAGE_DATA);
    if (ends_session(transaction, reply))
        return;
    if (state == TRANSACTION_RCPT) {
        refuse_recipient(transaction);
        after_recipient(transaction);
        if (transaction->accepted > 0 || transaction->answered + 1 < transaction->recipient_count) {
            transaction_go_on(transaction);
            return;
        }
    }
    if (state != TRANSACTION_RCPT || transaction->put_off == transaction->recipient_count)
        transaction->sequel = sequel_of(transaction, &transaction->refusal);
    transaction->refused = true;
    tidy_up(transaction);
}

static void on_envelope_reply(struct transaction *transaction, const struct reply *reply)
{
    enum transaction_state state = transaction->state;
    if (reply->code / 100 != (state == TRANSACTION_DATA ? 3 : 2)) {
        on_refusal(transaction, reply);
    } else if (state == TRANSACTION_DATA) {
        transaction_send_message(transaction);
    } else {
        if (state == TRANSACTION_RCPT) {
            transaction->accepted++;
            after_recipient(transaction);
        }
        transaction_go_on(transaction);
    }
}

/* A server may refuse a message before its end, but cannot accept it. */
static void on_message_reply(struct transaction *transaction, const struct reply *reply)
{
    struct connection *connection = transaction->connection;
    bool chunked = transaction->form == FORM_CHUNKED;
    bool in_turn = transaction_end_has_left(transaction);
    if (in_turn && reply->code / 100 == 2) {
        connection->copes |= chunked;
        transaction_finish(transaction,
                           (struct result){ .verdict = VERDICT_DELIVERED,
                                            .reply = reply_to_failure(reply, FAILED_MESSAGE),
                                            .dsn_passed_on = connection->offers.dsn &&
                                                             !transaction->keeps_notify },
                           CONNECTION_REUSE);
        return;
    }
    struct result refusal = refusal_of_message(connection, reply);
    if (is_in_faster_form(transaction) &&
        (refusal_blames_pipelining(&refusal) || reply->code == 501 || reply->code == 504 ||
         refusal.reply.status.subject == 5)) {
        stumble(transaction, &refusal);
        return;
    }
    if (in_turn && (chunked || connection->has_next_relay || refusal_names_ipv6(&refusal)))
        transaction->sequel = sequel_of(transaction, &refusal);
    /* RFC 3030 asks for RSET after a refused chunk. */
    if (!in_turn || reply->code < 400 || reply->code == 421) {
        transaction_finish(transaction, refusal, CONNECTION_DROP);
    } else if (chunked) {
        transaction->refusal = refusal;
        transaction->refused = true;
        tidy_up(transaction);
    } else {
        transaction_finish(transaction, refusal,
                           transaction->sequel == SEQUEL_NONE ? CONNECTION_REUSE : CONNECTION_QUIT);
    }
}

void transaction_on_reply(void *arg, const struct reply *reply)
{
    struct transaction *transaction = arg;
    if (transaction->refused)
        on_reply_after_refusal(transaction, reply);
    else if (transaction->state <= TRANSACTION_DATA)
        on_envelope_reply(transaction, reply);
    else
        on_message_reply(transaction, reply);
}

static const char *describe_step(const struct transaction *transaction)
{
    static const char *const commands[] = { "at MAIL", "at RCPT", "at DATA" };
    if (transaction_end_has_left(transaction))
        return transaction->form == FORM_CHUNKED
                   ? "after BDAT, so the outcome is unknown and a retry may duplicate the message"
                   : "after the final dot, so the outcome is unknown and a retry may duplicate the "
                     "message";
    if (transaction->state <= TRANSACTION_DATA)
        return commands[transaction->state];
    return stream_unsent(transaction->connection->stream) == 0
               ? "while the body was being read from the store"
               : "sending the message";
}

void transaction_on_lost(void *arg, const char *cause)
{
    struct transaction *transaction = arg;
    const struct connection *connection = transaction->connection;
    if (transaction->refused) {
        transaction_finish(transaction, transaction->refusal, CONNECTION_DROP);
        return;
    }
    struct result loss = result_local(
        FAILED_HOST, "network", STATUS(4, 4, 2), "Network error: %s [%s], %s: %s",
        connection->hop.name, connection->hop.remote_address, describe_step(transaction), cause);
    /* A host that hangs up on a reused connection without a word has mostly done so beforehand. */
    bool was_closed = transaction->form == FORM_CHUNKED && transaction->reused &&
                      transaction->state == TRANSACTION_MAIL && !connection->timed_out;
    if (!was_closed && is_in_faster_form(transaction) && !connection->copes) {
        stumble(transaction, &loss);
        return;
    }
    if (was_closed ||
        (transaction->state <= TRANSACTION_DATA && !transaction_end_has_left(transaction)))
        transaction->sequel = transaction->reused ? SEQUEL_REDIAL : SEQUEL_NEXT_HOST;
    transaction_finish(transaction, loss, CONNECTION_DROP);
}
