/* server/queue/mail/suppression.h - keeps mail from recipients on the suppression list. A Bloom
 * filter of the list clears nearly every recipient from memory. The store is asked about the rest,
 * and about all of them while the filter may lack an entry. That list is ZoneMTA's, and holds
 * for all mail. What passes it goes on to scoped_suppression.h. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_SUPPRESSION_H
#define GODWIT_SERVER_QUEUE_MAIL_SUPPRESSION_H

#include "server/queue/mail/delivery.h"
#include "storage/op.h"

/* delivery_load(), which also sets delivery->suppressed. */
void suppression_screen(struct delivery *delivery, loop_fn *loaded);
/* False if memory cannot tell. */
bool suppression_is_clear(const struct delivery *delivery); /* Its message must be loaded. */
void suppression_drop(struct delivery *delivery);           /* Takes over a suppressed one. */

void suppression_note(const struct suppression *entry); /* This process is adding it. */

void suppression_start(const struct queue_context *queue);
void suppression_stop(void);

#endif
