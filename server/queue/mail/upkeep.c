#include "server/queue/mail/upkeep.h"

#include "server/event/event.h"
#include "server/queue/cluster/cluster.h"
#include "server/queue/mail/classify.h"
#include "server/queue/mail/compaction.h"
#include "server/queue/mail/outcome.h"
#include "server/queue/mail/pause.h"
#include "server/queue/mail/purge.h"
#include "server/queue/tenant/journal.h"

#define PERIOD_MS fault_interval(MINUTE_MS)

enum {
    CLAIMS_LISTED = 200000,
    EXPIRED_AT_ONCE = 100,
    SWEEP_SLICES = 20, /* In one period; the next goes on from there. */
};

static const struct queue_context *context;
static struct {
    delivery_fn *release;
    bool running;
    bool checking_claims, collecting;
    int sweep_slices_left;
    size_t expiring; /* Requests and deliveries under way. */
    bool more_expired;
    int64_t expired_before_ms; /* The due time that this period's expiry goes by. */
    struct timer period;
} upkeep;

static void submit(struct store_op op, request_done_fn *done)
{
    /* A chore that fails waits for the next period, and holds up no mail meanwhile. */
    store_client_submit(context->writer, &op, op.kind == STORE_LIST_CLAIMED ? 0 : REQUEST_OPTIONAL,
                        done, &upkeep);
}

static void on_claims_listed(void *arg, enum store_result result, struct wire *rows)
{
    size_t before = deliveries_in_memory();
    upkeep.checking_claims = false;
    deliveries_recover_lost(context, rows, upkeep.release);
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
    submit((struct store_op){ .kind = STORE_LIST_CLAIMED, .most_listed = CLAIMS_LISTED },
           on_claims_listed);
}

static void on_collected(void *arg, enum store_result result, struct wire *markers)
{
    for (struct store_marker marker; store_marker_next(markers, &marker);) {
        event_emit("COLLECTED", FIELD_TEXT("id", marker.id),
                   FIELD_TEXT("state", marker.was_writing ? "writing" : "deleting"),
                   FIELD_TEXT("removed", marker.named ? "marker" : "message"));
        if (!marker.named)
            purge_start(context->writer, marker.id, marker.file);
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
    const char *tenant = classify_tenant(row->flow);
    return cluster_zone_is_run(row->zone) || pause_find("zone", row->zone) != NULL ||
           (tenant != NULL && (!tenants_are_loaded() || pause_of_tenant(tenant) != NULL));
}

static void on_renewed(void *arg, enum store_result result, struct wire *reply)
{
    struct deliveries *renewed = arg;
    for (struct delivery *delivery; (delivery = deliveries_take_first(renewed)) != NULL;)
        delivery_free(delivery);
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
        struct delivery *delivery = delivery_new(context, &row);
        if (will_be_tried(&row)) {
            row.due_ms = context_now_ms(context);
            store_row_put(&moved, &row);
            TAILQ_INSERT_TAIL(&renewed, delivery, link);
        } else {
            delivery->recorded = on_expired_recorded;
            upkeep.expiring++;
            delivery_load(delivery, on_expired_loaded);
        }
    }
    struct store_op move = { .kind = STORE_MOVE, .row_list = buf_peek(&moved) };
    if (move.row_list.len > 0)
        store_client_submit(context->writer, &move, 0, on_renewed, &renewed);
    else
        expiry_step_over();
    buf_free(&moved);
}

static void claim_expired(void)
{
    upkeep.expiring++;
    submit((struct store_op){ .kind = STORE_CLAIM_EXPIRED,
                              .claim_expired = { upkeep.expired_before_ms, EXPIRED_AT_ONCE } },
           on_expired_claimed);
}

static void expire(void)
{
    int64_t longest = context->config->queue.max_queue_time_ms;
    if (longest == 0 || upkeep.expiring > 0 || cluster_expects_node_back())
        return;
    upkeep.expired_before_ms = context_now_ms(context) - longest;
    claim_expired();
}

void upkeep_run(void)
{
    if (!upkeep.running || !context->opened)
        return;
    timer_start(&upkeep.period, PERIOD_MS);
    if (!context->config->queue.disable_gc) {
        collect();
        expire();
    }
}

static void on_period(void *arg)
{
    upkeep_check_claims();
    upkeep_run();
    compaction_run(); /* A relay that is never quiet gives space back too. */
}

void upkeep_start(const struct queue_context *queue, delivery_fn *release)
{
    context = queue;
    upkeep.release = release;
    upkeep.running = true;
    timer_init(&upkeep.period, on_period, NULL);
    compaction_start(context->writer);
    upkeep_check_claims();
}

void upkeep_stop(void)
{
    upkeep.running = false;
    timer_stop(&upkeep.period);
    compaction_stop();
    store_client_cancel(context->writer, &upkeep);
}
