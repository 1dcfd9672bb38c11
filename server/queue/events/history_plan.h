/* server/queue/events/history_plan.h - tells one search which records it need not read. It reads
 * the index a page at a time, and only as far back as the search gets. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_HISTORY_PLAN_H
#define GODWIT_SERVER_QUEUE_EVENTS_HISTORY_PLAN_H

#include "server/queue/client/store_client.h"
#include "server/queue/events/history_terms.h"

struct history_plan;

/* `resume` runs after each read that history_plan_skip() began, and may free the plan. */
struct history_plan *history_plan_new(struct store_client *reader,
                                      const struct history_terms *terms,
                                      void (*resume)(void *arg, bool store_answered), void *arg);
void history_plan_free(struct history_plan *plan); /* Not while it is reading. May be NULL. */

/* Lowers *time_ms to the newest time whose records may have all the terms. False if it has to read
 * first: ask again when resumed. No call may give a later time than the one before left. */
bool history_plan_skip(struct history_plan *plan, int64_t *time_ms);

#endif
