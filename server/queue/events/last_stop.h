/* server/queue/events/last_stop.h - how long this node's last drain took. Nobody can ask a process
 * that is stopping, so the time is kept in the store for the next one's metrics. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_LAST_STOP_H
#define GODWIT_SERVER_QUEUE_EVENTS_LAST_STOP_H

#include "server/queue/client/context.h"

void last_stop_load(const struct queue_context *context);
int64_t last_stop_took_ms(void); /* -1 if it is not known. */

/* Only the first call of each of these counts. */
void last_stop_begin(void);
void last_stop_end(const struct queue_context *context);

#endif
