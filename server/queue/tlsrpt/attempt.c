#include "server/queue/tlsrpt/attempt.h"

#include <sys/queue.h>

#include "base/log.h"
#include "proto/address.h"
#include "proto/tlsrpt/record.h"
#include "proto/tlsrpt/report.h"
#include "server/config/policy/mail_rules.h"
#include "server/intake/submission.h"
#include "server/net/services.h"
#include "server/queue/client/records.h"
#include "server/queue/events/tenant_webhooks.h"
#include "server/queue/mail/notice.h"
#include "server/queue/tlsrpt/day.h"

/* What a record gains once its day is over. */
#define REPORT_ID "reportId"
#define CLAIM "claim"
#define ATTEMPTS "attempts"
#define DUE "due"
#define SETTLED "settled" /* Its keys are the destinations that need no further attempt. */
/* Then it has nothing else. It stays, as a claim on a missing record would succeed. */
#define FINISHED "finished"

/* Each wait is twice the last, so the attempts span most of a day. The first outlasts an attempt.
 */
#define FIRST_WAIT_MS (5 * MINUTE_MS)
#define REQUEST_TIMEOUT_MS (30 * SECOND_MS)
enum { ATTEMPT_LIMIT = 9, RESPONSE_LIMIT = 64 << 10 };

struct attempt {
    LIST_ENTRY(attempt) link;
    const struct queue_context *context;
    void (*ended)(void);
    char *key;
    const char *domain; /* Points into the key. */
    int64_t start_ms;
    json_t *value;
    char claim[QUEUE_ID_SIZE];

    struct lookup *lookup;
    json_t *destinations;
    size_t next;
    const char *destination; /* The one in hand. */
    bool unfinished;
    struct http_call *call;
    struct submission *submission;
    char mail_id[QUEUE_ID_SIZE];
};

static LIST_HEAD(, attempt) attempts;
static size_t under_way;
static bool stopping;

int64_t report_due_ms(const struct store_record *record)
{
    json_t *value = json_read(record->value, NULL);
    bool open = json_is_array(json_object_get(value, DAY_TALLY)) &&
                !json_is_true(json_object_get(value, FINISHED)) &&
                json_get_int(value, ATTEMPTS) >= 0 && json_get_int(value, ATTEMPTS) < ATTEMPT_LIMIT;
    int64_t due_ms = open ? json_get_int(value, DUE) : INT64_MAX;
    json_decref(value);
    return due_ms;
}

static void end(struct attempt *attempt)
{
    void (*ended)(void) = attempt->ended;
    LIST_REMOVE(attempt, link);
    under_way--;
    json_decref(attempt->value);
    json_decref(attempt->destinations);
    free(attempt->key);
    free(attempt);
    ended();
}

/* The record's value is appended to *text, which the result borrows. */
static struct store_record record_of(const struct attempt *attempt, struct buf *text)
{
    json_write(attempt->value, text);
    return (struct store_record){ attempt->key, context_now_ms(attempt->context) + DAY_KEEP_MS,
                                  buf_peek(text) };
}

static void on_recorded(void *arg, enum store_result result, struct wire *reply)
{
    end(arg);
}

static void conclude(struct attempt *attempt)
{
    if (!attempt->unfinished) {
        json_object_clear(attempt->value);
        json_object_set_new(attempt->value, FINISHED, json_true());
    }
    struct buf text = { 0 };
    struct store_record record = record_of(attempt, &text);
    record_put(attempt->context->writer, DAY_SHELF, &record, 0, on_recorded, attempt);
    buf_free(&text);
}

static void note_failure(struct attempt *attempt, const char *cause, bool for_good)
{
    bool is_last = for_good || json_get_int(attempt->value, ATTEMPTS) == ATTEMPT_LIMIT;
    attempt->unfinished |= !is_last;
    log_event(LEVEL_INFO, is_last ? "TLS_REPORT_DROPPED" : "TLS_REPORT_DEFERRED",
              FIELD_TEXT("domain", attempt->domain), FIELD_TEXT("to", attempt->destination),
              FIELD_TEXT("cause", cause));
}

static void send_next(struct attempt *attempt);

/* cause is NULL for a success. */
static void leave_destination(struct attempt *attempt, const char *cause, bool for_good)
{
    if (cause == NULL)
        log_event(LEVEL_INFO, "TLS_REPORT_SENT", FIELD_TEXT("domain", attempt->domain),
                  FIELD_TEXT("to", attempt->destination),
                  FIELD_TEXT("id", null_if_empty(attempt->mail_id)));
    else
        note_failure(attempt, cause, for_good);
    if (cause == NULL || for_good)
        json_object_set_new(json_object_get(attempt->value, SETTLED), attempt->destination,
                            json_true());
    attempt->mail_id[0] = '\0';
    submission_free(&attempt->submission);
    send_next(attempt);
}

static void on_submitted(void *arg, const struct failure *failure)
{
    struct attempt *attempt = arg;
    const char *cause =
        failure != NULL ? failure->cause : submission_result(attempt->submission).dropped;
    leave_destination(attempt, cause, failure == NULL || failure->code >= 500);
}

static void mail(struct attempt *attempt, const struct tlsrpt_report *report, const char *to)
{
    static const struct upload_events events = { .done = on_submitted };
    queue_id_new(attempt->mail_id);
    struct submission_setup setup = { .config = attempt->context->config,
                                      .envelope = { .id = attempt->mail_id,
                                                    .interface = "tlsrpt",
                                                    .from = report->from,
                                                    .to = &to,
                                                    .to_count = 1,
                                                    .trans_type = "HTTP",
                                                    .time_ms = wall_ms() } };
    struct buf text = { 0 };
    tlsrpt_report_write_mail(report, to, wall_ms(), &text);
    attempt->submission = submission_start(notices_uploader(), &setup, &events, attempt);
    submission_write(attempt->submission, buf_peek(&text));
    submission_end(attempt->submission);
    buf_free(&text);
}

