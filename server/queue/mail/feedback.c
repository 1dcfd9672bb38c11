#include "server/queue/mail/feedback.h"

#include "proto/address.h"
#include "server/event/event.h"
#include "server/queue/events/history.h"
#include "server/queue/events/outbox.h"

enum { FIELDS_LIMIT = 20 };

void feedback_emit(enum feedback kind, const struct sent_mail *mail, const struct log_field *more)
{
    static const char *const names[] = { [FEEDBACK_BOUNCED] = "BOUNCED",
                                         [FEEDBACK_COMPLAINED] = "COMPLAINED",
                                         [FEEDBACK_UNSUBSCRIBED] = "UNSUBSCRIBED" };
    struct log_field fields[FIELDS_LIMIT + 1] = {
        FIELD_TEXT("id", mail->id),         FIELD_TEXT("seq", mail->seq),
        FIELD_TEXT("zone", mail->zone),     FIELD_TEXT("from", mail->sender),
        FIELD_TEXT("to", mail->recipient),  FIELD_TEXT("message-id", mail->message_id),
        FIELD_TEXT("tenant", mail->tenant), FIELD_TEXT("tags", mail->tags),
        FIELD_TEXT("list", mail->list),
    };
    for (size_t i = 0; i < FIELDS_LIMIT && more != NULL && more->key != NULL; i++)
        if (fields[i].key == NULL)
            fields[i] = *more++;
    event_publish(&(struct event){
        .level = LEVEL_INFO,
        .name = names[kind],
        .fields = fields,
        .details =
            FIELDS(FIELD_SPAN("domain", address_domain(span_of(mail->recipient))),
                   FIELD_TEXT("user", mail->user), FIELD_TEXT("interface", mail->interface)) });
    history_store();
    outboxes_store();
}
