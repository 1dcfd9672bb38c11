#include "server/sender/transaction.h"

#include "server/ipc/fence.h"
#include "storage/envelope.h"

#include <string.h>

enum {
    UNSENT_LIMIT = 256 << 10, /* No chunk is asked for while this much waits for the peer. */
    /* For waits that a new connection can replace, where patience buys nothing. */
    SHORT_TIMEOUT_MS = 20 * 1000,
    BODY_ROOM = 64, /* For a few doubled dots and the final one. */
};

static void end(struct transaction *transaction, struct result result, enum connection_fate fate)
{
    transaction->done(transaction->arg,
                      &(struct transaction_end){ result, fate, transaction->sequel });
}

static void await_reply(struct transaction *transaction, enum transaction_state state)
{
    const struct zone_config *zone = transaction->zone;
    int64_t timeout_ms =
        state == TRANSACTION_DATA ? zone->data_start_timeout_ms : zone->command_timeout_ms;
    if (timeout_ms > SHORT_TIMEOUT_MS &&
        (transaction->refused || (transaction->reused && state == TRANSACTION_MAIL)))
        timeout_ms = SHORT_TIMEOUT_MS;
    transaction->state = state;
    connection_wait(transaction->connection, timeout_ms);
}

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

/* After a reply to MAIL or RCPT. */
static void go_to_next_command(struct transaction *transaction)
{
    transaction->answered += transaction->state == TRANSACTION_RCPT;
    enum transaction_state next =
        transaction->answered < transaction->recipient_count ? TRANSACTION_RCPT : TRANSACTION_DATA;
    if (!transaction->connection->offers.pipelining)
        send_command(transaction, next, transaction->answered);
    await_reply(transaction, next);
}

static bool dot_has_left(const struct transaction *transaction)
{
    return transaction->state == TRANSACTION_DOT &&
           stream_unsent(transaction->connection->stream) == 0;
}

/* The dot of a long body waits for the rest to leave, so that it is not decided long before. */
static bool dot_is_due(const struct transaction *transaction)
{
    return transaction->state == TRANSACTION_BODY && body_is_complete(transaction->body) &&
           (transaction->body->job->chunk_count <= 1 ||
            stream_unsent(transaction->connection->stream) == 0);
}

static void keep_sending(struct transaction *transaction)
{
    struct connection *connection = transaction->connection;
    if (dot_is_due(transaction)) {
        if (!fence_allows_delivery()) {
            end(transaction, (struct result){ .verdict = VERDICT_RETURNED }, CONNECTION_DROP);
            return;
        }
        dot_stuffer_end(&transaction->stuffer, stream_output(connection->stream));
        transaction->state = TRANSACTION_DOT;
    } else if (stream_unsent(connection->stream) < UNSENT_LIMIT) {
        body_ask_ahead(transaction->body);
    }
    connection_wait(connection, dot_has_left(transaction)
                                    ? transaction->zone->data_end_timeout_ms
                                    : transaction->zone->data_block_timeout_ms);
}

void transaction_add_chunk(struct transaction *transaction, struct span chunk)
{
    dot_stuffer_add(&transaction->stuffer, chunk, stream_output(transaction->connection->stream));
    keep_sending(transaction);
}

static void start_message(struct transaction *transaction)
{
    struct buf *out = stream_output(transaction->connection->stream);
    buf_reserve(out, transaction->header.len + transaction->body->first.len + BODY_ROOM);
    transaction->state = TRANSACTION_BODY;
    dot_stuffer_add(&transaction->stuffer, transaction->header, out);
    transaction_add_chunk(transaction, transaction->body->first);
}

static void on_wrote(void *arg)
{
    struct transaction *transaction = arg;
    if (transaction->state == TRANSACTION_BODY || transaction->state == TRANSACTION_DOT)
        keep_sending(transaction);
}

/* Reads the replies to commands already sent, then resets. */
static void tidy_up(struct transaction *transaction)
{
    if (transaction->connection->offers.pipelining && transaction->state < TRANSACTION_DATA) {
        go_to_next_command(transaction);
    } else if (transaction->hurried || transaction->sequel != SEQUEL_NONE) {
        end(transaction, transaction->refusal, CONNECTION_QUIT);
    } else {
        send_command(transaction, TRANSACTION_RSET, 0);
        await_reply(transaction, TRANSACTION_RSET);
    }
}

