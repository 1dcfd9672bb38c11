/* DATA and BDAT: from the client's bytes to a submission, and its result back. */
#include "server/receiver/session.h"

#include <inttypes.h>

#include "base/clock.h"

/* How much input is passed on between two looks at the upload's congestion. */
enum { SLICE = 64 << 10 };

static void on_writable(void *arg)
{
    session_proceed(arg);
}

/* RFC 2033 4.2: LMTP has a reply for each recipient. A 421 hangs up, and so stands for all. */
static void report(struct session *session, const struct failure *failure)
{
    int64_t replies = session->receiver->interface->lmtp ? session->transaction.accepted : 1;
    for (; replies > 0 && session->state == SESSION_COMMAND; replies--) {
        if (failure == NULL)
            session_reply_format(session, "250 2.0.0 Message queued as %s",
                                 session->transaction.id);
        else
            session_refuse(session, failure);
    }
}

void message_conclude(struct session *session, bool taken)
{
    if (session->state == SESSION_COMMITTING)
        session->state = SESSION_COMMAND;
    if (taken) {
        session->bad_commands = 0;
        room_note_use(session);
    }
    session->rcpt_commands = session->other_commands = 0;
    transaction_reset(session);
}

static void on_done(void *arg, const struct failure *failure)
{
    struct session *session = arg;
    session->state = SESSION_COMMAND;
    report(session, failure);
    message_conclude(session, failure == NULL);
    session_proceed(session);
}

static void describe_transport(const struct session *session, struct envelope *envelope)
{
    const SSL *tls = stream_tls(session->stream);
    envelope->trans_type = session_protocol(session);
    if (tls == NULL)
        return;
    const SSL_CIPHER *cipher = SSL_get_current_cipher(tls);
    envelope->tls_version = SSL_get_version(tls);
    envelope->tls_cipher = SSL_CIPHER_get_name(cipher);
    envelope->tls_standard_cipher = SSL_CIPHER_standard_name(cipher);
}

static void start_submission(struct session *session)
{
    static const struct upload_events events = { on_writable, on_done };
    const struct receiver *receiver = session->receiver;
    struct session_transaction *transaction = &session->transaction;
    struct origin origin = proxied_origin(session);
    struct submission_setup setup = {
        .config = receiver->config,
        .envelope = {
            .id = transaction->id,
            .session_id = session->id,
            .interface = receiver->interface->key,
            .from = transaction->sender,
            .to = (const char *const *)transaction->recipients.addresses,
            .to_count = transaction->recipients.count,
            .origin = origin.address,
            .origin_host = origin.host,
            .trans_host = origin.helo,
            .user = session->user,
            .smtputf8 = transaction->smtputf8,
            .tls_demand = transaction->require_tls ? TLS_REQUIRED : TLS_AS_USUAL,
            .dsn = { span_of(transaction->ret), span_of(transaction->envid) },
        },
        .session = session_hooks_wanted() ? session_view(session) : NULL,
        .row_fields = transaction->recipients.row_fields,
        .max_size = receiver->interface->max_size,
        .max_header_size = receiver->interface->max_header_size,
        .refuse_long_lines = receiver->interface->refuse_long_lines,
    };
    describe_transport(session, &setup.envelope);
    if (session->identity.kind == IDENTITY_TENANT)
        setup.tenant = (struct submitting_tenant){ &session->identity, tenant_credentials(session),
                                                   buf_peek(&transaction->sender_domain) };
    transaction->submission = submission_start(receiver->uploader, &setup, &events, session);
    if (transaction->unidentified) {
        struct failure outage = identity_outage();
        submission_fail(transaction->submission, INTAKE_STORAGE_FAULT, &outage);
    }
}

static void begin(struct session *session, bool chunked)
{
    struct session_transaction *transaction = &session->transaction;
    transaction->has_message = true;
    if (!session->receiver->interface->takes_reports)
        start_submission(session);
    transaction->decoder.chunked = chunked;
    transaction->waited_ms = 0;
    session->waiting_since_ms = elapsed_ms();
}

