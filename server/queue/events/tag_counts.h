/* server/queue/events/tag_counts.h - counts what becomes of the recipients of tagged mail. All
 * nodes add to one record for a tag and its owner, which lasts for 90 days after its last change.
 * Counts are stored within seconds, so a crash loses that much of them. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_TAG_COUNTS_H
#define GODWIT_SERVER_QUEUE_EVENTS_TAG_COUNTS_H

#include "server/event/event.h"
#include "server/queue/client/context.h"
#include "server/queue/tenant/registry.h"

/* A key is the tag, a tab, and the id of its tenant if it has one. A value is JSON. */
#define TAG_COUNTS_SHELF "tags"

void tag_counts_consume(const struct queue_context *context, const struct event *event);

/* Without a tenant, it is also how the keys of all the tag's owners begin. */
void tag_counts_key(struct span tag, const struct tenant *tenant, struct buf *key);
/* Adds a record's counts to those in the object. An empty value gives it every name. */
void tag_counts_sum(json_t *object, struct span value);

#endif
