#include "server/queue/mail/sent_mail.h"

#include "proto/header.h"
#include "server/queue/client/records.h"
#include "storage/bson_json.h"

enum { TEXT_LIMIT = 998, FIELD_LIMIT = 300, TAGS_LIMIT = 2048 };

static void keep(json_t *record, const char *key, struct span text, size_t limit)
{
    if (text.len > 0)
        json_object_set_new(record, key, json_of_span(span_head(text, limit)));
}

static void keep_header_fields(json_t *record, const struct delivery *delivery)
{
    struct buf stored = { 0 };
    envelope_header(delivery->message->stored.envelope, &stored);
    struct span header = buf_peek(&stored);
    keep(record, "messageId", header_value(header, "Message-ID"), FIELD_LIMIT);
    keep(record, "from", header_value(header, "From"), FIELD_LIMIT);
    keep(record, "subject", header_value(header, "Subject"), FIELD_LIMIT);
    keep(record, "list", header_value(header, "List-Id"), TEXT_LIMIT);
    keep(record, "fbl", header_value(header, "X-FBL"), FIELD_LIMIT);
    buf_free(&stored);
}

static void keep_envelope_fields(json_t *record, const struct delivery *delivery)
{
    bson_iter_t found;
    if (delivery_field(delivery, "list", &found) && BSON_ITER_HOLDS_UTF8(&found))
        keep(record, "list", span_of(bson_iter_utf8(&found, NULL)), TEXT_LIMIT);
    if (delivery_field(delivery, "fbl", &found) && BSON_ITER_HOLDS_UTF8(&found))
        keep(record, "fbl", span_of(bson_iter_utf8(&found, NULL)), FIELD_LIMIT);
    keep(record, "tags", span_of(delivery->message->envelope.tags), TAGS_LIMIT);
}

void sent_mail_store(const struct delivery *delivery, const char *token)
{
    const struct queue_context *context = delivery->context;
    const struct store_row *row = &delivery->row;
    const struct envelope *envelope = &delivery->message->envelope;
    struct dsn_rcpt dsn = row_fields_dsn(row->fields);
    const struct {
        const char *key;
        struct span text;
    } texts[] = {
        { "id", span_of(row->id) },
        { "seq", span_of(row->seq) },
        { "recipient", span_of(row->recipient) },
        { "sender", span_of(envelope->from) },
        { "tenant", span_of(envelope->tenant) },
        { "user", span_of(envelope->user) },
        { "interface", span_of(envelope->interface) },
        { "zone", span_of(row->zone) },
        { "session", span_of(row->session_id) },
        { "notify", dsn.notify },
        { "orcpt", dsn.orcpt },
        { "envid", envelope->dsn.envid },
    };
    json_t *record = json_object();
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        keep(record, texts[i].key, texts[i].text, TEXT_LIMIT);
    keep_header_fields(record, delivery);
    keep_envelope_fields(record, delivery);
    if (delivery_sets(delivery, "skipBounce"))
        json_object_set_new(record, "skipBounce", json_true());
    int64_t now = context_now_ms(context);
    json_set_int(record, "arrival", envelope->time_ms != 0 ? envelope->time_ms : row->created_ms);
    json_set_int(record, "sent", now);

    /* The attempt does not wait for this. The record is durable before the row changes, so after a
     * crash that loses it the delivery is tried again, and it is written again. */
    struct buf value = { 0 };
    json_write(record, &value);
    record_put(context->writer, SENT_MAIL_SHELF,
               &(struct store_record){ token, now + context->config->return_path_lifetime_ms,
                                       buf_peek(&value) },
               0, NULL, NULL);
    buf_free(&value);
    json_decref(record);
}

bool sent_mail_read(const json_t *record, const char *token, struct sent_mail *mail)
{
    *mail = (struct sent_mail){ .token = token,
                                .record = record,
                                .id = text_in(record, "id"),
                                .seq = text_in(record, "seq"),
                                .recipient = text_in(record, "recipient"),
                                .sender = text_in(record, "sender"),
                                .tenant = json_get_text(record, "tenant"),
                                .user = json_get_text(record, "user"),
                                .interface = json_get_text(record, "interface"),
                                .zone = json_get_text(record, "zone"),
                                .message_id = json_get_text(record, "messageId"),
                                .from = json_get_text(record, "from"),
                                .subject = json_get_text(record, "subject"),
                                .list = json_get_text(record, "list"),
                                .tags = json_get_text(record, "tags"),
                                .notify = json_get_text(record, "notify"),
                                .orcpt = json_get_text(record, "orcpt"),
                                .envid = json_get_text(record, "envid"),
                                .session = json_get_text(record, "session"),
                                .fbl = json_get_text(record, "fbl"),
                                .skip_bounce = json_is_true(json_object_get(record, "skipBounce")),
                                .arrival_ms = json_get_int(record, "arrival"),
                                .sent_ms = json_get_int(record, "sent") };
    return mail->recipient[0] != '\0';
}

/* A value may have been cut within a fold, so it goes on one line. */
static void quote_field(struct buf *header, const char *name, const char *value)
{
    if (null_if_empty(value) == NULL)
        return;
    buf_printf(header, "%s: ", name);
    for (; *value != '\0'; value++)
        if (*value != '\r' && *value != '\n')
            buf_append_byte(header, *value);
    buf_append_text(header, "\r\n");
}

void sent_mail_header(const struct sent_mail *mail, struct buf *header)
{
    quote_field(header, "From", mail->from);
    quote_field(header, "Subject", mail->subject);
    quote_field(header, "Message-ID", mail->message_id);
}
