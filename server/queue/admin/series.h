/* server/queue/admin/series.h - each zone's throughput and backlog over the last hour and the last
 * day, in memory, for charts. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_SERIES_H
#define GODWIT_SERVER_QUEUE_ADMIN_SERIES_H

#include "server/queue/client/context.h"

void series_start(const struct queue_context *given);
void series_stop(void);

#endif
