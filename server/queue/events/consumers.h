/* server/queue/events/consumers.h - hands the queue process's events, and those told to it, to all
 * that want them. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_CONSUMERS_H
#define GODWIT_SERVER_QUEUE_EVENTS_CONSUMERS_H

#include "server/queue/client/context.h"

void consumers_start(const struct queue_context *queue);
void consumers_configure(void); /* After a reload. */
void consumers_flush(void); /* In a drain, when other work is done. Gives the store what is held. */
void consumers_stop(void);  /* After the loop has ended. */

bool consumers_want_details(void); /* Otherwise an event needs no more than its log line has. */

#endif
