/* server/sender/sending.c - writes and signs a delivery's header, and sends the message. */
#include "base/clock.h"
#include "proto/header.h"
#include "proto/line_length.h"
#include "proto/outgoing_header.h"
#include "proto/return_path.h"
#include "server/config/policy/mail_rules.h"
#include "server/sender/attempt.h"
#include "server/sender/hosts/stumbles.h"
#include "storage/blind_copy.h"

enum { ADDED_FIELDS_ROOM = 512 };

bool delivery_needs_smtputf8(const struct sender_delivery *delivery)
{
    return !span_is_ascii(span_of(delivery->envelope.from)) ||
           !span_is_ascii(span_of(delivery->job.recipient));
}

void delivery_take_edits(struct sender_delivery *delivery, const struct edited_job *edited)
{
    struct job job = edited->job;
    if (mail_redirect(delivery->sender->config) != NULL) {
        job.recipient = delivery->job.recipient;
        job.domain = delivery->job.domain;
    }
    delivery->job = job;
    delivery->job.companions = SPAN("");
    delivery->envelope.from = edited->from;
    delivery->envelope.extras = edited->job.envelope; /* It has the row's fields too now. */
    delivery->recipients[0].job.address = job.recipient;
}

/* A hook may have given the message a link of its own by now, or a signature may forbid one. */
static void add_unsubscribe_link(const char *url, struct buf *header)
{
    if (url[0] == '\0' || header_count(buf_peek(header), "List-Unsubscribe") > 0 ||
        header_signs(buf_peek(header), "List-Unsubscribe"))
        return;
    buf_printf(header, "List-Unsubscribe: <%s>\r\n", url);
    if (header_count(buf_peek(header), "List-Unsubscribe-Post") == 0)
        buf_append_text(header, "List-Unsubscribe-Post: List-Unsubscribe=One-Click\r\n");
}

static void write_header(struct sender_delivery *delivery, const char *local_name)
{
    const struct config *config = delivery->sender->config;
    const struct envelope *envelope = &delivery->envelope;
    const struct text_list *missing = &config->headers.add_missing;
    bool shared = delivery->recipient_count > 1; /* None may learn of another from Received. */
    struct outgoing_header added = {
        .received = { .helo = envelope->trans_host,
                      .origin = envelope->origin,
                      .origin_host = envelope->origin_host,
                      .user = envelope->user,
                      .shows_user = config->headers.show_user,
                      .by = local_name,
                      .product = config->name,
                      .protocol = envelope->trans_type,
                      .id = delivery->job.id,
                      .seq = shared ? NULL : delivery->job.seq,
                      .recipient = shared ? NULL : delivery->job.recipient,
                      .tls_version = envelope->tls_version,
                      .tls_cipher = envelope->tls_cipher,
                      .arrival_ms = envelope->time_ms != 0 ? envelope->time_ms : wall_ms() },
        .add_to = config->headers.enabled && text_list_has(missing, SPAN("to")),
        .add_mime_version = config->headers.enabled && text_list_has(missing, SPAN("mime-version")),
    };
    struct buf stored = { 0 };
    if (delivery->job.token[0] != '\0')
        buf_printf(&stored, DELIVERY_FIELD ": %s\r\n", delivery->job.token);
    if (delivery->hooks != NULL)
        buf_append(&stored, attempt_hooks_header(delivery->hooks));
    else
        envelope_header(delivery->job.envelope, &stored);
    add_unsubscribe_link(delivery->job.unsubscribe_url, &stored);
    buf_clear(&delivery->header);
    buf_reserve(&delivery->header, delivery->signatures.len + buf_len(&stored) + ADDED_FIELDS_ROOM);
    buf_append(&delivery->header, delivery->signatures);
    outgoing_header_write(&added, buf_peek(&stored), &delivery->header);
    buf_free(&stored);
}

static bool has_ascii_body(const struct sender_delivery *delivery)
{
    return delivery->job.chunk_count > 1 ? delivery->envelope.ascii_body
                                         : span_is_ascii(delivery->body.first);
}

/* Reports now come to us, so the sender's DSN parameters give way to ours (RFC 3461 5.2.7). */
static void use_return_path(struct transaction *transaction, const struct job *job)
{
    transaction->mail.sender = job->return_path;
    transaction->mail.dsn = (struct dsn_mail){ .ret = SPAN("HDRS"), .envid = span_of(job->token) };
    transaction->keeps_notify = true;
}

