#include "server/sender/transaction.h"

#include <string.h>

#include "server/ipc/fence.h"
#include "server/sender/refusal.h"
#include "storage/envelope.h"

enum {
    UNSENT_LIMIT = 256 << 10, /* No chunk is asked for while this much waits for the peer. */
    /* A message up to this size goes before its recipients are accepted, and may be wasted. */
    CHUNKED_LIMIT = 128 << 10,
    /* For waits that a new connection can replace, where patience buys nothing. */
    SHORT_TIMEOUT_MS = 20 * 1000,
    BODY_ROOM = 64, /* For a few doubled dots and the final one. */
};

static void end(struct transaction *transaction, struct result result, enum connection_fate fate)
{
    if (transaction->is_last && fate == CONNECTION_REUSE)
        fate = CONNECTION_QUIT;
    transaction->done(
        transaction->arg,
        &(struct transaction_end){ result, fate, transaction->sequel, transaction->stumbled });
}

static bool end_has_left(const struct transaction *transaction)
{
    return transaction->end_left ||
           (transaction->end_written && stream_unsent(transaction->connection->stream) == 0);
}

static int64_t timeout_of(const struct transaction *transaction)
{
    const struct zone_config *zone = transaction->zone;
    enum transaction_state state = transaction->state;
    bool chunked = transaction->form == FORM_CHUNKED;
    if (!transaction->refused) {
        if (state == TRANSACTION_BODY || (transaction->end_written && !end_has_left(transaction)))
            return zone->data_block_timeout_ms;
        /* A host may hold all the replies to a group back until it has dealt with the message. */
        if (state == TRANSACTION_END || (chunked && state == TRANSACTION_MAIL))
            return zone->data_end_timeout_ms;
    }
    int64_t timeout_ms =
        state == TRANSACTION_DATA ? zone->data_start_timeout_ms : zone->command_timeout_ms;
    bool replaceable = transaction->refused || (transaction->reused && state == TRANSACTION_MAIL);
    return replaceable && timeout_ms > SHORT_TIMEOUT_MS ? SHORT_TIMEOUT_MS : timeout_ms;
}

static void enter(struct transaction *transaction, enum transaction_state state)
{
    transaction->state = state;
    connection_wait(transaction->connection, timeout_of(transaction));
}

/* Sending. */

static void write_rcpt(const struct job_recipient *recipient, const struct capabilities *offers,
                       struct buf *out)
{
    struct dsn_rcpt dsn = row_fields_dsn(recipient->row_fields);
    rcpt_command_write(recipient->address, &dsn, offers, out);
}

static void send_command(struct transaction *transaction, enum transaction_state command,
                         size_t recipient)
{
    struct connection *connection = transaction->connection;
    struct buf *out = connection_begin_command(connection);
    if (command == TRANSACTION_MAIL)
        mail_command_write(&transaction->mail, &connection->offers, out);
    else if (command == TRANSACTION_RCPT)
        write_rcpt(&transaction->recipients[recipient].job, &connection->offers, out);
    else
        buf_append_text(out, command == TRANSACTION_DATA ? "DATA" : "RSET");
    connection_end_command(connection);
}

void transaction_forget_refusals(struct transaction *transaction)
{
    for (size_t i = 0; i < transaction->recipient_count; i++)
        transaction->recipients[i].refused = false;
}

static void send_envelope(struct transaction *transaction)
{
    transaction->connection->transactions++;
    transaction_forget_refusals(transaction);
    send_command(transaction, TRANSACTION_MAIL, 0);
    if (!transaction->connection->offers.pipelining)
        return;
    for (size_t i = 0; i < transaction->recipient_count; i++)
        send_command(transaction, TRANSACTION_RCPT, i);
    if (transaction->form != FORM_CHUNKED)
        send_command(transaction, TRANSACTION_DATA, 0);
}

static bool suits_one_chunk(const struct connection *connection, const struct body *body)
{
    return connection->offers.chunking && connection->offers.pipelining &&
           body->job->chunk_count <= 1 && body->length <= CHUNKED_LIMIT;
}

/* A faulty host that refuses the envelope may read the chunk as commands. No text of a message
 * must be able to start a transaction of its own there. */
static bool has_mail_command(struct span text)
{
    while (text.len > 0)
        if (span_starts(span_trim(span_cut(&text, '\n')), "MAIL FROM"))
            return true;
    return false;
}

