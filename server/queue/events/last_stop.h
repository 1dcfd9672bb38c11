/* server/queue/events/last_stop.h - how long this node's last drain took. Nobody can ask a process
 * that is stopping, so the time is kept in the store for the next one's metrics. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_LAST_STOP_H
#define GODWIT_SERVER_QUEUE_EVENTS_LAST_STOP_H

#include <stdint.h>

void last_stop_load(void);
int64_t last_stop_took_ms(void); /* -1 if it is not known. */

/* Each counts the first time only. */
void last_stop_begin(void);
void last_stop_end(void);

#endif
