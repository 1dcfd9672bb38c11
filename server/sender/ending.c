/* server/sender/ending.c - reports how a delivery went, and frees it. */
#include "base/clock.h"
#include "base/log.h"
#include "server/sender/attempt.h"

/* The queue would hand a job that met a shortage straight back, so it is kept this long first. */
#define SHORTAGE_PAUSE_MS SECOND_MS

static const struct hop nowhere;

static void stop_sending(struct sender_delivery *delivery)
{
    timer_stop(&delivery->first_chunk_timeout);
    timer_stop(&delivery->pause);
    http_delivery_free(&delivery->http);
    timer_stop(&delivery->turn_timeout);
    task_cancel(&delivery->turn);
    signing_free(&delivery->signing);
    lookup_cancel(&delivery->mx_lookup);
    sts_cancel(&delivery->sts_waiter);
    reuse_clear(&delivery->reuse);
    dialer_free(&delivery->dialer);
    if (delivery->connection != NULL)
        pool_return(&delivery->connection,
                    delivery->phase == DELIVERY_SENDING ? CONNECTION_DROP : CONNECTION_REUSE);
}

void delivery_discard(struct sender_delivery *delivery)
{
    LIST_REMOVE(delivery, link);
    if (delivery->sender->finishing)
        task_schedule(&delivery->sender->stop_if_done);
    stop_sending(delivery);
    attempt_hooks_free(&delivery->hooks);
    delivery_leave_slot(delivery);
    free(delivery->recipients);
    route_free(&delivery->route);
    body_free(&delivery->body);
    buf_free(&delivery->header);
    trace_free(&delivery->trace);
    free(delivery);
}

static struct attempt_facts facts_of(const struct sender_delivery *delivery, const struct hop *hop)
{
    int64_t now = elapsed_ms();
    int64_t sending_since = delivery->sent_size > 0 ? delivery->sending_since_ms : now;
    return (struct attempt_facts){ .size = delivery->sent_size,
                                   .setup_ms = sending_since - delivery->began_ms,
                                   .transfer_ms = now - sending_since,
                                   .reused = delivery->reused,
                                   .tls_cipher = hop->tls_cipher,
                                   .tls_distrust = hop->tls_distrust,
                                   .by_http = delivery->route.kind == ROUTE_HTTP,
                                   .http_status = hop->http_status };
}

static bool slot_ends(const struct sender_delivery *delivery)
{
    const struct sender_slot *slot = delivery->slot;
    bool cut_off = delivery->connection != NULL && delivery->phase == DELIVERY_SENDING;
    return slot->connection == NULL || slot->closing || cut_off;
}

static void report_one(struct sender_delivery *delivery, int64_t tag, const struct result *result,
                       const struct hop *hop)
{
    /* A companion that is returned at the start says nothing of the slot. */
    bool ends_slot = tag == delivery->job.tag && slot_ends(delivery);
    /* A reply to the message does not say which of several recipients it means. */
    bool names_one = result->reply.scope == FAILED_RECIPIENT || delivery->recipient_count == 1;
    struct buf trace = { 0 };
    if (result->verdict == VERDICT_DEFERRED || result->verdict == VERDICT_REJECTED ||
        config_domain(delivery->sender->config, delivery->job.domain)->transcript)
        trace_encode(&delivery->trace, &trace);
    link_send_outcome(
        delivery->sender->queue,
        &(struct outcome){ .tag = tag,
                           .verdict = result->verdict,
                           .reply = result->reply,
                           .category = result->category,
                           .slow_down = result->slow_down,
                           .dead = result->dead && result->verdict == VERDICT_REJECTED && names_one,
                           .dsn_passed_on = result->dsn_passed_on,
                           .by_lmtp = delivery->route.lmtp,
                           .cause = result->cause,
                           .dial = delivery->rerouted ? DIAL_NO_FAILURE : result->dial,
                           .slot_ends = ends_slot,
                           .mx_name = hop->name,
                           .remote_address = hop->remote_address,
                           .local_name = hop->local_name,
                           .local_address = hop->local_address,
                           .tls_version = hop->tls_version,
                           .facts = facts_of(delivery, hop),
                           .trace = buf_peek(&trace) });
    buf_free(&trace);
}

static void report(struct sender_delivery *delivery, const struct result *result,
                   const struct hop *hop)
{
    for (size_t i = 1; i <= delivery->recipient_count; i++) {
        const struct transaction_recipient *each =
            &delivery->recipients[i % delivery->recipient_count];
        report_one(delivery, each->job.tag, each->refused ? &each->refusal : result, hop);
    }
}

/* Hooks see one recipient at a time. The queue learns that as it does a next hop's limit. */
void delivery_return_companion(struct sender_delivery *delivery, int64_t tag)
{
    struct result returned = { .verdict = VERDICT_RETURNED };
    if (delivery->hooks != NULL)
        returned.reply.status = STATUS(4, 5, 3);
    report_one(delivery, tag, &returned, &nowhere);
}

static void on_concluded(void *arg, const struct result *result)
{
    struct sender_delivery *delivery = arg;
    report_one(delivery, delivery->job.tag, result, &delivery->last_hop);
    delivery_discard(delivery);
}

/* Hooks see only the fields. A header that was never sent has no blank line. */
static void drop_blank_line(struct buf *header)
{
    size_t len = buf_len(header);
    if (len >= 4 && span_equal(span_skip(buf_peek(header), len - 4), SPAN("\r\n\r\n")))
        buf_truncate(header, len - 2);
}

static void on_pause_over(void *arg)
{
    /* The status tells the queue that this sender cannot send. */
    delivery_end(arg,
                 (struct result){ .verdict = VERDICT_RETURNED, .reply.status = STATUS(4, 3, 1) });
}

static void pause_for_shortage(struct sender_delivery *delivery, const char *cause)
{
    struct sender_process *sender = delivery->sender;
    if (elapsed_ms() >= sender->next_shortage_warning_ms) {
        sender->next_shortage_warning_ms = elapsed_ms() + MINUTE_MS;
        log_event(LEVEL_WARN, "SENDER_SHORTAGE", FIELD_TEXT("zone", sender->zone->name),
                  FIELD_TEXT("cause", cause));
    }
    stop_sending(delivery);
    delivery->phase = DELIVERY_PAUSING;
    timer_init(&delivery->pause, on_pause_over, delivery);
    timer_start(&delivery->pause, SHORTAGE_PAUSE_MS);
}

void delivery_end_at(void *arg, const struct result *result, const struct hop *hop)
{
    struct sender_delivery *delivery = arg;
    if (result->shortage && !delivery->sender->finishing) {
        pause_for_shortage(delivery, result->reply.cause);
        return;
    }
    if (delivery->hooks == NULL) {
        report(delivery, result, hop);
        delivery_discard(delivery);
        return;
    }
    const struct transaction_recipient *only = delivery->recipients;
    struct result own = only->refused ? only->refusal : *result;
    delivery->last_hop = *hop;
    stop_sending(delivery);
    drop_blank_line(&delivery->header);
    delivery->phase = DELIVERY_CONCLUDING;
    attempt_hooks_conclude(delivery->hooks, &own, &delivery->last_hop, on_concluded, delivery);
}

void delivery_end(struct sender_delivery *delivery, struct result result)
{
    delivery_end_at(delivery, &result,
                    delivery->connection != NULL ? &delivery->connection->hop : &nowhere);
}

void delivery_give_back(struct sender_delivery *delivery, enum return_cause cause)
{
    delivery_end(delivery, (struct result){ .verdict = VERDICT_RETURNED, .cause = cause });
}
