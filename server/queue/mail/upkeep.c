#include "server/queue/mail/upkeep.h"

#include "server/event/event.h"
#include "server/queue/cluster/cluster.h"
#include "server/queue/dispatch/schedule.h"
#include "server/queue/mail/outcome.h"
#include "server/queue/mail/pause.h"
#include "server/queue/mail/purge.h"
#include "server/queue/queue.h"

#define PERIOD_MS fault_interval(MINUTE_MS)

enum {
    CLAIMS_LISTED = 200000,
    EXPIRED_AT_ONCE = 100,
    SWEEP_SLICES = 20, /* In one period; the next goes on from there. */
    QUIET_MS = 2000,   /* Memory and the store are compacted this long after the last removal. */
    REST_FACTOR = 9,   /* While mail leaves, compacting rests this many times as long as it runs. */
};

static struct {
    bool running;
    bool checking_claims, collecting, compacting;
    int sweep_slices_left;
    size_t expiring; /* Requests and deliveries under way. */
    bool more_expired;
    int64_t expired_before_ms; /* The due time that this period's expiry goes by. */
    struct timer period, quiet, rest;
} upkeep;

static void submit(struct store_op op, request_done_fn *done)
{
    /* A chore that fails waits for the next period, and holds up no mail meanwhile. */
    store_client_submit(queue.writer, &op, op.kind == STORE_LIST_CLAIMED ? 0 : REQUEST_OPTIONAL,
                        done, &upkeep);
}

static void on_claims_listed(void *arg, enum store_result result, struct wire *rows)
{
    size_t before = deliveries_in_memory();
    upkeep.checking_claims = false;
    deliveries_recover_lost(rows, schedule_release);
    if (deliveries_in_memory() == before)
        return;
    log_info("released %zu deliveries whose claim had no owner", deliveries_in_memory() - before);
    if (result == STORE_MORE)
        upkeep_check_claims();
}

void upkeep_check_claims(void)
{
    if (!upkeep.running || upkeep.checking_claims)
        return;
    upkeep.checking_claims = true;
    submit((struct store_op){ .kind = STORE_LIST_CLAIMED, .limit = CLAIMS_LISTED },
           on_claims_listed);
}

static void on_collected(void *arg, enum store_result result, struct wire *markers)
{
    for (struct store_marker marker; store_marker_next(markers, &marker);) {
        event_emit("COLLECTED", FIELD_TEXT("id", marker.id),
                   FIELD_TEXT("state", marker.was_writing ? "writing" : "deleting"),
                   FIELD_TEXT("removed", marker.named ? "marker" : "message"));
        if (!marker.named)
            purge_start(marker.id, marker.file);
    }
    upkeep.collecting = result == STORE_MORE;
    if (upkeep.collecting)
        submit((struct store_op){ .kind = STORE_COLLECT }, on_collected);
}

/* The sweep only plants expired markers, so the collector follows it. */
static void on_swept(void *arg, enum store_result result, struct wire *reply)
{
    if (result == STORE_MORE && --upkeep.sweep_slices_left > 0)
        submit((struct store_op){ .kind = STORE_SWEEP }, on_swept);
    else
        submit((struct store_op){ .kind = STORE_COLLECT }, on_collected);
}

static void collect(void)
{
    if (upkeep.collecting)
        return;
    upkeep.collecting = true;
    upkeep.sweep_slices_left = SWEEP_SLICES;
    submit((struct store_op){ .kind = STORE_SWEEP }, on_swept);
}

static void claim_expired(void);

static void expiry_step_over(void)
{
    if (--upkeep.expiring == 0 && upkeep.more_expired && upkeep.running)
        claim_expired();
}

static void on_expired_loaded(void *delivery)
{
    outcome_expired(delivery);
}

/* If a bounce could not be stored, the rest wait for the next period. */
static void on_expired_recorded(struct delivery *delivery)
{
    upkeep.more_expired &= delivery->end == STORE_REMOVE;
    expiry_step_over();
}

