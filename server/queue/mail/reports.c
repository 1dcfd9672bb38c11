#include "server/queue/mail/reports.h"

#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

#include "base/random.h"
#include "proto/address.h"
#include "proto/dsn.h"
#include "proto/dsn_parameters.h"
#include "server/event/event.h"
#include "server/ipc/methods.h"
#include "server/ipc/report_calls.h"
#include "server/queue/client/records.h"
#include "server/queue/events/metrics.h"
#include "server/queue/mail/feedback.h"
#include "server/queue/mail/forwarded.h"
#include "server/queue/mail/notice.h"
#include "server/queue/mail/outcome_hooks.h"
#include "server/queue/mail/policing.h"
#include "server/queue/mail/return_path.h"
#include "server/queue/mail/scoped_suppression.h"

/* A record under a delivery's token and a kind of report. It holds a random claim while a node is
 * acting on such a report, and then SETTLED. */
#define REPORTED_SHELF "reported"
#define SETTLED "settled"

enum { ORIGINS = 4, CATEGORY_SIZE = 40 };

/* One report, from the call to its answer. Its texts point into the question. */
struct report_case {
    struct question *question;
    const char *to, *source;
    const json_t *reading;
    bool is_complaint, is_delay; /* Otherwise it is a bounce. */
    bool names_delivery;         /* Otherwise only its SRS address is known to be ours. */
    struct sent_mail mail;
    json_t *record; /* What `mail` points into. */
    char *key;
    char claim[17];
};

/* What a report says of the recipient that it was traced to. */
struct finding {
    struct failure reply;
    const char *address;
    char category[CATEGORY_SIZE];
    bool dead;
};

static const struct queue_context *context;

static bool is_feedback_address(const char *address)
{
    const struct text_list *listed = &context->config->feedback_addresses;
    bool found = false;
    for (size_t i = 0; !found && i < listed->count; i++) {
        struct buf stored = { 0 };
        found = address_store(span_of(listed->items[i]), false, &stored) == NULL &&
                span_is(buf_peek(&stored), address);
        buf_free(&stored);
    }
    return found;
}

static void answer(struct question *question, int status)
{
    answer_json(question, status, json_object());
}

static int status_of(enum trace_result result)
{
    return result == TRACE_FOUND ? 200 : result == TRACE_UNAVAILABLE ? 503 : 404;
}

static void on_recipient_traced(void *question, enum trace_result result,
                                const struct sent_mail *mail)
{
    answer(question, status_of(result));
}

static void check_recipient(struct question *question, json_t *parameters)
{
    const char *to = text_in(parameters, "to");
    struct forwarded_key key;
    if (store_client_down(context->writer))
        answer(question, 503);
    else if (is_feedback_address(to))
        answer(question, 200);
    else if (forwarded_key_of(context->config, span_of(to), &key))
        return_path_recall(context, key.text, on_recipient_traced, question);
    else
        return_path_trace(context, &to, 1, on_recipient_traced, question);
}

static void close_case(struct report_case *report, int status)
{
    answer(report->question, status);
    json_decref(report->record);
    free(report->key);
    free(report);
}

static void ignore(struct report_case *report, const char *why)
{
    log_event(LEVEL_INFO, "REPORT_IGNORED", FIELD_TEXT("src", report->source),
              FIELD_TEXT("to", report->to), FIELD_TEXT("kind", text_in(report->reading, "kind")),
              FIELD_TEXT("cause", why));
    close_case(report, 200);
}

static unsigned short status_part(const json_t *entry, size_t position)
{
    json_int_t part =
        json_integer_value(json_array_get(json_object_get(entry, "status"), position));
    return part >= 0 && part < 1000 ? (unsigned short)part : 0;
}

/* A report may call the recipient by an alias. If it lists several others, a forwarder has expanded
 * the address, and their failure does not show that it is dead. */
