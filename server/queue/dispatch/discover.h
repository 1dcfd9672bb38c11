/* server/queue/dispatch/discover.h - asks the store once a second which flows have due rows:
 * retries, a backlog from before the start, and mail that other programs or nodes inserted. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_DISCOVER_H
#define GODWIT_SERVER_QUEUE_DISPATCH_DISCOVER_H

#include "server/queue/client/context.h"

void discover_start(const struct queue_context *queue);
void discover_now(void);
void discover_stop(void);

#endif
