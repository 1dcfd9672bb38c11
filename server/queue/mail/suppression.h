/* server/queue/mail/suppression.h - keeps mail from recipients on the suppression list. A Bloom
 * filter of the list clears nearly every recipient from memory. The store is asked about the rest,
 * and about all of them while the filter may lack an entry. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_SUPPRESSION_H
#define GODWIT_SERVER_QUEUE_MAIL_SUPPRESSION_H

#include "server/queue/mail/delivery.h"
#include "storage/op.h"

/* delivery_load(), which also sets delivery->suppressed. */
void suppression_screen(struct delivery *delivery, loop_fn *loaded);
bool suppression_is_clear(const struct delivery *delivery); /* False if memory cannot tell. */
void suppression_drop(struct delivery *delivery);           /* Takes over a suppressed one. */

/* Each appends the list's spelling: lower case, and the domain as A-labels. */
void suppression_spell_address(struct span address, struct buf *out);
void suppression_spell_domain(struct span domain, struct buf *out);
void suppression_note(const struct suppression *entry); /* This process is adding it. */

void suppression_start(const struct queue_context *queue);
void suppression_stop(void);

#endif
