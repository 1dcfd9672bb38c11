#include "server/queue/mail/return_path.h"

#include <stdio.h>
#include <string.h>

#include "base/random.h"
#include "proto/header.h"
#include "server/config/relays.h"
#include "server/queue/client/records.h"
#include "server/queue/mail/forwarded.h"
#include "server/queue/mail/unsubscription.h"
#include "server/queue/tenant/journal.h"
#include "storage/blind_copy.h"

#define SECRET_SHELF "secrets"
#define SECRET_KEY "return-path"
#define OPT_OUT_FIELD "X-Godwit-Return-Path"

enum { SECRET_BYTES = 32 };

static char secret[2 * SECRET_BYTES + 1]; /* In hex; "" until it has been read. */
static bool secret_is_awaited;

/* The store keeps the first secret that any node offers, and replies with that one. */
static void offer_secret(const struct queue_context *context, request_done_fn *done, void *arg)
{
    char bytes[SECRET_BYTES], offer[sizeof secret];
    random_bytes(bytes, sizeof bytes);
    hex_write(offer, bytes, sizeof bytes);
    record_swap(context->writer, SECRET_SHELF,
                &(struct store_record){ .key = SECRET_KEY, .value = span_of(offer) }, SPAN(""),
                REQUEST_TIMES_OUT, done, arg);
}

static void on_secret(void *arg, enum store_result result, struct wire *reply)
{
    secret_is_awaited = false;
    if (result == STORE_DONE)
        span_copy(secret, sizeof secret, reply->rest);
}

struct secret_waiter {
    secret_fn *done;
    void *arg;
};

static void on_awaited_secret(void *arg, enum store_result result, struct wire *reply)
{
    struct secret_waiter *waiter = arg;
    on_secret(NULL, result, reply);
    waiter->done(waiter->arg, null_if_empty(secret));
    free(waiter);
}

void return_path_with_secret(const struct queue_context *context, secret_fn *done, void *arg)
{
    if (secret[0] != '\0') {
        done(arg, secret);
        return;
    }
    struct secret_waiter *waiter = xmalloc(sizeof *waiter);
    *waiter = (struct secret_waiter){ done, arg };
    offer_secret(context, on_awaited_secret, waiter);
}

static const char *domain_for(const struct delivery *delivery, const struct zone_config *zone)
{
    const struct envelope *envelope = &delivery->message->envelope;
    const struct tenant *tenant = envelope->tenant != NULL ? tenant_find(envelope->tenant) : NULL;
    const char *domain = tenant != NULL ? json_get_text(tenant->document, "returnDomain") : NULL;
    /* With no interface for reports, the tenant's domain would swallow its senders' bounces. */
    if (domain == NULL || !delivery->context->config->takes_reports)
        domain = delivery->context->config->return_domain;
    /* Mail with a null sender must stay mail that nothing answers. */
    bool applies = domain != NULL && zone->use_return_domain && span_of(envelope->from).len > 0 &&
                   !delivery_sets(delivery, "http");
    return applies ? domain : NULL;
}

static bool opts_out(const struct delivery *delivery)
{
    struct buf header = { 0 };
    envelope_header(delivery->message->stored.envelope, &header);
    struct span value = header_value(buf_peek(&header), OPT_OUT_FIELD);
    bool is_off = span_is(value, "off") || span_is(value, "no") || span_is(value, "false");
    buf_free(&header);
    return is_off || delivery_sets(delivery, "skipReturnPath");
}

/* A tenant's message has a token even if it opts out, or the tenant could evade complaints. So has
 * one that it forwards, as other tenants may use the same SRS address. */
static bool gets_token(const struct delivery *delivery, const struct zone_config *zone)
{
    if (delivery->message->envelope.tenant != NULL)
        return domain_for(delivery, zone) != NULL || forwarded_applies(delivery);
    return domain_for(delivery, zone) != NULL && !opts_out(delivery);
}

enum return_path_need return_path_need(const struct delivery *delivery,
                                       const struct zone_config *zone)
{
    if (row_is_blind_copy(delivery->row.fields))
        return RETURN_PATH_NONE;
    if (delivery->message->envelope.tenant != NULL && !tenants_are_loaded())
        return RETURN_PATH_AWAITED;
    if (!gets_token(delivery, zone) && !unsubscription_is_offered(delivery))
        return RETURN_PATH_NONE;
    if (secret[0] != '\0')
        return RETURN_PATH_READY;
    if (!secret_is_awaited)
        offer_secret(delivery->context, on_secret, NULL);
    secret_is_awaited = true;
    return RETURN_PATH_AWAITED;
}

