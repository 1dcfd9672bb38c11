#include "server/intake/unqueued.h"

#include "proto/header.h"
#include "proto/header_decode.h"
#include "server/event/event.h"
#include "server/intake/spam_report.h"
#include "storage/envelope.h"

enum { LIST_LIMIT = 1024, SUBJECT_LIMIT = 128, FROM_LIMIT = 256, MD5_DIGITS = 12 };

/* Without a first item, the span's pointer is NULL and the field is left out. */
static struct span joined(const json_t *list, struct buf *out)
{
    for (size_t i = 0; i < json_array_size(list) && buf_len(out) < LIST_LIMIT; i++) {
        buf_append_text(out, i > 0 ? "," : "");
        buf_append(out, json_span(json_array_get(list, i)));
    }
    return buf_len(out) > 0 ? buf_peek(out) : (struct span){ 0 };
}

void unqueued_emit(const json_t *envelope, struct span header, int64_t body_size, bool dropped,
                   const struct failure *why)
{
    struct buf to = { 0 }, subject = { 0 }, from = { 0 }, reply = { 0 };
    header_show(header_value(header, "subject"), SUBJECT_LIMIT, &subject);
    header_show_author(header_value(header, "from"), FROM_LIMIT, &from);
    struct spam_summary spam = spam_summarise(json_object_get(envelope, "spam"));
    if (!dropped)
        buf_printf(&reply, "%d " STATUS_FORMAT " ", why->code, STATUS_ARG(why->status));
    buf_append_text(&reply, why->cause);
#define COPIED(name, key) FIELD_TEXT(name, json_get_text(envelope, key))
    event_emit(
        dropped ? "DROP" : "NOQUEUE", COPIED("id", "id"), COPIED("message-id", "messageId"),
        COPIED("from", "from"), FIELD_SPAN("to", joined(json_object_get(envelope, "to"), &to)),
        COPIED("src", "origin"), FIELD_SPAN("subject", buf_peek(&subject)),
        FIELD_INT("body", body_size),
        FIELD_SPAN("md5", span_head(span_of(json_get_text(envelope, "sourceMd5")), MD5_DIGITS)),
        FIELD_SPAN("headerFrom", buf_peek(&from)), COPIED("interface", "interface"),
        COPIED("transtype", "transtype"), COPIED("originhost", "originhost"),
        COPIED("transhost", "transhost"), COPIED("user", "user"),
        COPIED("tenant", ENVELOPE_TENANT_KEY), COPIED("tags", "tags"),
        FIELD_SPAN("auth", header_first_login(header)), FIELD_TEXT("score", spam.score),
        FIELD_TEXT("tests", spam.tests), FIELD_TEXT(dropped ? "description" : "error", why->cause),
        FIELD_SPAN("responseText", buf_peek(&reply)));
#undef COPIED
    buf_free(&to);
    spam_summary_free(&spam);
    buf_free(&subject);
    buf_free(&from);
    buf_free(&reply);
}
