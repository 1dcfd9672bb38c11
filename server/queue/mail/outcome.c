#include "server/queue/mail/outcome.h"

#include "server/queue/mail/notice.h"
#include "server/queue/mail/orphan.h"
#include "server/queue/mail/outcome_report.h"
#include "server/queue/mail/scoped_suppression.h"
#include "storage/envelope.h"

#define NOTICE_RETRY_MS MINUTE_MS
#define MISSING_RETRY_MS MINUTE_MS
/* A row's due time is chosen a moment before its deferral is dated, so less is not early. */
#define EARLY_BY_MS SECOND_MS

/* What is to be recorded once a notice is stored. */
struct pending {
    struct delivery *delivery;
    int64_t due_ms; /* 0 to remove the row. */
    struct failure reply;
    struct buf trace;
};

/* The wait after that many earlier deferrals, or -1 if the schedule is used up. */
static int64_t listed_wait(const struct delivery *delivery, int64_t deferrals)
{
    bson_iter_t own, each;
    if (delivery_field(delivery, "deferTimes", &own) && BSON_ITER_HOLDS_ARRAY(&own) &&
        bson_iter_recurse(&own, &each)) {
        for (int64_t i = 0; bson_iter_next(&each); i++) {
            double wait = bson_iter_as_double(&each);
            if (i == deferrals)
                return wait > 0 && wait < 366 * (double)DAY_MS ? (int64_t)wait : MINUTE_MS;
        }
        return -1;
    }
    const struct int_list *times = &delivery->context->config->queue.defer_times_ms;
    return (size_t)deferrals < times->count ? times->items[deferrals] : -1;
}

/* How much of queue.maxQueueTime is left. Only the waits between attempts use it up, so holds,
 * pauses, scheduled times and changes of the clock cost a delivery none of its retries. */
static int64_t time_left_ms(const struct delivery *delivery)
{
    int64_t longest = delivery->context->config->queue.max_queue_time_ms;
    int64_t left = longest > 0 ? longest : INT64_MAX, wait;
    int64_t used = delivery_retries_used(delivery);
    for (int64_t i = 0; i < used && (wait = listed_wait(delivery, i)) >= 0; i++)
        left -= wait;
    return left;
}

static int64_t last_retry_ms(const struct delivery *delivery)
{
    int64_t listed = 0, wait;
    for (int64_t i = delivery_retries_used(delivery); (wait = listed_wait(delivery, i)) >= 0; i++)
        listed += wait;
    return context_now_ms(delivery->context) + lesser(listed, time_left_ms(delivery));
}

/* A bounce that could not be stored keeps its row, so that a later attempt makes it again. */
static void on_notice_done(void *arg, bool worth_retrying)
{
    struct pending *pending = arg;
    if (pending->due_ms == 0 && worth_retrying)
        pending->due_ms = context_now_ms(pending->delivery->context) + NOTICE_RETRY_MS;
    if (pending->due_ms == 0)
        delivery_remove(pending->delivery);
    else
        delivery_defer(pending->delivery, pending->due_ms, pending->reply.cause,
                       buf_peek(&pending->trace));
    buf_free(&pending->trace);
    free(pending);
}

static void record_after_notice(struct delivery *delivery, const struct outcome *outcome,
                                int64_t due_ms)
{
    struct pending *pending = xmalloc(sizeof *pending);
    *pending = (struct pending){ .delivery = delivery, .due_ms = due_ms, .reply = outcome->reply };
    buf_append(&pending->trace, outcome->trace);
    notice_send(delivery, outcome, due_ms != 0 ? last_retry_ms(delivery) : 0, on_notice_done,
                pending);
}

static void reject(struct delivery *delivery, const struct outcome *outcome)
{
    report_final(VERDICT_REJECTED, delivery, outcome);
    record_after_notice(delivery, outcome, 0);
}

/* A scheduled row counts as deferred from its birth, but is not late before its time. */
static int64_t delayed_since_ms(const struct delivery *delivery)
{
    return greater(delivery->row.first_deferred_ms, delivery_chosen_ms(delivery));
}

/* A delay warning is due at one deferral only: the first after the threshold has passed. */
static bool delay_is_news(const struct delivery *delivery, int64_t now)
{
    const struct bounce_config *bounce = &delivery->context->config->bounce;
    const struct store_row *row = &delivery->row;
    int64_t threshold = delayed_since_ms(delivery) + bounce->delay_after_ms;
    return bounce->delay_enabled && row->first_deferred_ms != 0 &&
           row->last_deferred_ms <= threshold && threshold < now;
}

static void defer(struct delivery *delivery, const struct outcome *outcome, int64_t wait_ms)
{
    int64_t now = context_now_ms(delivery->context);
    report_deferred(delivery, outcome, wait_ms);
    if (delay_is_news(delivery, now))
        record_after_notice(delivery, outcome, now + wait_ms);
    else
        delivery_defer(delivery, now + wait_ms, outcome->reply.cause, outcome->trace);
}

/* When the schedule has the next attempt, if that is yet to come; otherwise 0. The row is then
 * being tried early, as after an operator's `retry`. */