static bool will_be_tried(const struct store_row *row)
{
    return config_zone(queue.config, row->zone) != NULL || cluster_zone_is_run(row->zone) ||
           pause_find("zone", row->zone) != NULL;
}

static void on_renewed(void *arg, enum store_result result, struct wire *reply)
{
    struct deliveries *renewed = arg;
    for (struct delivery *delivery; (delivery = TAILQ_FIRST(renewed)) != NULL;) {
        TAILQ_REMOVE(renewed, delivery, link);
        delivery_free(delivery);
    }
    expiry_step_over();
}

/* Long overdue mail bounces only if nobody is ever going to try it. The rest waits behind a pause,
 * a limit or an instance that is gone. It becomes anybody's, and due now, so it is not read again.
 */
static void on_expired_claimed(void *arg, enum store_result result, struct wire *rows)
{
    static struct deliveries renewed = TAILQ_HEAD_INITIALIZER(renewed);
    struct buf moved = { 0 };
    upkeep.more_expired = result == STORE_MORE;
    for (struct store_row row; store_row_next(rows, &row);) {
        struct delivery *delivery = delivery_new(&row);
        if (will_be_tried(&row)) {
            row.due_ms = queue_now_ms();
            store_row_put(&moved, &row);
            TAILQ_INSERT_TAIL(&renewed, delivery, link);
        } else {
            delivery->recorded = on_expired_recorded;
            upkeep.expiring++;
            delivery_load(delivery, on_expired_loaded);
        }
    }
    struct store_op move = { .kind = STORE_MOVE, .rows = buf_peek(&moved) };
    if (move.rows.len > 0)
        store_client_submit(queue.writer, &move, 0, on_renewed, &renewed);
    else
        expiry_step_over();
    buf_free(&moved);
}

static void claim_expired(void)
{
    upkeep.expiring++;
    submit((struct store_op){ .kind = STORE_CLAIM_EXPIRED,
                              .time_ms = upkeep.expired_before_ms,
                              .limit = EXPIRED_AT_ONCE },
           on_expired_claimed);
}

static void expire(void)
{
    int64_t longest = queue.config->queue.max_queue_time_ms;
    if (longest == 0 || upkeep.expiring > 0)
        return;
    upkeep.expired_before_ms = queue_now_ms() - longest;
    claim_expired();
}

/* A draining backlog frees pages all the time, so a slice would otherwise join its every batch. */
static void on_compacted(void *arg, enum store_result result, struct wire *reply)
{
    upkeep.compacting = false;
    if (result != STORE_MORE)
        return;
    int64_t took_ms = wire_more(reply) ? wire_int(reply) : 0;
    timer_start(&upkeep.rest, timer_running(&upkeep.quiet) ? REST_FACTOR * took_ms : 0);
}

static void compact_slice(void *arg)
{
    if (upkeep.compacting)
        return;
    timer_stop(&upkeep.rest);
    upkeep.compacting = true;
    submit((struct store_op){ .kind = STORE_COMPACT }, on_compacted);
}

static void compact(void *arg)
{
    alloc_give_back();
    compact_slice(NULL);
}

void upkeep_note_removal(void)
{
    if (upkeep.running)
        timer_start(&upkeep.quiet, QUIET_MS);
}

void upkeep_run(void)
{
    if (!upkeep.running || !queue.opened)
        return;
    timer_start(&upkeep.period, PERIOD_MS);
    if (!queue.config->queue.disable_gc) {
        collect();
        expire();
    }
}

static void on_period(void *arg)
{
    upkeep_check_claims();
    upkeep_run();
    compact(NULL); /* A relay that is never quiet gives space back too. */
}

void upkeep_start(void)
{
    upkeep.running = true;
    timer_init(&upkeep.period, on_period, NULL);
    timer_init(&upkeep.quiet, compact, NULL);
    timer_init(&upkeep.rest, compact_slice, NULL);
    upkeep_check_claims();
}

void upkeep_stop(void)
{
    upkeep.running = false;
    timer_stop(&upkeep.period);
    timer_stop(&upkeep.quiet);
    timer_stop(&upkeep.rest);
    store_client_cancel(queue.writer, &upkeep);
}
