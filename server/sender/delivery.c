#include "server/sender/delivery.h"

#include <string.h>

#include "base/clock.h"
#include "server/config/policy/mail_rules.h"
#include "server/config/relays.h"
#include "server/sender/attempt.h"

static bool read_envelope(struct sender_delivery *delivery, struct result *why)
{
    const char *recipient = delivery->job.recipient;
    if (!envelope_decode(delivery->job.envelope, &delivery->envelope))
        *why = result_local(FAILED_MESSAGE, "other", STATUS(4, 3, 0),
                            "Storage error: the message's envelope is missing or unreadable");
    else if (!path_is_safe(span_of(delivery->envelope.from)))
        *why = result_local(FAILED_MESSAGE, "sender", STATUS(5, 1, 7),
                            "The sender's address is malformed: %s", delivery->envelope.from);
    else if (recipient[0] == '\0' || !path_is_safe(span_of(recipient)))
        *why = result_local(FAILED_RECIPIENT, "recipient", STATUS(5, 1, 3),
                            "The recipient's address is malformed: %s", recipient);
    else
        return true;
    return false;
}

static void add_recipient(struct sender_delivery *delivery, struct job_recipient recipient)
{
    delivery->recipients = xreallocarray(delivery->recipients, delivery->recipient_count + 1,
                                         sizeof *delivery->recipients);
    delivery->recipients[delivery->recipient_count].job = recipient;
    delivery->recipients[delivery->recipient_count++].refused = false;
}

/* Those that cannot share this transaction go back, to be given out again. */
static void take_companions(struct sender_delivery *delivery, bool can_share)
{
    bool ascii = span_is_ascii(span_of(delivery->job.recipient));
    struct wire companions = { .rest = delivery->job.companions };
    for (struct job_recipient each; job_recipient_next(&companions, &each);) {
        struct span address = span_of(each.address);
        if (can_share && address.len > 0 && path_is_safe(address) &&
            span_is_ascii(address) == ascii)
            add_recipient(delivery, each);
        else
            delivery_return_companion(delivery, each.tag);
    }
    delivery->job.companions = SPAN("");
}

static void on_first_chunk_timeout(void *arg)
{
    delivery_end(arg, result_local(FAILED_MESSAGE, "other", STATUS(4, 3, 0),
                                   "Storage error: timed out reading the body"));
}

/* Intake has redirected all else. This is mail from before, or from another node, or for a URL. */
static bool obeys_redirect(const struct sender_delivery *delivery, struct result *why)
{
    const char *only = mail_redirect(delivery->sender->config);
    if (only == NULL ||
        (span_is(span_of(delivery->job.recipient), only) && delivery->route.kind != ROUTE_HTTP))
        return true;
    *why = result_local(FAILED_MESSAGE, "config", STATUS(4, 3, 2),
                        "rules.redirect is set, and this delivery would go elsewhere");
    return false;
}

static void set_out(struct sender_delivery *delivery)
{
    struct sender_process *sender = delivery->sender;
    struct result why;
    bool routed = route_read(&delivery->route, sender->config, sender->zone, delivery->relay,
                             &delivery->job, &delivery->envelope, &why) &&
                  obeys_redirect(delivery, &why);
    delivery->route.slot = delivery->slot;
    delivery->rerouted |= delivery->hooks != NULL && (delivery->route.kind == ROUTE_ROW ||
                                                      delivery->route.port != sender->zone->port);
    take_companions(delivery, routed && !delivery->route.lmtp &&
                                  delivery->route.kind != ROUTE_HTTP &&
                                  mail_redirect(sender->config) == NULL);
    if (!routed || !body_open(&delivery->body, sender->queue, &delivery->job, &why))
        delivery_end(delivery, why);
    else if (body_is_awaited(&delivery->body))
        timer_start(&delivery->first_chunk_timeout, sender->zone->data_block_timeout_ms);
    else
        delivery_sign_and_go(delivery);
}

