/* core/rspamd: posts each message to Rspamd, acts on its verdict, and reports it at delivery. A
 * message is gathered first, so that a slow client cannot run out Rspamd's patience. */
#include <string.h>

#include "proto/toml.h"
#include "server/event/event.h"
#include "server/intake/spam_report.h"
#include "server/net/services.h"
#include "server/plugin/built_in.h"
#include "server/plugin/scanner.h"
#include "server/plugin/web_request.h"
#include "storage/envelope.h"

enum {
    MEMORY_LIMIT = 256 << 20, /* Of all the messages that this process has gathered. */
    REPLY_LIMIT = 1 << 20,
    NAMED_RECIPIENTS = 50,
    OTHER_FIELDS = 5,
};

struct spam_scan {
    struct scan scan;
    struct text_pair fields[NAMED_RECIPIENTS + OTHER_FIELDS + 1]; /* Of the request. */
    size_t field_count;
    char *url;
    size_t size, max_size;
    struct buf message;
    struct web_request *request;
};

static size_t gathered;

static struct spam_scan *scan_of(struct reader *reader)
{
    return CONTAINER_OF(reader, struct spam_scan, scan.reader);
}

static void on_cancel(struct reader *reader)
{
    struct spam_scan *spam = scan_of(reader);
    gathered -= spam->size;
    web_request_cancel(&spam->request);
    buf_free(&spam->message);
    for (size_t i = 0; i < spam->field_count; i++)
        free((char *)spam->fields[i].value);
    free(spam->url);
    free(spam);
}

static void record(struct spam_scan *spam, json_t *report)
{
    struct spam_summary summary = spam_summarise(report);
    event_emit("SPAMCHECK", FIELD_TEXT("id", spam->scan.id), FIELD_TEXT("score", summary.score),
               FIELD_TEXT("result", spam_action(report)), FIELD_TEXT("tests", summary.tests),
               FIELD_TEXT("tenant", json_get_text(spam->scan.envelope, ENVELOPE_TENANT_KEY)),
               FIELD_TEXT("tags", json_get_text(spam->scan.envelope, "tags")));
    spam_summary_free(&summary);
    json_object_set_new(spam->scan.reader.findings, "spam", report);
    reader_close(&spam->scan.reader, NULL);
}

static void on_reply(void *arg, const struct http_response *response)
{
    struct spam_scan *spam = arg;
    json_t *report = response->error == NULL ? spam_report_read(response->body) : NULL;
    if (report != NULL)
        record(spam, report);
    else
        scan_fail(&spam->scan,
                  response->error != NULL ? response->error : "the reply has no verdict");
    on_cancel(&spam->scan.reader);
}

static void on_read(struct reader *reader, struct span bytes)
{
    struct spam_scan *spam = scan_of(reader);
    /* Of a large message the start is scanned, or padding would be a way around the scan. */
    bytes = span_head(bytes, spam->max_size - spam->size);
    spam->size += bytes.len;
    gathered += bytes.len;
    if (gathered > MEMORY_LIMIT) {
        spam->scan.defers_on_failure = true; /* A flood must not get around the scan. */
        scan_fail(&spam->scan, "too many large messages are waiting for a scan");
        on_cancel(reader);
    } else {
        buf_append(&spam->message, bytes);
    }
}

static void on_end(struct reader *reader)
{
    struct spam_scan *spam = scan_of(reader);
    web_post(&spam->request,
             &(struct http_request){ .url = spam->url,
                                     .fields = spam->fields,
                                     .timeout_ms = spam->scan.timeout_ms,
                                     .response_limit = REPLY_LIMIT,
                                     .done = on_reply,
                                     .arg = spam },
             "message/rfc822", &spam->message);
}

/* A value that could not be sent is left out, as it would fail the scan. */
static void add_field(struct spam_scan *spam, const char *name, const char *value)
{
    if (value != NULL && strpbrk(value, "\r\n") == NULL)
        spam->fields[spam->field_count++] = (struct text_pair){ name, xstrdup(value) };
}

