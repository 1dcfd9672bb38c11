/* server/queue/events/history.h - keeps recent events in the store, a second's worth in one
 * compressed record. Keys sort newest first, across nodes. admin/history_routes.c reads them,
 * and history_upkeep.h indexes and trims them.
 *
 * Events are stored no later than the next change to any row. So a crash can only lose the QUEUED
 * of a message whose rows are still claimed, and mail/lost_history.h makes that again. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_HISTORY_H
#define GODWIT_SERVER_QUEUE_EVENTS_HISTORY_H

#include <bson/bson.h>

#include "server/event/event.h"
#include "server/queue/client/context.h"
#include "storage/history_shelves.h"

#define HISTORY_END_MS INT64_C(9999999999999) /* Keys count back from this time. */
#define HISTORY_RECORD_MS SECOND_MS           /* How long a record takes events. */

void history_start(const struct queue_context *queue);
void history_stop(void);
void history_consume(const struct event *event);
void history_insert(const struct event *event, int64_t time_ms); /* Stores one of the past. */
void history_store(void);      /* Submits the events that are in memory. */
bool history_is_storing(void); /* A record is on its way. */
int64_t history_lost(void);    /* Records that the store did not take. */

/* When the record with that key was made. Its events are within HISTORY_RECORD_MS of that. */
int64_t history_time_of(const char *key);
/* Where to list from, for the records that were made by that time. The caller frees it. */
char *history_key_before(int64_t time_ms);
/* False if the record certainly has no event with that id. Cheap. */
bool history_may_have(struct span record, const char *id);
/* Appends its events, oldest first: BSON documents with `event`, `time` and the fields. */
void history_unpack(struct span record, struct buf *events);
bool history_next_event(struct span *events, struct span *document); /* Takes the first of those. */
int64_t history_bytes_of(struct span record); /* What it takes in the store. */
int64_t history_work_of(struct span record);  /* What reading its events costs, in bytes. */

/* The binary members of the history's documents. One that is absent is empty. */
void history_append_bytes(bson_t *document, const char *key, struct span bytes);
struct span history_bytes_at(struct span document, const char *key);

#endif