static void on_fetched(void *arg, const struct result *objection)
{
    struct sender_delivery *delivery = arg;
    if (objection != NULL) {
        delivery_end(delivery, *objection);
        return;
    }
    const struct edited_job *edited = attempt_hooks_fetched(delivery->hooks);
    const char *domain = delivery->job.domain;
    delivery_take_edits(delivery, edited);
    delivery->rerouted = strcmp(domain, delivery->job.domain) != 0;
    set_out(delivery);
}

bool delivery_start(struct sender_process *sender, struct span job_frame)
{
    struct sender_delivery *delivery = xmalloc(sizeof *delivery + job_frame.len);
    *delivery = (struct sender_delivery){ .sender = sender, .began_ms = elapsed_ms() };
    memcpy(delivery->frame, job_frame.ptr, job_frame.len);
    timer_init(&delivery->first_chunk_timeout, on_first_chunk_timeout, delivery);
    LIST_INSERT_HEAD(&sender->deliveries, delivery, link);
    if (!link_read_job(&(struct wire){ .rest = { delivery->frame, job_frame.len } },
                       &delivery->job)) {
        delivery_discard(delivery);
        return false;
    }

    const struct job *job = &delivery->job;
    add_recipient(delivery,
                  (struct job_recipient){ job->tag, job->seq, job->recipient, job->row_fields });
    struct result why = { .verdict = VERDICT_RETURNED };
    if (!delivery_join_slot(delivery))
        why.cause = RETURN_SLOT_BUSY;
    if (why.cause == RETURN_SLOT_BUSY || sender->finishing || !read_envelope(delivery, &why)) {
        take_companions(delivery, false);
        delivery_end(delivery, why);
        return true;
    }
    delivery->relay = relays_choose(sender->zone, &delivery->envelope);
    delivery->hooks = attempt_hooks_new(sender, job, delivery->envelope.from);
    if (delivery->hooks == NULL) {
        set_out(delivery);
        return true;
    }
    take_companions(delivery, false);
    attempt_hooks_fetch(delivery->hooks, on_fetched, delivery);
    return true;
}

void delivery_add_chunk(struct sender_process *sender, const struct body_chunk *chunk)
{
    struct sender_delivery *delivery = LIST_FIRST(&sender->deliveries);
    while (delivery != NULL && delivery->job.tag != chunk->tag)
        delivery = LIST_NEXT(delivery, link);
    if (delivery == NULL || delivery->phase >= DELIVERY_PAUSING ||
        !body_is_awaited(&delivery->body))
        return;
    timer_stop(&delivery->first_chunk_timeout);
    struct result why;
    if (!body_accept(&delivery->body, chunk, &why))
        delivery_end(delivery, why);
    else if (delivery->http != NULL)
        http_delivery_add_chunk(delivery->http, chunk->data);
    else if (delivery->connection != NULL)
        transaction_add_chunk(&delivery->transaction, chunk->data);
    else
        delivery_sign_and_go(delivery);
}

static void for_each_delivery(struct sender_process *sender,
                              void (*act)(struct sender_delivery *delivery))
{
    for (struct sender_delivery *next = LIST_FIRST(&sender->deliveries), *last;
         (last = next) != NULL;) {
        next = LIST_NEXT(last, link);
        act(last);
    }
}

static void wind_down(struct sender_delivery *delivery)
{
    if (delivery->phase == DELIVERY_CONCLUDING || delivery->phase == DELIVERY_AHEAD)
        return;
    if (delivery->phase == DELIVERY_SENDING && delivery->connection != NULL)
        transaction_hurry(&delivery->transaction);
    else if (delivery->http == NULL || !http_delivery_is_under_way(delivery->http))
        delivery_give_back(delivery, RETURN_NO_CAUSE);
}

void deliveries_wind_down(struct sender_process *sender)
{
    for_each_delivery(sender, wind_down);
}

void deliveries_abandon(struct sender_process *sender)
{
    for_each_delivery(sender, delivery_discard);
}