static void end(struct session *session)
{
    session->state = SESSION_COMMITTING;
    if (session->transaction.submission != NULL)
        submission_end(session->transaction.submission);
    else
        reports_end(session);
}

static void write_piece(struct session *session, struct span bytes)
{
    if (session->transaction.submission != NULL)
        submission_write(session->transaction.submission, bytes);
    else
        reports_write(session, bytes);
}

static bool is_in_header(const struct session_transaction *transaction)
{
    return transaction->submission != NULL && submission_in_header(transaction->submission);
}

void message_abandon(struct session *session, enum intake_error why)
{
    if (session->transaction.submission != NULL)
        submission_fail(session->transaction.submission, why, NULL);
}

static const char *why_not_yet(const struct session *session)
{
    if (!transaction_open(session))
        return "503 5.5.1 Send MAIL first";
    return session->transaction.recipients.count == 0 ? "503 5.5.1 Send RCPT first" : NULL;
}

/* Returns how many of the bytes belonged to the message. */
static size_t pass_on(struct session *session, struct span bytes)
{
    struct session_transaction *transaction = &session->transaction;
    struct span rest = span_head(bytes, SLICE);
    size_t offered = rest.len;
    while (rest.len > 0 && !data_ended(&transaction->decoder)) {
        transaction->decoder.in_header = is_in_header(transaction);
        write_piece(session, data_decode(&transaction->decoder, &rest));
    }
    transaction->received += (int64_t)(offered - rest.len);
    if (is_in_header(transaction) &&
        transaction->received <= session->receiver->interface->max_header_size)
        transaction->header_size = transaction->received;
    return offered - rest.len;
}

void message_data(struct session *session, struct span argument)
{
    const char *refusal = why_not_yet(session);
    if (refusal != NULL) {
        session_reply(session, refusal);
    } else if (session->transaction.has_message) {
        session_reply(session, "503 5.5.1 DATA cannot follow BDAT");
    } else if (argument.len > 0) {
        dialogue_bad_command(session, "501 5.5.4 DATA takes no argument");
    } else {
        begin(session, false);
        session->state = SESSION_DATA;
        session_reply(session, "354 End data with <CR><LF>.<CR><LF>");
    }
}

bool message_read_data(struct session *session, struct span *input)
{
    if (input->len == 0)
        return false;
    *input = span_skip(*input, pass_on(session, *input));
    if (data_ended(&session->transaction.decoder))
        end(session);
    return true;
}

void message_bdat(struct session *session, struct span argument)
{
    struct chunk chunk = { .refusal = why_not_yet(session) };
    if (!command_parse_bdat(argument, &chunk.size, &chunk.last)) {
        /* There is no telling where the chunk ends and commands resume. */
        session_hang_up(session, "501 5.5.4 Syntax: BDAT size [LAST]; closing connection");
        return;
    }
    if (chunk.refusal == NULL && !session->transaction.has_message)
        begin(session, true);
    chunk.left = chunk.size;
    session->chunk = chunk;
    session->state = SESSION_CHUNK;
}

static void end_chunk(struct session *session)
{
    struct session_transaction *transaction = &session->transaction;
    session->state = SESSION_COMMAND;
    if (session->chunk.refusal != NULL) {
        /* RFC 3030 2: chunks that were pipelined behind this one must fail too. */
        session_reply(session, session->chunk.refusal);
        transaction_reset(session);
    } else if (session->chunk.last) {
        write_piece(session, data_missing_line_end(&transaction->decoder));
        end(session);
    } else {
        if (session->chunk.size > 0)
            session->other_commands--; /* This one was not idle. */
        session_reply_format(session, "250 2.0.0 %" PRIu64 " bytes received", session->chunk.size);
    }
}

bool message_read_chunk(struct session *session, struct span *input)
{
    struct chunk *chunk = &session->chunk;
    size_t taken = chunk->left < input->len ? (size_t)chunk->left : input->len;
    if (chunk->refusal == NULL)
        taken = pass_on(session, span_head(*input, taken));
    *input = span_skip(*input, taken);
    chunk->left -= taken;
    if (chunk->left == 0)
        end_chunk(session);
    return taken > 0 || chunk->left == 0;
}