/* False, with nothing sent, if the message has to go by DATA. */
static bool send_chunked(struct transaction *transaction)
{
    struct connection *connection = transaction->connection;
    if (transaction->careful || !suits_one_chunk(connection, transaction->body) ||
        transaction->header.len > CHUNKED_LIMIT || !fence_allows_delivery())
        return false;
    struct buf message = { 0 };
    struct dot_stuffer line_ends = { .for_bdat = true };
    buf_reserve(&message, transaction->header.len + transaction->body->first.len + BODY_ROOM);
    dot_stuffer_add(&line_ends, transaction->header, &message);
    dot_stuffer_add(&line_ends, transaction->body->first, &message);
    dot_stuffer_end(&line_ends, &message);
    bool harmless = !has_mail_command(buf_peek(&message));
    if (harmless) {
        transaction->form = FORM_CHUNKED;
        send_envelope(transaction);
        buf_printf(connection_begin_command(connection), "BDAT %zu LAST", buf_len(&message));
        connection_end_command(connection);
        buf_append(stream_output(connection->stream), buf_peek(&message));
        transaction->end_written = true;
    }
    buf_free(&message);
    return harmless;
}

/* After a reply to MAIL or RCPT. */
static void go_to_next_command(struct transaction *transaction)
{
    transaction->answered += transaction->state == TRANSACTION_RCPT;
    enum transaction_state next = TRANSACTION_RCPT;
    if (transaction->answered == transaction->recipient_count)
        next = transaction->form == FORM_CHUNKED ? TRANSACTION_END : TRANSACTION_DATA;
    if (!transaction->connection->offers.pipelining)
        send_command(transaction, next, transaction->answered);
    enter(transaction, next);
}

/* The dot of a long body waits for the rest to leave, so that it is not decided long before. */
static bool dot_is_due(const struct transaction *transaction)
{
    return body_is_complete(transaction->body) &&
           (transaction->body->job->chunk_count <= 1 ||
            stream_unsent(transaction->connection->stream) == 0);
}

static void keep_sending(struct transaction *transaction)
{
    struct connection *connection = transaction->connection;
    if (!dot_is_due(transaction)) {
        if (stream_unsent(connection->stream) < UNSENT_LIMIT)
            body_ask_ahead(transaction->body);
        enter(transaction, TRANSACTION_BODY);
    } else if (fence_allows_delivery()) {
        dot_stuffer_end(&transaction->stuffer, stream_output(connection->stream));
        transaction->end_written = true;
        enter(transaction, TRANSACTION_END);
    } else {
        end(transaction, (struct result){ .verdict = VERDICT_RETURNED }, CONNECTION_DROP);
    }
}

void transaction_add_chunk(struct transaction *transaction, struct span chunk)
{
    dot_stuffer_add(&transaction->stuffer, chunk, stream_output(transaction->connection->stream));
    keep_sending(transaction);
}

static void start_message(struct transaction *transaction)
{
    struct buf *out = stream_output(transaction->connection->stream);
    transaction->connection->copes |= transaction->form == FORM_AHEAD;
    transaction->form = FORM_CAREFUL; /* What is left is the same in both. */
    buf_reserve(out, transaction->header.len + transaction->body->first.len + BODY_ROOM);
    dot_stuffer_add(&transaction->stuffer, transaction->header, out);
    transaction_add_chunk(transaction, transaction->body->first);
}

static void on_wrote(void *arg)
{
    struct transaction *transaction = arg;
    if (transaction->state == TRANSACTION_BODY) {
        keep_sending(transaction);
    } else if (transaction->end_written && !transaction->end_left && !transaction->refused) {
        transaction->end_left = end_has_left(transaction);
        enter(transaction, transaction->state);
        if (transaction->end_left)
            transaction->sent(transaction->arg);
    }
}

/* Replies. */

/* Whether more is in flight than the careful form would have sent. */
static bool is_daring(const struct transaction *transaction)
{
    return transaction->form != FORM_CAREFUL || transaction->connection->has_envelope_ahead;
}

/* The fault is our haste's and not the message's, which goes back at no cost. */
static void stumble(struct transaction *transaction, const struct result *why)
{
    transaction->stumbled = true;
    transaction_forget_refusals(transaction);
    end(transaction, (struct result){ .verdict = VERDICT_RETURNED, .reply = why->reply },
        CONNECTION_DROP);
}

/* Reads the replies to commands already sent, then resets. */
static void tidy_up(struct transaction *transaction)
{
    const struct connection *connection = transaction->connection;
    if (connection->offers.pipelining && transaction->state < TRANSACTION_DATA) {
        go_to_next_command(transaction);
    } else if (transaction->is_last || transaction->sequel != SEQUEL_NONE ||
               connection->sent_quit) {
        end(transaction, transaction->refusal, CONNECTION_QUIT);
    } else {
        send_command(transaction, TRANSACTION_RSET, 0);
        enter(transaction, TRANSACTION_RSET);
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
        end(transaction, transaction->refusal, CONNECTION_DROP);
    } else if (transaction->state != TRANSACTION_RSET) {
        tidy_up(transaction);
    } else if (reply->code / 100 == 2) {
        end(transaction, transaction->refusal, CONNECTION_REUSE);
    } else {
        /* This may be the reply to a line of the chunk that the host did not skip. */
        transaction->stumbled = transaction->form == FORM_CHUNKED;
        end(transaction, transaction->refusal, CONNECTION_QUIT);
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
    bool stumbled = is_daring(transaction) && refusal_blames_pipelining(refusal);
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
    end(transaction, *refusal, CONNECTION_DROP);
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
            go_to_next_command(transaction);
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
        start_message(transaction);
    } else {
        if (state == TRANSACTION_RCPT) {
            transaction->accepted++;
            after_recipient(transaction);
        }
        go_to_next_command(transaction);
    }
}

