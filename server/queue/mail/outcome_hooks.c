#include "server/queue/mail/outcome_hooks.h"

#include "proto/address.h"
#include "proto/header.h"
#include "server/hook/delivery_view.h"
#include "server/hook/hook.h"
#include "server/queue/events/webhooks.h"

static void set_if_any(json_t *object, const char *key, const char *text)
{
    json_set_text(object, key, null_if_empty(text));
}

static json_t *row_to_json(const struct store_row *row)
{
    json_t *object = json_object();
    json_set_text(object, "id", row->id);
    json_set_text(object, "seq", row->seq);
    json_set_text(object, "domain", row->domain);
    json_set_text(object, "to", row->recipient);
    return object;
}

/* Runs the hook without waiting for it, and takes over both of its arguments. */
static void announce(enum hook hook, json_t *first, json_t *second, struct buf *header)
{
    if (hook_wanted(hook))
        hook_announce(hook,
                      &(struct hook_arguments){ .values = { first, second }, .header = header });
    json_decref(first);
    json_decref(second);
}

void announce_release(const struct delivery *delivery, const struct outcome *outcome)
{
    if (!hook_wanted(HOOK_QUEUE_RELEASE))
        return;
    json_t *data = row_to_json(&delivery->row);
    if (outcome != NULL) {
        json_t *status = json_pack("{sb}", "delivered", outcome->verdict == VERDICT_DELIVERED);
        set_if_any(status, "mx", outcome->mx_name);
        set_if_any(status, "ip", outcome->local_address);
        json_set_text(status, "response", outcome->reply.cause);
        json_object_set_new(data, "status", status);
        set_if_any(data, "address", outcome->local_address);
    }
    announce(HOOK_QUEUE_RELEASE, json_of_text(delivery->row.zone), data, NULL);
}

void announce_delay(const struct delivery *delivery, const struct outcome *outcome)
{
    if (!hook_wanted(HOOK_QUEUE_DELAYED))
        return;
    const struct store_row *row = &delivery->row;
    struct span document = delivery->message->stored.envelope;
    json_t *view = view_of_delivery(
        document, row->fields,
        (struct delivery_names){ row->id, row->seq, row->recipient, row->domain, row->zone });
    json_set_text(view, "response", outcome->reply.cause);
    set_if_any(view, "category", outcome->category);

    int64_t now = context_now_ms(delivery->context);
    json_t *times = json_object();
    json_set_int(times, "first", row->first_deferred_ms != 0 ? row->first_deferred_ms : now);
    json_set_int(times, "prev", row->last_deferred_ms != 0 ? row->last_deferred_ms : now);
    json_set_int(times, "last", now);
    struct buf header = { 0 };
    envelope_header(document, &header);
    announce(HOOK_QUEUE_DELAYED, view, times, &header);
    buf_free(&header);
}

static json_t *bounce_to_json(const struct delivery *delivery, const struct outcome *outcome,
                              const struct envelope *envelope, struct span header)
{
    const struct store_row *row = &delivery->row;
    json_t *bounce = row_to_json(row);
    set_if_any(bounce, "sessionId", row->session_id);
    json_set_text(bounce, "zone", row->zone);
    json_set_text(bounce, "interface", envelope->interface);
    json_set_text(bounce, "from", envelope->from);
    json_set_text(bounce, "returnPath", envelope->from);
    set_if_any(bounce, "address", outcome->local_address);
    set_if_any(bounce, "name", outcome->local_name);
    set_if_any(bounce, "mxHostname", outcome->mx_name);
    set_if_any(bounce, "category", outcome->category);
    json_set_int(bounce, "time", context_now_ms(delivery->context));
    json_object_set_new(bounce, "arrivalDate",
                        json_of_time(envelope->time_ms != 0 ? envelope->time_ms : row->created_ms));
    json_set_text(bounce, "response", outcome->reply.cause);
    bson_iter_t fbl;
    if (delivery_field(delivery, "fbl", &fbl) && BSON_ITER_HOLDS_UTF8(&fbl))
        set_if_any(bounce, "fbl", bson_iter_utf8(&fbl, NULL));
    else if (header_value(header, "X-FBL").len > 0)
        json_object_set_new(bounce, "fbl", json_of_span(header_value(header, "X-FBL")));
    return bounce;
}

static void hand_out_bounce(json_t *bounce, struct buf *header)
{
    if (webhooks_want_bounces())
        webhooks_add_bounce(bounce);
    announce(HOOK_QUEUE_BOUNCE, bounce, NULL, header);
}

void announce_bounce(const struct delivery *delivery, const struct outcome *outcome,
                     const struct envelope *envelope, struct buf *header)
{
    if (hook_wanted(HOOK_QUEUE_BOUNCE) || webhooks_want_bounces())
        hand_out_bounce(bounce_to_json(delivery, outcome, envelope, buf_peek(header)), header);
}

void announce_late_bounce(const struct sent_mail *mail, const char *response, const char *category,
                          int64_t now_ms)
{
    char *domain = span_dup(address_domain(span_of(mail->recipient)));
    json_t *bounce = row_to_json(&(struct store_row){
        .id = mail->id, .seq = mail->seq, .domain = domain, .recipient = mail->recipient });
    set_if_any(bounce, "sessionId", mail->session);
    json_set_text(bounce, "zone", mail->zone);
    json_set_text(bounce, "interface", mail->interface);
    json_set_text(bounce, "from", mail->sender);
    json_set_text(bounce, "returnPath", mail->sender);
    set_if_any(bounce, "category", category);
    json_set_int(bounce, "time", now_ms);
    json_object_set_new(bounce, "arrivalDate", json_of_time(mail->arrival_ms));
    json_set_text(bounce, "response", response);
    set_if_any(bounce, "fbl", mail->fbl);
    struct buf header = { 0 };
    sent_mail_header(mail, &header);
    hand_out_bounce(bounce, &header);
    buf_free(&header);
    free(domain);
}
