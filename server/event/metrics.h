/* server/event/metrics.h - what the queue process counts, and the method "metrics". */
#ifndef GODWIT_SERVER_EVENT_METRICS_H
#define GODWIT_SERVER_EVENT_METRICS_H

#include "server/event/event.h"
#include "server/event/exposition.h"

struct metrics {
    struct histogram commit, queue_to_delivery, attempt, retirement; /* In seconds. */
    int64_t pushed, pushes_failed, bounces, reuses;
};

extern struct metrics metrics;

void metrics_start(void);
void metrics_consume(const struct event *event);

#endif
