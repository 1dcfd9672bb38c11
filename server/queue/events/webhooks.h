/* server/queue/events/webhooks.h - what goes into outboxes: events for each endpoint under
 * `webhooks` and for their tenant's own, and bounces for core/http-bounce. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_WEBHOOKS_H
#define GODWIT_SERVER_QUEUE_EVENTS_WEBHOOKS_H

#include "server/event/event.h"
#include "server/queue/client/context.h"

void webhooks_configure(const struct queue_context *queue); /* At start, and after a reload. */

bool webhooks_exist(void);
bool webhooks_want(const char *event_name, struct span tenant); /* tenant may be empty. */
void webhooks_consume(const struct event *event);

/* A message's QUEUED entry is made before its commit, so that it can be posted after a crash with
 * the same eventId. Until it is forgotten, it stands in for that message's event. */
void webhooks_prepare(const struct event *queued);
json_t *webhooks_prepared(const char *id); /* Borrowed; or NULL. */
void webhooks_forget(const char *id);
void webhooks_post_prepared(const json_t *entry); /* One that an earlier run made; or NULL. */

bool webhooks_want_bounces(void);
void webhooks_add_bounce(const json_t *bounce); /* As the queue:bounce hook gets it. */

#endif