static struct finding finding_of(const struct report_case *report)
{
    const json_t *entries = json_object_get(report->reading, "recipients");
    const json_t *entry = json_array_get(entries, 0);
    bool is_about_it = json_array_size(entries) == 1;
    for (size_t i = 0; !is_about_it && i < json_array_size(entries); i++) {
        const json_t *each = json_array_get(entries, i);
        is_about_it = span_is(span_of(text_in(each, "address")), report->mail.recipient);
        entry = is_about_it ? each : entry;
    }
    int64_t code = json_get_int(entry, "code");
    struct finding finding = {
        .reply = { .code = code >= 400 && code < 600 ? (int)code : 550,
                   .status =
                       STATUS(status_part(entry, 0), status_part(entry, 1), status_part(entry, 2)),
                   .from_peer = json_is_true(json_object_get(entry, "quoted")) },
        .address = text_in(entry, "address"),
        .dead = is_about_it && !report->is_delay && json_is_true(json_object_get(entry, "dead")),
    };
    const char *response = null_if_empty(text_in(entry, "response"));
    failure_set_cause(&finding.reply,
                      span_of(response != NULL ? response : "A later server gave no reason"));
    span_copy(finding.category, sizeof finding.category, span_of(text_in(entry, "category")));
    utf8_scrub(finding.category);
    return finding;
}

/* Leaving a list is no accusation, even if it comes in the form of a complaint. */
static bool opts_out(const struct report_case *report)
{
    return report->is_complaint && strcmp(finding_of(report).category, "opt-out") == 0;
}

static void record_complaint(const struct report_case *report, const struct finding *finding)
{
    const struct sent_mail *mail = &report->mail;
    feedback_emit(
        FEEDBACK_COMPLAINED, mail,
        FIELDS(FIELD_TEXT("category", finding->category), FIELD_TEXT("src", report->source)));
    policing_note_report(mail->tenant, mail->user, mail->arrival_ms, LATE_COMPLAINT);
}

/* As with a live reply, a full mailbox or mail that ran out of time is not the sender's fault. */
static void record_bounce(const struct report_case *report, const struct finding *finding)
{
    const struct sent_mail *mail = &report->mail;
    const struct failure *reply = &finding->reply;
    char status[24];
    snprintf(status, sizeof status, STATUS_FORMAT, STATUS_ARG(reply->status));
    if (!mail->skip_bounce && dsn_unwanted(mail->sender) == NULL) {
        context->metrics->bounces++;
        announce_late_bounce(mail, reply->cause, finding->category, context_now_ms(context));
    }
    feedback_emit(FEEDBACK_BOUNCED, mail,
                  FIELDS(FIELD_INT("code", reply->code), FIELD_TEXT("status", status),
                         FIELD_TEXT("category", finding->category),
                         FIELD_BOOL("dead", finding->dead), FIELD_TEXT("response", reply->cause),
                         FIELD_TEXT("src", report->source)));
    bool expired = reply->status.subject == 4 && reply->status.detail == 7;
    if (reply->status.class == 5 && !expired && strcmp(finding->category, "capacity") != 0)
        policing_note_report(mail->tenant, mail->user, mail->arrival_ms, LATE_BOUNCE);
}

static void on_settled(void *report, enum store_result result, struct wire *reply)
{
    close_case(report, result == STORE_DONE ? 200 : 503);
}

/* The writer works in turn, so the last record is durable only after all that comes before it. It
 * has no time limit, as a repeat of the report would otherwise count again. */
static void settle(void *arg, bool failed)
{
    struct report_case *report = arg;
    if (failed) {
        record_drop(context->writer, REPORTED_SHELF, report->key, 0, NULL, NULL);
        close_case(report, 503);
        return;
    }
    struct finding finding = finding_of(report);
    if (opts_out(report))
        feedback_emit(FEEDBACK_UNSUBSCRIBED, &report->mail, NULL);
    else if (report->is_complaint)
        record_complaint(report, &finding);
    else if (report->names_delivery && !report->is_delay)
        record_bounce(report, &finding);
    int64_t expiry = context_now_ms(context) + context->config->return_path_lifetime_ms;
    record_put(context->writer, REPORTED_SHELF,
               &(struct store_record){ report->key, expiry, SPAN(SETTLED) }, 0, on_settled, report);
}

/* Of the last delivery with an SRS address, only whose it was applies to this bounce. */
static struct sent_mail mail_to_tell_of(const struct report_case *report, const char *address)
{
    const struct sent_mail *last = &report->mail;
    if (report->names_delivery)
        return *last;
    return (struct sent_mail){ .recipient = address[0] != '\0' ? address : "(unknown)",
                               .sender = last->sender,
                               .tenant = last->tenant,
                               .user = last->user,
                               .interface = last->interface,
                               .zone = last->zone,
                               .skip_bounce = last->skip_bounce,
                               .message_id = json_get_text(report->reading, "messageId") };
}

static void on_suppressed(void *arg, bool stored)
{
    struct report_case *report = arg;
    if (!stored || report->is_complaint) {
        settle(report, !stored);
        return;
    }
    struct finding finding = finding_of(report);
    struct sent_mail mail = mail_to_tell_of(report, finding.address);
    notice_send_late(&mail, &finding.reply, report->is_delay, settle, report);
}

