/* server/queue/mail/orphan.h - ends the mail of tenants that have been deleted, when its turn
 * comes. It is bounced or dropped, as the deletion said, and never sent. Its events and notices
 * name no tenant, so a later one of the same name hears nothing of them. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_ORPHAN_H
#define GODWIT_SERVER_QUEUE_MAIL_ORPHAN_H

#include "server/queue/mail/delivery.h"

/* Each takes a loaded delivery. */
bool orphan_is_undecided(const struct delivery *delivery); /* The tenants are still being read. */
void orphan_disown(const struct delivery *delivery); /* Takes a deleted tenant's name off it. */
delivery_fn *orphan_ending(const struct delivery *delivery); /* What takes it over; or NULL. */

#endif
