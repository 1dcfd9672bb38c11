#include "server/queue/events/history_plan.h"

#include <string.h>

#include "server/queue/client/records.h"
#include "server/queue/events/history.h"
#include "server/queue/events/history_index.h"

enum { SHARDS_AT_ONCE = 32, LATE_SECONDS_AT_ONCE = 1000 };

/* What has been read of one shelf of the index. */
struct timeline {
    struct history_plan *plan;
    uint32_t term;
    struct buf periods; /* Each a history_period, newest first. */
    int64_t read_to_ms; /* Nothing is known of older times. */
};

struct history_plan {
    struct store_client *reader;
    void (*resume)(void *arg, bool store_answered);
    void *arg;
    struct timeline absences[HISTORY_TERMS_LIMIT], late;
    size_t term_count;
};

struct history_plan *history_plan_new(struct store_client *reader,
                                      const struct history_terms *terms,
                                      void (*resume)(void *arg, bool store_answered), void *arg)
{
    struct history_plan *plan = xmalloc(sizeof *plan);
    struct timeline unread = { .plan = plan, .read_to_ms = INT64_MAX };
    *plan = (struct history_plan){
        .reader = reader, .resume = resume, .arg = arg, .late = unread, .term_count = terms->count
    };
    for (size_t i = 0; i < terms->count; i++) {
        plan->absences[i] = unread;
        plan->absences[i].term = terms->each[i];
    }
    return plan;
}

void history_plan_free(struct history_plan *plan)
{
    if (plan == NULL)
        return;
    for (size_t i = 0; i < plan->term_count; i++)
        buf_free(&plan->absences[i].periods);
    buf_free(&plan->late.periods);
    free(plan);
}

static void on_page(void *arg, enum store_result result, struct wire *records)
{
    struct timeline *timeline = arg;
    struct history_plan *plan = timeline->plan;
    int64_t oldest_ms = 0;
    for (struct store_record record; store_record_next(records, &record);) {
        oldest_ms = history_time_of(record.key);
        struct history_period second = { oldest_ms + SECOND_MS - 1, oldest_ms };
        if (timeline == &plan->late)
            wire_put_raw(&timeline->periods, &second, sizeof second);
        else
            history_shard_absences(record.value, timeline->term, &timeline->periods);
    }
    timeline->read_to_ms = result == STORE_MORE ? oldest_ms : 0;
    plan->resume(plan->arg, result != STORE_UNAVAILABLE);
}

/* Finds the first period that is not wholly after the time. If it knows of none, it gives one
 * that ends just before what it has read. False if it has begun to read. */
static bool look_up(struct timeline *timeline, int64_t time_ms, struct history_period *period)
{
    for (; buf_len(&timeline->periods) > 0; buf_consume(&timeline->periods, sizeof *period)) {
        memcpy(period, buf_peek(&timeline->periods).ptr, sizeof *period);
        if (period->oldest_ms <= time_ms)
            return true;
    }
    *period = (struct history_period){ timeline->read_to_ms - 1, 0 };
    if (time_ms >= timeline->read_to_ms)
        return true;
    bool late = timeline == &timeline->plan->late;
    struct shelf_name shard = history_shard_shelf(history_shard_of(timeline->term));
    char *key = history_key_before(time_ms);
    records_from(timeline->plan->reader, late ? HISTORY_LATE_SHELF : shard.text, key,
                 late ? LATE_SECONDS_AT_ONCE : SHARDS_AT_ONCE, REQUEST_TIMES_OUT | REQUEST_OPTIONAL,
                 on_page, timeline);
    free(key);
    return false;
}

bool history_plan_skip(struct history_plan *plan, int64_t *time_ms)
{
    for (size_t i = 0; i < plan->term_count;) {
        struct history_period absence, late;
        if (!look_up(&plan->absences[i++], *time_ms, &absence))
            return false;
        if (absence.newest_ms < *time_ms)
            continue;
        if (!look_up(&plan->late, *time_ms, &late))
            return false;
        if (late.newest_ms >= *time_ms)
            return true;
        *time_ms = greater(absence.oldest_ms - 1, late.newest_ms);
        i = 0;
    }
    return true;
}