/* The next hop must not write to the sender either. Without DSN only the null sender prevents that
 * (RFC 3461 5.2.2), but a relay that wants a login may insist on its account's address. */
static void prevent_notices(struct sender_delivery *delivery)
{
    struct transaction *transaction = &delivery->transaction;
    if (row_is_blind_copy(delivery->recipients[0].job.row_fields) &&
        !transaction->connection->offers.dsn && delivery->route.user == NULL)
        transaction->mail.sender = "";
    if (mail_redirect(delivery->sender->config) != NULL && !transaction->keeps_notify)
        transaction->keeps_notify = transaction->forbids_notices = true;
}

static void plan_transaction(struct sender_delivery *delivery, struct connection *connection)
{
    delivery->transaction = (struct transaction){
        .zone = delivery->sender->zone,
        .connection = connection,
        .mail = { .sender = delivery->envelope.from,
                  .size = buf_len(&delivery->header) + (uint64_t)delivery->job.body_length,
                  .eight_bit =
                      !has_ascii_body(delivery) || !span_is_ascii(buf_peek(&delivery->header)),
                  .smtputf8 = delivery->envelope.smtputf8 || delivery_needs_smtputf8(delivery),
                  .require_tls = tls_policy_passes_demand_on(&delivery->route, connection->hop.name,
                                                             &connection->tls_proof),
                  .dsn = delivery->envelope.dsn },
        .recipients = delivery->recipients,
        .recipient_count = delivery->recipient_count,
        .header = buf_peek(&delivery->header),
        .body = &delivery->body,
        .reused = delivery->reused,
        .careful = delivery->route.lmtp || stumbles_include(&delivery->sender->stumbles,
                                                            &delivery->route, connection->hop.name),
        .sent = delivery_on_sent,
        .done = delivery_on_transaction_end,
        .arg = delivery,
    };
    if (delivery->job.return_path[0] != '\0')
        use_return_path(&delivery->transaction, &delivery->job);
    prevent_notices(delivery);
}

static void post(struct sender_delivery *delivery)
{
    delivery->http =
        http_delivery_start(&(struct http_delivery_request){ .sender = delivery->sender,
                                                             .route = &delivery->route,
                                                             .from = delivery->envelope.from,
                                                             .header = buf_peek(&delivery->header),
                                                             .body = &delivery->body,
                                                             .done = delivery_end_at,
                                                             .arg = delivery });
}

static void close_header(struct sender_delivery *delivery)
{
    buf_append(&delivery->header, SPAN("\r\n"));
    delivery->sending_since_ms = elapsed_ms();
    delivery->sent_size = (int64_t)buf_len(&delivery->header) + delivery->job.body_length;
}

static void send_signed(struct sender_delivery *delivery)
{
    close_header(delivery);
    delivery->phase = DELIVERY_SENDING;
    if (delivery->connection == NULL) {
        post(delivery);
        return;
    }
    plan_transaction(delivery, delivery->connection);
    transaction_start(&delivery->transaction, &delivery->trace);
}

void delivery_send_ahead(struct sender_delivery *delivery, struct connection *connection)
{
    delivery->reused = true;
    write_header(delivery, connection->hop.local_name);
    close_header(delivery);
    delivery->phase = DELIVERY_AHEAD;
    plan_transaction(delivery, connection);
    transaction_send_ahead(&delivery->transaction, &delivery->trace);
}

static void defer_unsigned(struct sender_delivery *delivery, const struct failure *why)
{
    delivery_end(delivery, (struct result){
                               .verdict = VERDICT_DEFERRED, .category = "config", .reply = *why });
}

/* These two return false if they have ended the delivery. */

static bool plan_signing(struct sender_delivery *delivery, struct span header)
{
    struct signed_message message = { &delivery->job, delivery->body.first,
                                      delivery->envelope.tenant != NULL };
    struct failure why;
    signing_free(&delivery->signing);
    if (signing_new(&delivery->signing, delivery->sender->signing, &message, header, &why))
        return true;
    defer_unsigned(delivery, &why);
    return false;
}

static bool survives_signing(struct sender_delivery *delivery, const struct signing_end *end)
{
    if (end->result == SIGN_DONE)
        return true;
    if (end->result == SIGN_LATER)
        delivery_give_back(delivery, RETURN_NO_CAUSE);
    else
        defer_unsigned(delivery, &end->why);
    return false;
}

