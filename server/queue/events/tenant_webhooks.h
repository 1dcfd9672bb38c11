/* server/queue/events/tenant_webhooks.h - tenants' own webhooks, which their documents list as
 *     "webhooks": {NAME: {"id", "url", "secret", "events", "allowPrivate"}}.
 * One gets an outbox only when it has something to post. Their records share a shelf, and one
 * search of that finds what earlier runs and dead nodes left, so an idle webhook costs nothing. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_TENANT_WEBHOOKS_H
#define GODWIT_SERVER_QUEUE_EVENTS_TENANT_WEBHOOKS_H

#include "base/json.h"
#include "server/queue/events/outbox.h"

enum { TENANT_WEBHOOKS_LIMIT = 5 };

void tenant_webhooks_start(const struct queue_context *queue);
void tenant_webhooks_stop(void); /* After outboxes_stop(). */

/* Lists the outboxes of that tenant's webhooks that want the event, and returns their number. The
 * name may be empty. */
size_t tenant_webhooks_for(struct span tenant_name, const char *event_name,
                           struct outbox *outboxes[TENANT_WEBHOOKS_LIMIT]);
const struct outbox *tenant_webhook_outbox(const json_t *webhook); /* NULL if it has none yet. */

/* Why a tenant's webhook may not use the address, or NULL. Ends "an address that ...". */
const char *tenant_webhook_objection(void *ignored, const struct endpoint *address);

#endif