/* Suppressing comes first, as it is harmless to repeat if a later step fails. */
static void suppress(struct report_case *report)
{
    struct finding finding = finding_of(report);
    if (report->is_complaint)
        suppress_because(&report->mail, opts_out(report) ? REASON_UNSUBSCRIBE : REASON_COMPLAINT,
                         on_suppressed, report);
    else if (finding.dead && report->names_delivery)
        suppress_because(&report->mail, REASON_DEAD, on_suppressed, report);
    else
        on_suppressed(report, true);
}

static void on_claimed(void *arg, enum store_result result, struct wire *standing)
{
    struct report_case *report = arg;
    if (result == STORE_DONE && span_equal(standing->rest, SPAN(SETTLED)))
        ignore(report, "it repeats an earlier one");
    else if (result == STORE_DONE && span_equal(standing->rest, span_of(report->claim)))
        suppress(report);
    else
        close_case(report, 503);
}

/* Many deliveries share an SRS address, so there a report is known by what it says. */
static char *key_of(const struct report_case *report, const char *token)
{
    if (report->names_delivery)
        return xasprintf("%s-%s", token,
                         opts_out(report) ? "opt-out" : text_in(report->reading, "kind"));
    struct buf said = { 0 };
    json_write(report->reading, &said);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    char text[2 * sizeof digest + 1];
    SHA256((const unsigned char *)buf_text(&said), buf_len(&said), digest);
    hex_write(text, digest, sizeof digest);
    buf_free(&said);
    return xasprintf("%s-%s", token, text);
}

static void claim(struct report_case *report, const struct sent_mail *mail)
{
    report->record = json_incref((json_t *)mail->record);
    report->mail = *mail;
    report->key = key_of(report, mail->token);
    report->mail.token = NULL;
    char bytes[sizeof report->claim / 2];
    random_bytes(bytes, sizeof bytes);
    hex_write(report->claim, bytes, sizeof bytes);
    int64_t expiry = context_now_ms(context) + 4 * context->config->queue.store_timeout_ms;
    record_swap(context->writer, REPORTED_SHELF,
                &(struct store_record){ report->key, expiry, span_of(report->claim) }, SPAN(""),
                REQUEST_TIMES_OUT, on_claimed, report);
}

static void on_traced(void *arg, enum trace_result result, const struct sent_mail *mail)
{
    struct report_case *report = arg;
    struct forwarded_key key;
    if (result == TRACE_FOUND && report->is_delay && !notify_names_delay(span_of(mail->notify))) {
        ignore(report, "its sender did not ask to hear of delays");
    } else if (result == TRACE_FOUND) {
        claim(report, mail);
    } else if (result == TRACE_UNAVAILABLE) {
        close_case(report, 503);
    } else if (report->names_delivery && !report->is_complaint &&
               forwarded_key_of(context->config, span_of(report->to), &key)) {
        report->names_delivery = false;
        return_path_recall(context, key.text, on_traced, report);
    } else {
        ignore(report, "it names no delivery of ours");
    }
}

static void take_report(struct question *question, json_t *parameters)
{
    struct report_case *report = xmalloc(sizeof *report);
    *report = (struct report_case){ .question = question,
                                    .to = text_in(parameters, "to"),
                                    .source = text_in(parameters, "src"),
                                    .reading = json_object_get(parameters, "reading"),
                                    .names_delivery = true };
    const char *kind = text_in(report->reading, "kind");
    report->is_complaint = strcmp(kind, "complaint") == 0;
    report->is_delay = strcmp(kind, "delay") == 0;
    if (!report->is_complaint && !report->is_delay && strcmp(kind, "bounce") != 0) {
        ignore(report, "it is no bounce, delay or complaint");
        return;
    }
    const char *texts[1 + ORIGINS] = { report->to };
    for (size_t i = 0; i < ORIGINS; i++)
        texts[1 + i] =
            json_string_value(json_array_get(json_object_get(report->reading, "origins"), i));
    return_path_trace(context, texts, COUNT_OF(texts), on_traced, report);
}

void reports_start(const struct queue_context *queue)
{
    context = queue;
    method_add_for(FROM_REPORTS, REPORT_RECIPIENT_METHOD, check_recipient);
    method_add_for(FROM_REPORTS, REPORT_TAKE_METHOD, take_report);
}
