/* server/queue/mail/outcome_hooks.h - the hooks queue:release, queue:delayed and queue:bounce. A
 * delivery must be loaded. Each does nothing unless somebody listens. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_OUTCOME_HOOKS_H
#define GODWIT_SERVER_QUEUE_MAIL_OUTCOME_HOOKS_H

#include "server/ipc/link.h"
#include "server/queue/mail/sent_mail.h"
#include "storage/envelope.h"

/* outcome is NULL for a delivery that was dropped. */
void announce_release(const struct delivery *delivery, const struct outcome *outcome);
void announce_delay(const struct delivery *delivery, const struct outcome *outcome);
/* Also for core/http-bounce. */
void announce_bounce(const struct delivery *delivery, const struct outcome *outcome,
                     const struct envelope *envelope, struct buf *header);
void announce_late_bounce(const struct sent_mail *mail, const char *response, const char *category,
                          int64_t now_ms);

#endif