/* A server may refuse a message before its end, but cannot accept it. */
static void on_message_reply(struct transaction *transaction, const struct reply *reply)
{
    struct connection *connection = transaction->connection;
    bool chunked = transaction->form == FORM_CHUNKED;
    bool in_turn = end_has_left(transaction);
    if (in_turn && reply->code / 100 == 2) {
        connection->copes |= chunked;
        end(transaction,
            (struct result){ .verdict = VERDICT_DELIVERED,
                             .reply = reply_to_failure(reply, FAILED_MESSAGE),
                             .dsn_passed_on = connection->offers.dsn },
            CONNECTION_REUSE);
        return;
    }
    struct result refusal = refusal_of_message(connection, reply);
    if (is_daring(transaction) && (refusal_blames_pipelining(&refusal) || reply->code == 501 ||
                                   reply->code == 504 || refusal.reply.status.subject == 5)) {
        stumble(transaction, &refusal);
        return;
    }
    if (in_turn && (chunked || refusal_names_ipv6(&refusal)))
        transaction->sequel = sequel_of(transaction, &refusal);
    /* RFC 3030 asks for RSET after a refused chunk. */
    if (!in_turn || reply->code < 400 || reply->code == 421) {
        end(transaction, refusal, CONNECTION_DROP);
    } else if (chunked) {
        transaction->refusal = refusal;
        transaction->refused = true;
        tidy_up(transaction);
    } else {
        end(transaction, refusal,
            transaction->sequel == SEQUEL_NONE ? CONNECTION_REUSE : CONNECTION_QUIT);
    }
}

static void on_reply(void *arg, const struct reply *reply)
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
    if (end_has_left(transaction))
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

static void on_lost(void *arg, const char *cause)
{
    struct transaction *transaction = arg;
    const struct connection *connection = transaction->connection;
    if (transaction->refused) {
        end(transaction, transaction->refusal, CONNECTION_DROP);
        return;
    }
    struct result loss = result_local(
        FAILED_HOST, "network", STATUS(4, 4, 2), "Network error: %s [%s], %s: %s",
        connection->hop.name, connection->hop.remote_address, describe_step(transaction), cause);
    /* A host that hangs up on a reused connection without a word has mostly done so beforehand. */
    bool was_closed = transaction->form == FORM_CHUNKED && transaction->reused &&
                      transaction->state == TRANSACTION_MAIL && !connection->timed_out;
    if (!was_closed && is_daring(transaction) && !connection->copes) {
        stumble(transaction, &loss);
        return;
    }
    if (was_closed || (transaction->state <= TRANSACTION_DATA && !end_has_left(transaction)))
        transaction->sequel = transaction->reused ? SEQUEL_REDIAL : SEQUEL_NEXT_HOST;
    end(transaction, loss, CONNECTION_DROP);
}

void transaction_start(struct transaction *transaction, struct trace *trace)
{
    static const struct connection_events events = { .reply = on_reply,
                                                     .lost = on_lost,
                                                     .wrote = on_wrote };
    connection_attend(transaction->connection, &events, transaction, trace);
    transaction->connection->has_envelope_ahead = false;
    if (transaction->form != FORM_AHEAD && !send_chunked(transaction))
        send_envelope(transaction);
    enter(transaction, TRANSACTION_MAIL);
}

bool transaction_can_be_followed(const struct transaction *transaction, const struct body *next)
{
    const struct connection *connection = transaction->connection;
    return transaction->end_left && transaction->form != FORM_CHUNKED && !transaction->careful &&
           !transaction->is_last && connection->offers.pipelining &&
           !suits_one_chunk(connection, next);
}

void transaction_send_ahead(struct transaction *transaction, struct trace *trace)
{
    struct connection *connection = transaction->connection;
    struct trace *earlier = connection->trace;
    connection->trace = trace;
    transaction->form = FORM_AHEAD;
    send_envelope(transaction);
    connection->trace = earlier;
    connection->has_envelope_ahead = true;
}

void transaction_hurry(struct transaction *transaction)
{
    if (transaction->connection->has_envelope_ahead)
        return; /* The next transaction has sent MAIL, so it runs to its end too. */
    transaction->is_last = true;
    if (transaction->state == TRANSACTION_RSET)
        end(transaction, transaction->refusal, CONNECTION_QUIT);
}