static void add_fields(struct spam_scan *spam, const json_t *envelope, const char *ip)
{
    const json_t *to = json_object_get(envelope, "to");
    struct buf recipients = { 0 };
    for (size_t i = 0; i < json_array_size(to) && i < NAMED_RECIPIENTS; i++) {
        add_field(spam, "Rcpt", json_string_value(json_array_get(to, i)));
        buf_append_text(&recipients, i > 0 ? ", " : "");
        buf_append(&recipients, json_span(json_array_get(to, i)));
    }
    add_field(spam, "Deliver-To", buf_text(&recipients));
    add_field(spam, "From", json_get_text(envelope, "from"));
    add_field(spam, "Queue-Id", json_get_text(envelope, "id"));
    add_field(spam, "User", json_get_text(envelope, "user"));
    add_field(spam, "IP", ip);
    buf_free(&recipients);
}

static void on_store(void *fixed_ip, struct hook_turn *turn)
{
    static const struct reader_events events = { on_read, on_end, on_cancel };
    const struct rspamd_config *settings = &services_config()->rspamd;
    const json_t *envelope = turn->arguments.values[0];
    if (!scanner_looks_at(&settings->scanner, envelope)) {
        hook_pass(turn);
        return;
    }
    const char *ip = fixed_ip != NULL ? fixed_ip : json_get_text(envelope, "origin");
    struct spam_scan *spam = xmalloc(sizeof *spam);
    *spam =
        (struct spam_scan){ .url = xstrdup(settings->url), .max_size = (size_t)settings->max_size };
    add_fields(spam, envelope, settings->send_ip ? ip : NULL);
    scan_open(&spam->scan, "rspamd", &settings->scanner, turn, &events);
}

static void on_queue(void *state, struct hook_turn *turn)
{
    const struct rspamd_config *settings = &services_config()->rspamd;
    const json_t *envelope = turn->arguments.values[0];
    const json_t *report = json_object_get(envelope, "spam");
    struct span action =
        span_of(scanner_decides(&settings->scanner, envelope) ? spam_action(report) : NULL);
    bool suspect = span_is(action, "add header") || span_is(action, "rewrite subject");
    bool refused =
        span_is(action, "reject") || span_is(action, "discard") || span_is(action, "quarantine");
    if (suspect && settings->rewrite_subject)
        spam_mark_subject(report, turn->arguments.header);
    /* "greylist" is only a band of scores: where Rspamd does greylist, it says "soft reject". */
    if (suspect || action.len == 0 || span_is(action, "no action") || span_is(action, "greylist"))
        hook_pass(turn);
    else if (!refused)
        hook_refuse(turn, failure_local(FAILED_MESSAGE, 451, STATUS(4, 7, 1),
                                        "The spam filter defers this message, try again later"));
    else if (settings->drop_spam)
        hook_drop(turn, "spam");
    else
        hook_refuse(turn,
                    failure_local(FAILED_MESSAGE, 550, STATUS(5, 7, 1),
                                  "This message was classified as SPAM and may not be delivered"));
}

static void on_delivery_header(void *state, struct hook_turn *turn)
{
    const json_t *report = json_object_get(turn->arguments.values[0], "spam");
    if (spam_action(report) != NULL)
        spam_add_fields(report, turn->arguments.header);
    hook_pass(turn);
}

bool rspamd_start(const struct config *config, const struct plugin_config *plugin,
                  enum plugin_context context, struct buf *error)
{
    const struct toml *fixed_ip = toml_first(toml_get(plugin->options, SPAN("ip")));
    hooks_add_plugin(plugin->key, fixed_ip != NULL ? span_dup(fixed_ip->text) : NULL, free);
    if (context == CONTEXT_SENDER) {
        hook_add(HOOK_SENDER_HEADERS, on_delivery_header);
    } else {
        hook_add(HOOK_MESSAGE_STORE, on_store);
        hook_add(HOOK_MESSAGE_QUEUE, on_queue);
    }
    return true;
}
