/* server/queue/events/history_upkeep.h - keeps the history indexed, and within its size and age.
 * A pass adds up all nodes' segments, and the records that no segment covers, from the newest on.
 * So no count has to survive a restart, and a pass can be cut short at any point. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_HISTORY_UPKEEP_H
#define GODWIT_SERVER_QUEUE_EVENTS_HISTORY_UPKEEP_H

#include "server/queue/client/context.h"

void history_upkeep_start(const struct queue_context *queue);
void history_upkeep_stop(void);
void history_upkeep_soon(void); /* The settings may have changed. */
/* This node has stored so much more, by history_bytes_of() and history_work_of(). */
void history_upkeep_note(int64_t bytes, int64_t work);
/* The time by which the index may have been made. After the clock is set back, this runs on as
 * before until a pass has dropped the segments that lie in the future. */
int64_t history_upkeep_clock_ms(void);

#endif