static void on_reply_after_refusal(struct transaction *transaction, const struct reply *reply)
{
    /* After a 354, QUIT would be message text, and a dot might deliver an empty message. */
    if (reply->code == 421 || reply->code / 100 == 3)
        end(transaction, transaction->refusal, CONNECTION_DROP);
    else if (transaction->state != TRANSACTION_RSET)
        tidy_up(transaction);
    else
        end(transaction, transaction->refusal,
            reply->code / 100 == 2 ? CONNECTION_REUSE : CONNECTION_QUIT);
}

/* Such a refusal may only mean that the host insists on the TLS that has just failed. */
static void forgive_downgrade(struct result *refusal)
{
    if (refusal->verdict == VERDICT_REJECTED &&
        (refusal->reply.code == 530 || refusal->reply.status.subject == 7)) {
        refusal->verdict = VERDICT_DEFERRED;
        refusal->category = "policy";
    }
}

static bool means_too_many(const struct failure *reply)
{
    return reply->status.subject == 5 && reply->status.detail == 3;
}

/* "IPv6:" is only the tag of an address literal. */
static bool objects_to_ipv6(const struct transaction *transaction, const struct result *refusal)
{
    const char *word = strcasestr(refusal->reply.cause, "IPv6");
    return transaction->connection->by_ipv6 && refusal->reply.from_peer && word != NULL &&
           word[strlen("IPv6")] != ':';
}

/* Whether a refusal may be the trouble of this one host (RFC 5321 5.1). The others would repeat
 * greylisting, a rate limit, or what it says of a mailbox. */
static bool is_trouble_of_host(const struct result *refusal)
{
    static const char *const shared[] = { "greylist", "rate", "recipient", "envelope" };
    const struct failure *reply = &refusal->reply;
    if (reply->code / 100 != 4 || refusal->slow_down)
        return false;
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        if (strcmp(refusal->category, shared[i]) == 0)
            return false;
    return strcmp(refusal->category, "capacity") != 0 || reply->status.subject == 3;
}

/* Where else the message may go at once, after that refusal. */
static enum sequel sequel_of(const struct transaction *transaction, const struct result *refusal)
{
    bool by_ipv4 = objects_to_ipv6(transaction, refusal);
    if (!transaction->connection->has_fallback || (!by_ipv4 && !is_trouble_of_host(refusal)))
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
        if (each->refused && each->refusal.verdict != VERDICT_RETURNED &&
            sequel_of(transaction, &each->refusal) != SEQUEL_NONE)
            each->refusal = (struct result){ .verdict = VERDICT_RETURNED };
    }
}

/* One that the server had no room for goes in another transaction, at no cost (RFC 5321
 * 4.5.3.1.10). If a 452 or 552 meant something else, it will be told again there. */
static void refuse_recipient(struct transaction *transaction)
{
    const struct failure *reply = &transaction->refusal.reply;
    struct transaction_recipient *recipient = &transaction->recipients[transaction->answered];
    recipient->refused = true;
    recipient->refusal = transaction->refusal;
    bool may_be_full = reply->code == 452 || (reply->code == 552 && reply->status.subject != 2);
    if (transaction->answered > 0 &&
        (means_too_many(reply) || (may_be_full && transaction->accepted > 0)))
        recipient->refusal = (struct result){ .verdict = VERDICT_RETURNED, .reply = *reply };
    else if (sequel_of(transaction, &recipient->refusal) != SEQUEL_NONE)
        transaction->put_off++;
    if (transaction->answered + 1 == transaction->recipient_count && transaction->put_off > 0 &&
        transaction->put_off < transaction->recipient_count)
        return_those_put_off(transaction);
}

static void on_refusal(struct transaction *transaction, const struct reply *reply)
{
    enum transaction_state state = transaction->state;
    transaction->refusal = result_of_refusal(reply, state == TRANSACTION_MAIL   ? STAGE_MAIL
                                                    : state == TRANSACTION_RCPT ? STAGE_RCPT
                                                                                : STAGE_DATA);
    if (transaction->connection->downgraded)
        forgive_downgrade(&transaction->refusal);
    /* A backup host that does not know the domain must not bounce what the best one put off. */
    if (transaction->connection->is_fallback &&
        strcmp(transaction->refusal.category, "config") == 0)
        transaction->refusal.verdict = VERDICT_DEFERRED;
    bool broken = reply->code < 400 || reply->code == 421;
    /* A reply to MAIL may be a farewell that crossed it. The others are how servers say that a
     * session has carried enough, or that its replies are out of step. */
    bool stale = transaction->reused &&
                 (broken || state == TRANSACTION_MAIL || reply->code == 503 ||
                  (transaction->answered == 0 && means_too_many(&transaction->refusal.reply)));
    if (stale && transaction->refusal.slow_down) {
        /* It may only mean this session, but the queue decides when the next one may begin. */
        transaction->refusal.verdict = VERDICT_RETURNED;
        end(transaction, transaction->refusal, CONNECTION_DROP);
        return;
    }
    if (broken || stale) {
        enum sequel if_fresh = reply->code == 421 ? SEQUEL_NEXT_HOST : SEQUEL_NONE;
        transaction->done(transaction->arg,
                          &(struct transaction_end){ transaction->refusal, CONNECTION_DROP,
                                                     stale ? SEQUEL_REDIAL : if_fresh });
        return;
    }
    if (state == TRANSACTION_RCPT) {
        refuse_recipient(transaction);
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
        transaction->accepted += state == TRANSACTION_RCPT;
        go_to_next_command(transaction);
    }
}

