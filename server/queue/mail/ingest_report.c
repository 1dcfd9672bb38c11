#include "server/queue/mail/ingest_report.h"

#include "proto/header.h"
#include "proto/header_decode.h"
#include "server/event/event.h"
#include "server/intake/spam_report.h"
#include "server/queue/events/consumers.h"
#include "storage/blind_copy.h"
#include "storage/bson_json.h"

enum { RECIPIENT_BYTES = 32 << 10, FIELD_BYTES = 256, MD5_DIGITS = 12 };

static json_t *spam_report_of(const struct envelope *envelope)
{
    bson_iter_t found;
    return bson_find(envelope->extras, "spam", &found) ? bson_value_to_json(&found) : NULL;
}

static void publish_with_details(struct event event, const struct envelope *envelope,
                                 struct span header, const struct delivery *first,
                                 void (*publish)(const struct event *event))
{
    static struct buf subject, from;
    buf_clear(&subject);
    buf_clear(&from);
    header_show(header_value(header, "Subject"), FIELD_BYTES, &subject);
    header_show_author(header_value(header, "From"), FIELD_BYTES, &from);
    json_t *report = spam_report_of(envelope);
    struct spam_summary spam = spam_summarise(report);
    json_decref(report);
    event.details =
        FIELDS(FIELD_TEXT("zone", first != NULL ? first->row.zone : NULL),
               FIELD_TEXT("subject", buf_text(&subject)), FIELD_TEXT("headerFrom", buf_text(&from)),
               FIELD_SPAN("md5", span_head(span_of(envelope->source_md5), MD5_DIGITS)),
               FIELD_TEXT("originhost", envelope->origin_host),
               FIELD_TEXT("transhost", envelope->trans_host),
               FIELD_TEXT("transtype", envelope->trans_type),
               FIELD_SPAN("auth", span_head(header_first_login(header), FIELD_BYTES)),
               FIELD_TEXT("score", spam.score), FIELD_TEXT("tests", spam.tests));
    publish(&event);
    spam_summary_free(&spam);
}

void report_queued(const struct message *message, struct span header,
                   const struct deliveries *deliveries, void (*publish)(const struct event *event))
{
    static struct buf to;
    buf_clear(&to);
    size_t count = 0;
    const struct delivery *delivery;
    TAILQ_FOREACH (delivery, deliveries, link) {
        if (row_is_blind_copy(delivery->row.fields))
            continue;
        if (buf_len(&to) < RECIPIENT_BYTES) {
            buf_append_text(&to, count > 0 ? "," : "");
            buf_append_text(&to, delivery->row.recipient);
        }
        count++;
    }
    const struct envelope *envelope = &message->envelope;
    const struct log_field *fields =
        FIELDS(FIELD_TEXT("id", message->id), FIELD_TEXT("session", envelope->session_id),
               FIELD_TEXT("interface", envelope->interface), FIELD_TEXT("src", envelope->origin),
               FIELD_TEXT("user", envelope->user), FIELD_TEXT("tenant", envelope->tenant),
               FIELD_TEXT("tags", envelope->tags), FIELD_INT("body", message->stored.length),
               FIELD_INT("recipients", count), FIELD_TEXT("from", envelope->from),
               FIELD_TEXT("message-id", envelope->message_id), FIELD_SPAN("to", buf_peek(&to)));
    struct event event = { .level = LEVEL_INFO,
                           .name = count > 0 ? "QUEUED" : "STORED",
                           .fields = fields };
    if (consumers_want_details())
        publish_with_details(event, envelope, header, TAILQ_FIRST(deliveries), publish);
    else
        publish(&event);
}
