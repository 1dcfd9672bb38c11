/* server/queue/mail/upkeep.h - the chores that run at start and every minute: releasing claims that
 * nobody holds, collecting what dead uploads and deletes left, expiring old mail, and giving disk
 * space back. Each goes in small batches, between those that carry mail. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_UPKEEP_H
#define GODWIT_SERVER_QUEUE_MAIL_UPKEEP_H

#include "server/queue/mail/delivery.h"

/* `release` takes over each delivery whose claim had no owner. */
void upkeep_start(const struct queue_context *queue, delivery_fn *release);
void upkeep_run(void);          /* Does nothing until the store has answered. */
void upkeep_check_claims(void); /* After a batch with an unknown result, which may have claimed. */
void upkeep_stop(void);

#endif
