/* server/queue/sched/alarm.h - things that are to happen at a time, in a heap. It reads no clock.
 * Alarms for the same time ring in the order in which they were set. */
#ifndef GODWIT_SERVER_QUEUE_SCHED_ALARM_H
#define GODWIT_SERVER_QUEUE_SCHED_ALARM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct sched;

/* Set `ring`, and zero the rest. */
struct alarm {
    void (*ring)(struct sched *sched, struct alarm *alarm);
    int64_t at_ms;
    uint64_t order;
    size_t place; /* In the heap, from 1; 0 while it is not set. */
};

/* Zeroed, it is empty. */
struct alarms {
    struct alarm **heap;
    size_t count, capacity;
    uint64_t last_order;
};

void alarm_set(struct alarms *alarms, struct alarm *alarm, int64_t at_ms); /* Replaces its time. */
void alarm_clear(struct alarms *alarms, struct alarm *alarm); /* Harmless if it is not set. */
struct alarm *alarms_first(const struct alarms *alarms);      /* Or NULL. */
void alarms_free(struct alarms *alarms);

#endif