static int64_t retry_still_ahead_ms(const struct delivery *delivery)
{
    const struct store_row *row = &delivery->row;
    int64_t now = context_now_ms(delivery->context), left_ms = time_left_ms(delivery);
    if (delivery_retries_used(delivery) == 0 || row->last_deferred_ms > now)
        return 0;
    struct early_attempts early = row_fields_early(row->fields);
    int64_t wait_ms = listed_wait(delivery, delivery_retries_used(delivery) - 1);
    int64_t planned_ms = early.latest == row->defer_count
                             ? early.due_ms
                             : row->last_deferred_ms + wait_ms + (left_ms < 0 ? left_ms : 0);
    return planned_ms > now + EARLY_BY_MS ? planned_ms : 0;
}

static void retry_or_give_up(struct delivery *delivery, const struct outcome *outcome)
{
    int64_t planned_ms = retry_still_ahead_ms(delivery);
    if (planned_ms != 0) {
        delivery->was_early = true;
        defer(delivery, outcome, planned_ms - context_now_ms(delivery->context));
        return;
    }
    int64_t wait_ms = listed_wait(delivery, delivery_retries_used(delivery));
    int64_t left_ms = time_left_ms(delivery);
    if (wait_ms < 0) {
        reject(delivery, outcome);
    } else if (left_ms > 0) {
        defer(delivery, outcome, wait_ms < left_ms ? wait_ms : left_ms);
    } else {
        struct outcome expired = *outcome;
        expired.reply = failure_local(FAILED_MESSAGE, 554, STATUS(5, 4, 7),
                                      "The message expired in the queue. The last attempt got: %s",
                                      outcome->reply.cause);
        reject(delivery, &expired);
    }
}

/* The row goes even if the notice could not be stored, as keeping it would deliver it again. */
static void on_success_told(void *delivery, bool worth_retrying)
{
    delivery_remove(delivery);
}

void outcome_apply(struct delivery *delivery, const struct outcome *outcome)
{
    orphan_disown(delivery);
    if (outcome->verdict == VERDICT_DROPPED) {
        outcome_dropped(delivery, "DROP", outcome->reply.cause, NULL);
    } else if (outcome->verdict == VERDICT_DELIVERED) {
        report_final(VERDICT_DELIVERED, delivery, outcome);
        if (notice_is_owed(delivery, outcome))
            notice_send(delivery, outcome, 0, on_success_told, delivery);
        else
            delivery_remove(delivery);
    } else if (outcome->verdict == VERDICT_DEFERRED) {
        retry_or_give_up(delivery, outcome);
    } else {
        if (outcome->dead)
            suppress_dead_recipient(delivery);
        reject(delivery, outcome);
    }
}

void outcome_dropped(struct delivery *delivery, const char *event, const char *reason,
                     const struct log_field *more)
{
    orphan_disown(delivery);
    report_dropped(delivery, LEVEL_INFO, event, FIELD_TEXT("reason", reason), more);
    delivery_remove(delivery);
}

static void drop_without_message(struct delivery *delivery)
{
    report_dropped(delivery, LEVEL_ERROR, "DELETED",
                   FIELD_TEXT("cause", "the store has no message for it, and so no sender to tell"),
                   NULL);
    delivery_remove(delivery);
}

void outcome_expired(struct delivery *delivery)
{
    if (delivery->message->stored.envelope.len == 0) {
        drop_without_message(delivery);
        return;
    }
    reject(delivery,
           &(struct outcome){
               .verdict = VERDICT_REJECTED,
               .reply = failure_local(FAILED_MESSAGE, 554, STATUS(5, 4, 7),
                                      "The message expired in the queue: no relay runs its zone"),
               .category = "other" });
}

void outcome_damaged(struct delivery *delivery)
{
    reject(delivery, &(struct outcome){ .verdict = VERDICT_REJECTED,
                                        .reply = failure_local(
                                            FAILED_MESSAGE, 554, STATUS(5, 3, 0),
                                            "The message was damaged in the queue: %s",
                                            envelope_damage(delivery->message->envelope.extras)),
                                        .category = "other" });
}

/* The row is deferred once, as another program may have inserted it before its message. */
void outcome_without_message(struct delivery *delivery)
{
    /* Nobody can be told, so it waits as long as it may for the store to be recovered. */
    if (delivery->message->unreadable) {
        outcome_apply(delivery, &(struct outcome){
                                    .verdict = VERDICT_DEFERRED,
                                    .reply = failure_local(FAILED_MESSAGE, 451, STATUS(4, 3, 0),
                                                           "The message was damaged in the queue"),
                                    .category = "other" });
        return;
    }
    if (delivery->row.defer_count > 0) {
        drop_without_message(delivery);
        return;
    }
    int64_t wait_ms = listed_wait(delivery, 0);
    defer(delivery,
          &(struct outcome){ .verdict = VERDICT_DEFERRED,
                             .reply = failure_local(FAILED_MESSAGE, 451, STATUS(4, 3, 0),
                                                    "The message is missing from the store"),
                             .category = "other" },
          wait_ms >= 0 && wait_ms < MISSING_RETRY_MS ? wait_ms : MISSING_RETRY_MS);
}
