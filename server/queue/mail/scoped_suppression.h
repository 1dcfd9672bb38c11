/* server/queue/mail/scoped_suppression.h - keeps an owner's mail from the addresses that are dead,
 * have complained, or have left its list, and learns of those. Notices are never stopped by it. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_SCOPED_SUPPRESSION_H
#define GODWIT_SERVER_QUEUE_MAIL_SCOPED_SUPPRESSION_H

#include "server/queue/mail/sent_mail.h"
#include "server/queue/suppress/scoped.h"

void scoped_suppression_start(const struct queue_context *queue);

/* For what a reply or a report says about a delivery. It adds an entry, unless the settings say not
 * to, and emits SUPPRESSED. Copies `mail`. `done` may be NULL, and may run at once. It gets false
 * only if the report should be offered again. */
void suppress_because(const struct sent_mail *mail, enum suppression_reason reason,
                      suppressed_fn *done, void *arg);

/* The rest take a loaded delivery. */
void suppress_dead_recipient(const struct delivery *delivery);
/* True for the mail of tenants, and for all mail once there is a return domain. */
bool suppression_is_usual_for(const char *tenant);
/* Sets entry->list from the envelope's `list`, or else the List-Id field. */
void delivery_list(const struct delivery *delivery, struct suppression_entry *entry);
bool scoped_suppression_is_clear(const struct delivery *delivery); /* As far as memory can tell. */
/* Sets delivery->suppressed, and calls delivery->screened, at once if it can. */
void scoped_suppression_screen(struct delivery *delivery);
void scoped_suppression_refuse(
    struct delivery *delivery); /* Takes it over, and tells its sender. */

#endif