struct return_path return_path_issue(const struct delivery *delivery,
                                     const struct zone_config *zone)
{
    struct return_path path = { 0 };
    if (row_is_blind_copy(delivery->row.fields))
        return path;
    forwarded_note(delivery);
    unsubscription_write_url(delivery, secret, path.unsubscribe_url, sizeof path.unsubscribe_url);
    const struct store_row *row = &delivery->row;
    if (!gets_token(delivery, zone)) {
        /* The event of an unsubscription takes its tags and Message-ID from the record. */
        if (path.unsubscribe_url[0] != '\0') {
            struct delivery_token token =
                delivery_token_make(secret, row->id, row->seq, row->recipient);
            sent_mail_store(delivery, token.text);
        }
        return path;
    }
    path.token = delivery_token_make(secret, row->id, row->seq, row->recipient);
    const char *domain = domain_for(delivery, zone);
    const struct envelope *envelope = &delivery->message->envelope;
    /* A relay that was chosen for a sender knows that sender, and may refuse any other. */
    if (domain != NULL && relays_choose(zone, envelope) == NULL &&
        (envelope->tenant == NULL || !opts_out(delivery)))
        snprintf(path.address, sizeof path.address, "%s@%s", path.token.text, domain);
    sent_mail_store(delivery, path.token.text);
    return path;
}

struct trace {
    const struct queue_context *context;
    struct buf texts; /* Each ends with NUL. */
    char *key;
    traced_fn *done;
    void *arg;
};

static void end_trace(struct trace *trace, enum trace_result result, const struct sent_mail *mail)
{
    trace->done(trace->arg, result, mail);
    buf_free(&trace->texts);
    free(trace->key);
    free(trace);
}

static void on_record(void *arg, enum store_result result, struct wire *reply)
{
    struct trace *trace = arg;
    if (result != STORE_DONE && result != STORE_MORE) {
        end_trace(trace, TRACE_UNAVAILABLE, NULL);
        return;
    }
    struct store_record record;
    bool is_there = store_record_next(reply, &record) && strcmp(record.key, trace->key) == 0;
    json_t *value = is_there ? json_read(record.value, NULL) : NULL;
    struct sent_mail mail;
    bool found = sent_mail_read(value, trace->key, &mail) &&
                 (mail.tenant == NULL || !tenant_was_deleted(mail.tenant, mail.arrival_ms));
    end_trace(trace, found ? TRACE_FOUND : TRACE_FORGOTTEN, found ? &mail : NULL);
    json_decref(value);
}

/* The writer answers in turn, so a bounce cannot overtake its own record. */
static void read_record(struct trace *trace, const char *key)
{
    trace->key = xstrdup(key);
    records_from(trace->context->writer, SENT_MAIL_SHELF, key, 1, REQUEST_TIMES_OUT, on_record,
                 trace);
}

void return_path_recall(const struct queue_context *context, const char *key, traced_fn *done,
                        void *arg)
{
    struct trace *trace = xmalloc(sizeof *trace);
    *trace = (struct trace){ .context = context, .done = done, .arg = arg };
    read_record(trace, key);
}

static void look_up(struct trace *trace)
{
    struct delivery_token token;
    for (struct span rest = buf_peek(&trace->texts); rest.len > 0;) {
        if (delivery_token_find(secret, span_cut(&rest, '\0'), &token)) {
            read_record(trace, token.text);
            return;
        }
    }
    end_trace(trace, TRACE_NOT_OURS, NULL);
}

static void on_secret_to_trace(void *trace, const char *known)
{
    if (known != NULL)
        look_up(trace);
    else
        end_trace(trace, TRACE_UNAVAILABLE, NULL);
}

void return_path_trace(const struct queue_context *context, const char *const *texts, size_t count,
                       traced_fn *done, void *arg)
{
    struct trace *trace = xmalloc(sizeof *trace);
    *trace = (struct trace){ .context = context, .done = done, .arg = arg };
    for (size_t i = 0; i < count; i++) {
        buf_append(&trace->texts, span_of(texts[i]));
        buf_append_byte(&trace->texts, '\0');
    }
    return_path_with_secret(context, on_secret_to_trace, trace);
}
