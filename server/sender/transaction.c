#include "server/sender/transaction.h"

#include "server/ipc/fence.h"
#include "server/sender/transaction_steps.h"
#include "storage/envelope.h"

enum {
    UNSENT_LIMIT = 256 << 10, /* No chunk is asked for while this much waits for the peer. */
    /* A message up to this size goes before its recipients are accepted, and may be wasted. */
    CHUNKED_LIMIT = 128 << 10,
    /* For waits that a new connection can replace, where patience buys nothing. */
    SHORT_TIMEOUT_MS = 20 * 1000,
    BODY_ROOM = 64, /* For a few doubled dots and the final one. */
};

void transaction_finish(struct transaction *transaction, struct result result,
                        enum connection_fate fate)
{
    if (transaction->is_last && fate == CONNECTION_REUSE)
        fate = CONNECTION_QUIT;
    transaction->done(
        transaction->arg,
        &(struct transaction_end){ result, fate, transaction->sequel, transaction->stumbled });
}

bool transaction_end_has_left(const struct transaction *transaction)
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
        if (state == TRANSACTION_BODY ||
            (transaction->end_written && !transaction_end_has_left(transaction)))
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

static void write_rcpt(const struct transaction *transaction, const struct job_recipient *recipient,
                       struct buf *out)
{
    struct dsn_rcpt dsn = row_fields_dsn(recipient->row_fields);
    if (transaction->forbids_notices)
        dsn.notify = SPAN("NEVER");
    else if (transaction->keeps_notify)
        dsn.notify = span_of(notify_names_delay(dsn.notify) ? "FAILURE,DELAY" : "");
    rcpt_command_write(recipient->address, &dsn, &transaction->connection->offers, out);
}

static void send_command(struct transaction *transaction, enum transaction_state command,
                         size_t recipient)
{
    struct connection *connection = transaction->connection;
    struct buf *out = connection_begin_command(connection);
    if (command == TRANSACTION_MAIL)
        mail_command_write(&transaction->mail, &connection->offers, out);
    else if (command == TRANSACTION_RCPT)
        write_rcpt(transaction, &transaction->recipients[recipient].job, out);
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

void transaction_go_on(struct transaction *transaction)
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
        transaction_finish(transaction, (struct result){ .verdict = VERDICT_RETURNED },
                           CONNECTION_DROP);
    }
}

void transaction_add_chunk(struct transaction *transaction, struct span chunk)
{
    dot_stuffer_add(&transaction->stuffer, chunk, stream_output(transaction->connection->stream));
    keep_sending(transaction);
}

void transaction_send_message(struct transaction *transaction)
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
        transaction->end_left = transaction_end_has_left(transaction);
        enter(transaction, transaction->state);
        if (transaction->end_left)
            transaction->sent(transaction->arg);
    }
}

void transaction_send_reset(struct transaction *transaction)
{
    send_command(transaction, TRANSACTION_RSET, 0);
    enter(transaction, TRANSACTION_RSET);
}

void transaction_start(struct transaction *transaction, struct trace *trace)
{
    static const struct connection_events events = { .reply = transaction_on_reply,
                                                     .lost = transaction_on_lost,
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
        transaction_finish(transaction, transaction->refusal, CONNECTION_QUIT);
}
