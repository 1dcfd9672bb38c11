/* server/queue/events/metrics.h - what the queue process counts as things happen. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_METRICS_H
#define GODWIT_SERVER_QUEUE_EVENTS_METRICS_H

#include "server/event/failed_login.h"
#include "server/ipc/link.h"
#include "server/queue/client/context.h"
#include "server/queue/events/exposition.h"

enum { LABEL_VALUES = 200 }; /* The most values that one label is shown with. */

struct metrics {
    struct histogram commit, queue_to_delivery, attempt, retirement; /* In seconds. */
    struct pushes {
        int64_t stored, failed;
    } pushes, smtp_pushes;
    int64_t started_ms, bounces, reuses, idle_connections;
    int64_t failed_logins[LOGIN_KINDS];
};

struct metrics *metrics_start(void); /* The result is handed on in the queue_context. */
void metrics_consume(const struct event *event);
/* One that was delivered, deferred or rejected. */
void metrics_count_outcome(const char *zone, enum verdict verdict, const struct outcome *outcome,
                           int64_t age_ms);
void metrics_expose(struct exposition *out);

/* A child that a reload replaced has ended, took_ms after it was told to. */
void metrics_note_retirement(int64_t took_ms);
void metrics_load_last_stop(const struct queue_context *context); /* Once the store has answered. */
/* These time a drain. Only the first call of each counts. */
void metrics_begin_stop(void);
void metrics_end_stop(const struct queue_context *context);

#endif
