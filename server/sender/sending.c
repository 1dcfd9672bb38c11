/* server/sender/sending.c - writes and signs a delivery's header, and sends the message. */
#include "base/clock.h"
#include "proto/outgoing_header.h"
#include "server/dkim/signer.h"
#include "server/sender/attempt.h"
#include "server/sender/hosts/stumbles.h"

enum { ADDED_FIELDS_ROOM = 512 };

bool delivery_needs_smtputf8(const struct sender_delivery *delivery)
{
    return !span_is_ascii(span_of(delivery->envelope.from)) ||
           !span_is_ascii(span_of(delivery->job.recipient));
}

void delivery_take_edits(struct sender_delivery *delivery, const struct edited_job *edited)
{
    delivery->job = edited->job;
    delivery->job.companions = SPAN("");
    delivery->envelope.from = edited->from;
    delivery->envelope.extras = edited->job.envelope; /* It has the row's fields too now. */
    delivery->recipients[0].job.address = edited->job.recipient;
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
    if (delivery->hooks != NULL)
        buf_append(&stored, attempt_hooks_header(delivery->hooks));
    else
        envelope_header(delivery->job.envelope, &stored);
    buf_clear(&delivery->header);
    buf_reserve(&delivery->header, buf_len(&stored) + ADDED_FIELDS_ROOM);
    outgoing_header_write(&added, buf_peek(&stored), &delivery->header);
    buf_free(&stored);
}

static bool has_ascii_body(const struct sender_delivery *delivery)
{
    return delivery->job.chunk_count > 1 ? delivery->envelope.ascii_body
                                         : span_is_ascii(delivery->body.first);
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

/* False if that has ended the delivery. */
static bool sign(struct sender_delivery *delivery)
{
    struct result unsignable = { .verdict = VERDICT_DEFERRED, .category = "config" };
    if (!signer_sign(delivery->sender->signer, &delivery->job, delivery->body.first,
                     &delivery->header, &unsignable.reply)) {
        delivery_end(delivery, unsignable);
        return false;
    }
    buf_append(&delivery->header, SPAN("\r\n"));
    delivery->sending_since_ms = elapsed_ms();
    delivery->sent_size = (int64_t)buf_len(&delivery->header) + delivery->job.body_length;
    return true;
}

static void sign_and_send(struct sender_delivery *delivery)
{
    if (!sign(delivery))
        return;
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
    if (!sign(delivery))
        return;
    delivery->phase = DELIVERY_AHEAD;
    plan_transaction(delivery, connection);
    transaction_send_ahead(&delivery->transaction, &delivery->trace);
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
        sign_and_send(delivery);
}

static void on_lost_during_hooks(void *arg, const char *cause)
{
    struct sender_delivery *delivery = arg;
    const struct hop *hop = &delivery->connection->hop;
    attempt_hooks_cancel(delivery->hooks);
    delivery_on_transaction_end(
        delivery,
        &(struct transaction_end){ result_local(FAILED_HOST, "network", STATUS(4, 4, 2),
                                                "Network error: %s [%s], before MAIL: %s",
                                                hop->name, hop->remote_address, cause),
                                   CONNECTION_DROP,
                                   delivery->reused ? SEQUEL_REDIAL : SEQUEL_NEXT_HOST, false });
}

static void on_reply_during_hooks(void *arg, const struct reply *reply)
{
    on_lost_during_hooks(arg, reply_to_failure(reply, FAILED_HOST).cause);
}

void delivery_send(struct sender_delivery *delivery, struct connection *connection, bool reused)
{
    static const struct connection_events events = { .reply = on_reply_during_hooks,
                                                     .lost = on_lost_during_hooks };
    delivery->connection = connection;
    delivery->reused = reused;
    if (delivery->hooks != NULL)
        delivery_take_edits(delivery, attempt_hooks_fetched(delivery->hooks));
    write_header(delivery,
                 connection != NULL ? connection->hop.local_name : delivery->route.ipv4.name);
    if (delivery->hooks == NULL) {
        sign_and_send(delivery);
        return;
    }
    if (connection != NULL) {
        connection_attend(connection, &events, delivery, &delivery->trace);
        connection_wait(connection, delivery->sender->zone->command_timeout_ms);
    }
    attempt_hooks_prepare(delivery->hooks, connection != NULL ? &connection->hop : NULL, reused,
                          &delivery->header, on_prepared, delivery);
}
