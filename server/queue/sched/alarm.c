#include "server/queue/sched/alarm.h"

#include "base/alloc.h"

static bool is_sooner(const struct alarm *a, const struct alarm *b)
{
    return a->at_ms != b->at_ms ? a->at_ms < b->at_ms : a->order < b->order;
}

static void put(struct alarms *alarms, struct alarm *alarm, size_t place)
{
    alarms->heap[place] = alarm;
    alarm->place = place;
}

/* Puts the alarm where it belongs, starting from a place that is free. */
static void settle(struct alarms *alarms, struct alarm *alarm, size_t place)
{
    struct alarm **heap = alarms->heap;
    for (; place > 1 && is_sooner(alarm, heap[place / 2]); place /= 2)
        put(alarms, heap[place / 2], place);
    for (size_t child; (child = 2 * place) <= alarms->count; place = child) {
        child += child < alarms->count && is_sooner(heap[child + 1], heap[child]);
        if (!is_sooner(heap[child], alarm))
            break;
        put(alarms, heap[child], place);
    }
    put(alarms, alarm, place);
}

void alarm_set(struct alarms *alarms, struct alarm *alarm, int64_t at_ms)
{
    alarm_clear(alarms, alarm);
    if (++alarms->count >= alarms->capacity) {
        alarms->capacity = 2 * alarms->count;
        alarms->heap = xreallocarray(alarms->heap, alarms->capacity, sizeof(struct alarm *));
    }
    alarm->at_ms = at_ms;
    alarm->order = ++alarms->last_order;
    settle(alarms, alarm, alarms->count);
}

void alarm_clear(struct alarms *alarms, struct alarm *alarm)
{
    if (alarm->place == 0)
        return;
    struct alarm *last = alarms->heap[alarms->count--];
    if (last != alarm)
        settle(alarms, last, alarm->place);
    alarm->place = 0;
}

struct alarm *alarms_first(const struct alarms *alarms)
{
    return alarms->count > 0 ? alarms->heap[1] : NULL;
}

void alarms_free(struct alarms *alarms)
{
    free(alarms->heap);
    *alarms = (struct alarms){ 0 };
}
