#include "server/queue/mail/outcome_report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "proto/url.h"
#include "server/queue/events/consumers.h"
#include "server/queue/events/metrics.h"
#include "server/queue/mail/outcome_hooks.h"
#include "server/queue/mail/policing.h"
#include "storage/blind_copy.h"
#include "storage/bson_json.h"

enum { DROP_FIELDS_LIMIT = 17 };

static const char *tenant_to_tell(const struct delivery *delivery)
{
    return row_is_blind_copy(delivery->row.fields) ? NULL : delivery->message->envelope.tenant;
}

static const char *tags_to_count(const struct delivery *delivery)
{
    return row_is_blind_copy(delivery->row.fields) ? NULL : delivery->message->envelope.tags;
}

static const char *public_url(const struct delivery *delivery, struct buf *out)
{
    bson_iter_t found;
    if (!delivery_field(delivery, "targetUrl", &found) || !BSON_ITER_HOLDS_UTF8(&found))
        return NULL;
    url_append_public(span_of(bson_iter_utf8(&found, NULL)), out);
    return buf_text(out);
}

static void log_transcript(const struct store_row *row, struct span trace)
{
    bson_iter_t each, side, text;
    if (!bson_open(trace, &each))
        return;
    while (bson_iter_next(&each))
        if (bson_iter_recurse(&each, &side) && bson_iter_find(&side, "tnx") &&
            bson_iter_recurse(&each, &text) && bson_iter_find(&text, "message"))
            log_event(LEVEL_INFO, "TRANSCRIPT", FIELD_TEXT("id", row->id),
                      FIELD_TEXT("seq", row->seq), FIELD_TEXT("side", bson_iter_utf8(&side, NULL)),
                      FIELD_TEXT("text", bson_iter_utf8(&text, NULL)));
}

static void publish_with_details(struct event event, const struct delivery *delivery,
                                 const struct outcome *outcome, int64_t wait_ms)
{
    const struct envelope *envelope = &delivery->message->envelope;
    const struct attempt_facts *facts = &outcome->facts;
    const char *protocol = facts->by_http ? "http" : outcome->by_lmtp ? "lmtp" : "smtp";
    const char *distrust = null_if_empty(facts->tls_distrust);
    int64_t now = context_now_ms(delivery->context);
    struct buf url = { 0 };
    event.details =
        FIELDS(FIELD_TEXT("domain", delivery->row.domain), FIELD_TEXT("user", envelope->user),
               FIELD_TEXT("interface", envelope->interface),
               FIELD_INT("age", now - delivery->row.created_ms),
               FIELD_IF(wait_ms >= 0, FIELD_INT("nextattempt", now + wait_ms)),
               FIELD_IF(facts->attempted, FIELD_TEXT("protocol", protocol)),
               FIELD_IF(facts->attempted, FIELD_INT("start", facts->setup_ms)),
               FIELD_IF(facts->size > 0, FIELD_INT("timer", facts->transfer_ms)),
               FIELD_IF(facts->size > 0, FIELD_INT("size", facts->size)),
               FIELD_IF(facts->size > 0, FIELD_BOOL("reused", facts->reused)),
               FIELD_TEXT("tlsCipher", null_if_empty(facts->tls_cipher)),
               FIELD_IF(null_if_empty(outcome->tls_version),
                        FIELD_BOOL("tlsAuthorized", distrust == NULL)),
               FIELD_TEXT("tlsAuthorizationError", distrust),
               FIELD_IF(facts->by_http, FIELD_TEXT("httpUrl", public_url(delivery, &url))),
               FIELD_IF(facts->http_status != 0, FIELD_INT("httpResponse", facts->http_status)));
    if (outcome->verdict != VERDICT_DELIVERED)
        event.conversation = outcome->trace;
    event_publish(&event);
    buf_free(&url);
}

