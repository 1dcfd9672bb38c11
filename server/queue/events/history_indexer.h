/* server/queue/events/history_indexer.h - makes one segment of the history's index at a time, in
 * short slices. A claim in the store keeps other nodes from making the same one. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_HISTORY_INDEXER_H
#define GODWIT_SERVER_QUEUE_EVENTS_HISTORY_INDEXER_H

#include "server/queue/client/context.h"
#include "server/queue/events/history_index.h"

/* Indexes the newest records of the period, as many as a segment holds. `done` runs later, with
 * NULL if nothing was stored. */
void history_indexer_run(const struct queue_context *queue, struct history_period period,
                         void (*done)(const struct history_segment *segment));
void history_indexer_stop(void); /* `done` does not run. */

#endif