/* After the dot, a refusal on policy is mostly about the content, unless it names TLS. */
static struct result message_refusal(const struct transaction *transaction,
                                     const struct reply *reply)
{
    struct result refusal = result_of_refusal(reply, STAGE_DATA);
    if (transaction->connection->downgraded &&
        (refusal.reply.code == 530 || strcasestr(refusal.reply.cause, "TLS") != NULL ||
         strcasestr(refusal.reply.cause, "encrypt") != NULL))
        forgive_downgrade(&refusal);
    return refusal;
}

/* A server may refuse a message before its end, but cannot accept it. */
static void on_message_reply(struct transaction *transaction, const struct reply *reply)
{
    bool in_turn = dot_has_left(transaction);
    if (in_turn && reply->code / 100 == 2) {
        end(transaction,
            (struct result){ .verdict = VERDICT_DELIVERED,
                             .reply = reply_to_failure(reply, FAILED_MESSAGE),
                             .dsn_passed_on = transaction->connection->offers.dsn },
            CONNECTION_REUSE);
        return;
    }
    struct result refusal = message_refusal(transaction, reply);
    if (in_turn && objects_to_ipv6(transaction, &refusal))
        transaction->sequel = sequel_of(transaction, &refusal);
    if (!in_turn || reply->code < 400 || reply->code == 421)
        end(transaction, refusal, CONNECTION_DROP);
    else
        end(transaction, refusal,
            transaction->sequel == SEQUEL_NONE ? CONNECTION_REUSE : CONNECTION_QUIT);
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
    if (transaction->state <= TRANSACTION_DATA)
        return commands[transaction->state];
    if (dot_has_left(transaction))
        return "after the final dot, so the outcome is unknown and a retry may duplicate the "
               "message";
    return stream_unsent(transaction->connection->stream) == 0
               ? "while the body was being read from the store"
               : "sending the message";
}

static void on_lost(void *arg, const char *cause)
{
    struct transaction *transaction = arg;
    const struct hop *hop = &transaction->connection->hop;
    if (transaction->refused) {
        end(transaction, transaction->refusal, CONNECTION_DROP);
        return;
    }
    enum sequel if_unsent = transaction->reused ? SEQUEL_REDIAL : SEQUEL_NEXT_HOST;
    struct transaction_end ending = {
        result_local(FAILED_HOST, "network", STATUS(4, 4, 2), "Network error: %s [%s], %s: %s",
                     hop->name, hop->remote_address, describe_step(transaction), cause),
        CONNECTION_DROP, transaction->state <= TRANSACTION_DATA ? if_unsent : SEQUEL_NONE
    };
    transaction->done(transaction->arg, &ending);
}

void transaction_start(struct transaction *transaction, struct trace *trace)
{
    static const struct connection_events events = { .reply = on_reply,
                                                     .lost = on_lost,
                                                     .wrote = on_wrote };
    connection_attend(transaction->connection, &events, transaction, trace);
    transaction->connection->transactions++;
    bool pipelining = transaction->connection->offers.pipelining;
    send_command(transaction, TRANSACTION_MAIL, 0);
    for (size_t i = 0; i < transaction->recipient_count; i++) {
        transaction->recipients[i].refused = false;
        if (pipelining)
            send_command(transaction, TRANSACTION_RCPT, i);
    }
    if (pipelining)
        send_command(transaction, TRANSACTION_DATA, 0);
    await_reply(transaction, TRANSACTION_MAIL);
}

void transaction_hurry(struct transaction *transaction)
{
    transaction->hurried = true;
    if (transaction->state == TRANSACTION_RSET)
        end(transaction, transaction->refusal, CONNECTION_QUIT);
}