static void report_attempt(enum verdict verdict, const struct delivery *delivery,
                           const struct outcome *outcome, int64_t wait_ms)
{
    static const char *const names[] = { [VERDICT_DELIVERED] = "ACCEPTED",
                                         [VERDICT_DEFERRED] = "DEFERRED",
                                         [VERDICT_REJECTED] = "REJECTED" };
    const struct store_row *row = &delivery->row;
    const struct envelope *envelope = &delivery->message->envelope;
    char status[24], wait[24];
    snprintf(status, sizeof status, STATUS_FORMAT, STATUS_ARG(outcome->reply.status));
    if (wait_ms >= 0)
        snprintf(wait, sizeof wait, "%" PRId64 "s", wait_ms / SECOND_MS);
    const struct log_field *fields = FIELDS(
        FIELD_TEXT("id", row->id), FIELD_TEXT("seq", row->seq), FIELD_TEXT("zone", row->zone),
        FIELD_TEXT("from", envelope->from), FIELD_TEXT("to", row->recipient),
        FIELD_TEXT("mx", null_if_empty(outcome->mx_name)),
        FIELD_TEXT("host", null_if_empty(outcome->remote_address)),
        FIELD_TEXT("ip", null_if_empty(outcome->local_address)),
        FIELD_TEXT("tls", null_if_empty(outcome->tls_version)),
        FIELD_INT("attempt", row->defer_count + 1), FIELD_TEXT("retry", wait_ms >= 0 ? wait : NULL),
        FIELD_INT("code", outcome->reply.code), FIELD_TEXT("status", status),
        FIELD_TEXT("category", null_if_empty(outcome->category)),
        FIELD_IF(span_is(span_of(outcome->category), CATEGORY_SUPPRESSED),
                 FIELD_TEXT("reason", suppression_reason_name(delivery->suppressed_for))),
        FIELD_TEXT("by", outcome->by_hand),
        FIELD_TEXT("slowdown", outcome->slow_down ? "yes" : NULL),
        FIELD_TEXT("response", outcome->reply.cause),
        FIELD_TEXT("message-id", envelope->message_id),
        FIELD_TEXT("tenant", tenant_to_tell(delivery)),
        FIELD_TEXT("tags", tags_to_count(delivery)));
    struct event event = {
        .level = LEVEL_INFO, .name = names[verdict], .fields = fields, .changes_row = true
    };
    if (outcome->trace.len > 0 && config_domain(delivery->context->config, row->domain)->transcript)
        log_transcript(row, outcome->trace);
    metrics_count_outcome(row->zone, verdict, outcome,
                          context_now_ms(delivery->context) - row->created_ms);
    policing_note_attempt(delivery, verdict, outcome);
    if (consumers_want_details())
        publish_with_details(event, delivery, outcome, wait_ms);
    else
        event_publish(&event);
}

void report_final(enum verdict verdict, const struct delivery *delivery,
                  const struct outcome *outcome)
{
    report_attempt(verdict, delivery, outcome, -1);
    announce_release(delivery, outcome);
}

void report_deferred(const struct delivery *delivery, const struct outcome *outcome,
                     int64_t wait_ms)
{
    report_attempt(VERDICT_DEFERRED, delivery, outcome, wait_ms);
    announce_delay(delivery, outcome);
}

static void report_without_attempt(const struct delivery *delivery, enum log_level level,
                                   const char *name, struct log_field why,
                                   const struct log_field *more)
{
    const struct store_row *row = &delivery->row;
    const struct envelope *envelope = &delivery->message->envelope;
    struct log_field fields[DROP_FIELDS_LIMIT + 1] = {
        FIELD_TEXT("id", row->id),
        FIELD_TEXT("seq", row->seq),
        FIELD_TEXT("to", row->recipient),
        why,
        FIELD_TEXT("tenant", tenant_to_tell(delivery)),
        FIELD_TEXT("tags", tags_to_count(delivery))
    };
    for (size_t i = 0; i < DROP_FIELDS_LIMIT && more != NULL && more->key != NULL; i++)
        if (fields[i].key == NULL)
            fields[i] = *more++;
    event_publish(&(struct event){
        .level = level,
        .name = name,
        .fields = fields,
        .details = FIELDS(FIELD_TEXT("zone", row->zone), FIELD_TEXT("domain", row->domain),
                          FIELD_TEXT("from", envelope->from), FIELD_TEXT("user", envelope->user),
                          FIELD_TEXT("message-id", envelope->message_id)),
        .changes_row = true });
}

void report_postponed(const struct delivery *delivery, const char *why)
{
    report_without_attempt(delivery, LEVEL_INFO, "POSTPONED", FIELD_TEXT("cause", why), NULL);
}

void report_dropped(const struct delivery *delivery, enum log_level level, const char *event,
                    struct log_field why, const struct log_field *more)
{
    report_without_attempt(delivery, level, event, why, more);
    policing_note_drop(delivery);
    announce_release(delivery, NULL);
}
