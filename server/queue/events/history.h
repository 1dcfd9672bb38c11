/* server/queue/events/history.h - keeps recent events in the store, a second's worth in one
 * compressed record. Keys sort newest first, across nodes. admin/history_routes.c reads them. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_HISTORY_H
#define GODWIT_SERVER_QUEUE_EVENTS_HISTORY_H

#include "server/event/event.h"
#include "server/queue/client/context.h"

#define HISTORY_SHELF "history"

void history_start(const struct queue_context *queue);
void history_stop(void);
void history_consume(const struct event *event);
void history_store(void);      /* Submits the events that are in memory. */
bool history_is_storing(void); /* A record is on its way. */
int64_t history_lost(void);    /* Records that the store did not take. */

/* When the record with that key was made. Its events are up to a second older. */
int64_t history_time_of(const char *key);
/* False if the record certainly has no event with that id. Cheap. */
bool history_may_have(struct span record, const char *id);
/* Appends its events, oldest first: BSON documents with `event`, `time` and the fields. */
void history_unpack(struct span record, struct buf *events);

#endif
