/* server/queue/mail/outcome.h - what follows an attempt: its event, the retry schedule, and any
 * notice, which is durable before the row changes. Each function takes over a loaded delivery. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_OUTCOME_H
#define GODWIT_SERVER_QUEUE_MAIL_OUTCOME_H

#include "base/log.h"
#include "server/ipc/link.h"
#include "server/queue/mail/delivery.h"

void outcome_apply(struct delivery *delivery, const struct outcome *outcome);
void outcome_expired(struct delivery *delivery); /* For one in a zone that nobody runs. */
void outcome_damaged(struct delivery *delivery); /* For an envelope with envelope_damage(). */
/* Removes it with no notice. event is "DROP" for a rule and "DELETED" for an operator. `more` ends
 * with a NULL key, and may be NULL. */
void outcome_dropped(struct delivery *delivery, const char *event, const char *reason,
                     const struct log_field *more);
void outcome_without_message(struct delivery *delivery); /* The store has no envelope for it. */

#endif