static void go(struct sender_delivery *delivery)
{
    if (delivery->route.kind == ROUTE_HTTP)
        delivery_send(delivery, NULL, false);
    else
        delivery_find_connection(delivery);
}

static void on_signed_early(void *arg, const struct signing_end *end)
{
    struct sender_delivery *delivery = arg;
    if (!survives_signing(delivery, end))
        return;
    delivery->signatures = end->fields;
    go(delivery);
}

/* Of the header, only Received depends on the connection. So a message can mostly be signed while
 * another has that, and one that cannot be signed opens none. */
void delivery_sign_and_go(struct sender_delivery *delivery)
{
    if (delivery->hooks == NULL && !plan_signing(delivery, SPAN("")))
        return;
    delivery->signs_late =
        delivery->hooks != NULL ||
        (delivery->signing != NULL && signing_may_cover_received(delivery->signing));
    if (delivery->signs_late || delivery->signing == NULL) {
        go(delivery);
        return;
    }
    write_header(delivery, "");
    signing_start(delivery->signing, buf_peek(&delivery->header), on_signed_early, delivery);
}

static void on_signed_late(void *arg, const struct signing_end *end)
{
    struct sender_delivery *delivery = arg;
    if (!survives_signing(delivery, end))
        return;
    struct buf header = { 0 };
    buf_append(&header, end->fields);
    buf_append(&header, buf_peek(&delivery->header));
    buf_free(&delivery->header);
    delivery->header = header;
    send_signed(delivery);
}

static void sign_late(struct sender_delivery *delivery)
{
    if (!plan_signing(delivery, delivery->hooks != NULL ? buf_peek(&delivery->header) : SPAN("")))
        return;
    if (delivery->signing != NULL)
        signing_start(delivery->signing, buf_peek(&delivery->header), on_signed_late, delivery);
    else
        send_signed(delivery);
}

static void on_prepared(void *arg, const struct result *objection)
{
    struct sender_delivery *delivery = arg;
    const struct connection *connection = delivery->connection;
    if (objection != NULL) {
        delivery_end(delivery, *objection);
        return;
    }
    delivery_take_edits(delivery, attempt_hooks_prepared(delivery->hooks));
    if (connection != NULL && !connection->offers.smtputf8 && delivery_needs_smtputf8(delivery))
        delivery_end(delivery, result_local(FAILED_MESSAGE, "plugin", STATUS(4, 6, 7),
                                            "A plugin set an address that is not ASCII, and %s "
                                            "does not offer SMTPUTF8",
                                            connection->hop.name));
    else
        sign_late(delivery);
}

static void on_lost_before_mail(void *arg, const char *cause)
{
    struct sender_delivery *delivery = arg;
    const struct hop *hop = &delivery->connection->hop;
    if (delivery->hooks != NULL)
        attempt_hooks_cancel(delivery->hooks);
    signing_free(&delivery->signing);
    delivery_on_transaction_end(
        delivery,
        &(struct transaction_end){ result_local(FAILED_HOST, "network", STATUS(4, 4, 2),
                                                "Network error: %s [%s], before MAIL: %s",
                                                hop->name, hop->remote_address, cause),
                                   CONNECTION_DROP,
                                   delivery->reused ? SEQUEL_REDIAL : SEQUEL_NEXT_HOST, false });
}

static void on_reply_before_mail(void *arg, const struct reply *reply)
{
    on_lost_before_mail(arg, reply_to_failure(reply, FAILED_HOST).cause);
}

void delivery_send(struct sender_delivery *delivery, struct connection *connection, bool reused)
{
    static const struct connection_events events = { .reply = on_reply_before_mail,
                                                     .lost = on_lost_before_mail };
    delivery->connection = connection;
    delivery->reused = reused;
    if (delivery->hooks != NULL)
        delivery_take_edits(delivery, attempt_hooks_fetched(delivery->hooks));
    write_header(delivery,
                 connection != NULL ? connection->hop.local_name : delivery->route.ipv4.name);
    if (!delivery->signs_late) {
        send_signed(delivery);
        return;
    }
    if (connection != NULL) {
        connection_attend(connection, &events, delivery, &delivery->trace);
        connection_wait(connection, delivery->sender->zone->command_timeout_ms);
    }
    if (delivery->hooks == NULL)
        sign_late(delivery);
    else
        attempt_hooks_prepare(delivery->hooks, connection != NULL ? &connection->hop : NULL, reused,
                              &delivery->header, on_prepared, delivery);
}