static void on_response(void *arg, const struct http_response *response)
{
    char *cause = response->error != NULL ? xstrdup(response->error)
                                          : xasprintf("the status was %ld", response->status);
    leave_destination(arg, response->status / 100 == 2 ? NULL : cause, false);
    free(cause);
}

static void post(struct attempt *attempt, const struct tlsrpt_report *report)
{
    /* A shared client would lend a guarded request an unguarded one's connection. */
    static struct http_client *clients[2];
    bool allow_private = attempt->context->config->tls_reports.allow_private;
    if (clients[allow_private] == NULL)
        clients[allow_private] = http_client_new(services_resolver(), NULL);
    struct buf body = { 0 };
    tlsrpt_report_write(report, &body);
    http_send(clients[allow_private], &attempt->call,
              &(struct http_request){ .url = attempt->destination,
                                      .user_agent = PACKAGE_NAME "/" PACKAGE_VERSION,
                                      .timeout_ms = REQUEST_TIMEOUT_MS,
                                      .response_limit = RESPONSE_LIMIT,
                                      .objection = allow_private ? NULL : tenant_webhook_objection,
                                      .done = on_response,
                                      .arg = attempt },
              "POST", TLSRPT_MEDIA_TYPE, buf_peek(&body));
    buf_free(&body);
}

static void send_to_destination(struct attempt *attempt)
{
    const struct config *config = attempt->context->config;
    struct buf from = { 0 };
    address_store(span_of(config->tls_reports.from), false, &from);
    struct tlsrpt_report report = { .id = text_in(attempt->value, REPORT_ID),
                                    .from = buf_text(&from),
                                    .organization = config->tls_reports.organization,
                                    .domain = attempt->domain,
                                    .start_ms = attempt->start_ms,
                                    .tally = json_object_get(attempt->value, DAY_TALLY) };
    const char *mailbox = tlsrpt_mailbox(attempt->destination);
    if (mailbox == NULL)
        mailbox = mail_redirect(config); /* A POST would escape it. */
    if (mailbox != NULL)
        mail(attempt, &report, mailbox);
    else
        post(attempt, &report);
    buf_free(&from);
}

static void send_next(struct attempt *attempt)
{
    const json_t *settled = json_object_get(attempt->value, SETTLED);
    do
        attempt->destination =
            json_string_value(json_array_get(attempt->destinations, attempt->next++));
    while (attempt->destination != NULL && json_object_get(settled, attempt->destination) != NULL);
    if (attempt->destination != NULL && !stopping &&
        attempt->context->config->tls_reports.from != NULL) {
        send_to_destination(attempt);
        return;
    }
    attempt->unfinished |= attempt->destination != NULL;
    conclude(attempt);
}

static void on_destinations(void *arg, const struct dns_answer *answer)
{
    struct attempt *attempt = arg;
    if (answer->status == DNS_FAILED)
        note_failure(attempt, answer->error, false);
    attempt->destinations = day_destinations(answer);
    send_next(attempt);
}

static void on_claimed(void *arg, enum store_result result, struct wire *reply)
{
    struct attempt *attempt = arg;
    json_t *standing = result == STORE_DONE ? json_read(reply->rest, NULL) : NULL;
    bool won = span_equal(span_of(text_in(standing, CLAIM)), span_of(attempt->claim));
    json_decref(standing);
    if (won && !stopping)
        day_find_destinations(attempt->domain, &attempt->lookup, on_destinations, attempt);
    else
        end(attempt);
}

int64_t report_attempt(const struct queue_context *context, const struct store_record *record,
                       void (*ended)(void))
{
    struct attempt *attempt = xmalloc(sizeof *attempt);
    json_t *value = json_read(record->value, NULL);
    *attempt = (struct attempt){
        .context = context, .ended = ended, .key = xstrdup(record->key), .value = value
    };
    day_read_key(attempt->key, &attempt->start_ms, &attempt->domain);
    LIST_INSERT_HEAD(&attempts, attempt, link);
    under_way++;

    queue_id_new(attempt->claim);
    int64_t earlier = json_get_int(value, ATTEMPTS);
    if (earlier == 0) {
        json_set_text(value, REPORT_ID, attempt->claim);
        json_object_set_new(value, SETTLED, json_object());
    }
    json_set_text(value, CLAIM, attempt->claim);
    json_set_int(value, ATTEMPTS, earlier + 1);
    int64_t due_ms = wall_ms() + (FIRST_WAIT_MS << earlier);
    json_set_int(value, DUE, due_ms);
    struct buf text = { 0 };
    struct store_record claimed = record_of(attempt, &text);
    record_swap(context->writer, DAY_SHELF, &claimed, record->value, 0, on_claimed, attempt);
    buf_free(&text);
    return due_ms;
}

size_t report_attempts_under_way(void)
{
    return under_way;
}

void report_attempts_stop(void)
{
    stopping = true;
    struct attempt *attempt;
    LIST_FOREACH (attempt, &attempts, link)
        if (attempt->lookup != NULL || attempt->call != NULL) {
            lookup_cancel(&attempt->lookup);
            http_cancel(&attempt->call);
            attempt->unfinished = true;
            conclude(attempt);
        }
}
