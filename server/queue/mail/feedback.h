/* server/queue/mail/feedback.h - the events that tell what became of mail after the next hop took
 * it. The caller sees to it that each is emitted once. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_FEEDBACK_H
#define GODWIT_SERVER_QUEUE_MAIL_FEEDBACK_H

#include "base/log.h"
#include "server/queue/mail/sent_mail.h"

enum feedback { FEEDBACK_BOUNCED, FEEDBACK_COMPLAINED, FEEDBACK_UNSUBSCRIBED };

/* The event is named after the kind, and has those texts of `mail` that are not NULL. `more` is
 * NULL, or up to 8 further fields. Webhooks and the history have submitted it to the writer on
 * return, so a later request's answer shows that it is durable. */
void feedback_emit(enum feedback kind, const struct sent_mail *mail, const struct log_field *more);

#endif
