/* server/queue/dispatch/outage.h - what is kept about a site that is down: why its last probe
 * failed, and which rows were deferred for that. While no mail is due, one of those rows serves as
 * the probe, at no cost to it. They all fall due as soon as a connection opens.
 *
 * A site is named by its limiter's key. All of this is in memory and bounded; a row that it forgets
 * waits for its own next attempt. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_OUTAGE_H
#define GODWIT_SERVER_QUEUE_DISPATCH_OUTAGE_H

#include "server/ipc/link.h"
#include "server/queue/mail/delivery.h"

/* For a delivery that is still being sent, whose failure to connect counts. */
void outage_note_failure(const struct delivery *delivery, const struct outcome *outcome);
void outage_probe_after(const char *site, int64_t wait_ms);
void outage_defer(const char *site, struct delivery *delivery); /* Takes it over. */
void outage_note_connection(const char *site);

#endif
