/* server/queue/events/webhooks.h - what goes into outboxes: events for each endpoint under
 * `webhooks`, and bounces for core/http-bounce. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_WEBHOOKS_H
#define GODWIT_SERVER_QUEUE_EVENTS_WEBHOOKS_H

#include "server/config/config.h"
#include "server/event/event.h"

void webhooks_configure(const struct config *config); /* Borrows it until the next call. */

bool webhooks_exist(void);
bool webhooks_want(const char *event_name);
void webhooks_consume(const struct event *event);

bool webhooks_want_bounces(void);
void webhooks_add_bounce(const json_t *bounce); /* As the queue:bounce hook gets it. */

#endif
