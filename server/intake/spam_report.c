#include "server/intake/spam_report.h"

#include "proto/header.h"
#include "proto/line_length.h"

static const json_t *summary_value(const json_t *report, const char *key)
{
    return json_object_get(json_object_get(report, "default"), key);
}

const char *spam_action(const json_t *report)
{
    return json_string_value(summary_value(report, "action"));
}

static double spam_score(const json_t *report)
{
    return json_number_value(summary_value(report, "score"));
}

/* Makes from a reply to /checkv2 the summary that /check would have given. */
static json_t *summary_of(const json_t *reply)
{
    static const char *const keys[] = { "is_skipped", "score", "required_score", "action" };
    struct span action = json_span(json_object_get(reply, "action"));
    json_t *summary = json_pack("{sb}", "is_spam",
                                span_is(action, "reject") || span_is(action, "add header") ||
                                    span_is(action, "rewrite subject"));
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_object_set(summary, keys[i], json_object_get(reply, keys[i]));
    json_object_update_missing(summary, json_object_get(reply, "symbols"));
    return summary;
}

static json_t *tests_of(json_t *summary)
{
    json_t *tests = json_array();
    const char *name;
    json_t *symbol;
    json_object_foreach (summary, name, symbol) {
        double score = json_number_value(json_object_get(symbol, "score"));
        if (score != 0)
            json_array_append_new(tests, json_sprintf("%s=%g", name, score));
    }
    return tests;
}

json_t *spam_report_read(struct span reply)
{
    json_t *report = json_read(reply, NULL);
    if (json_is_object(report) && json_object_get(report, "default") == NULL) {
        json_object_set_new(report, "default", summary_of(report));
        json_object_del(report, "symbols");
    }
    if (spam_action(report) == NULL) {
        json_decref(report);
        return NULL;
    }
    json_object_set_new(report, "tests", tests_of(json_object_get(report, "default")));
    return report;
}

static void spam_join_tests(const json_t *report, const char *separator, struct buf *out)
{
    const json_t *tests = json_object_get(report, "tests");
    for (size_t i = 0; i < json_array_size(tests); i++) {
        buf_append_text(out, i > 0 ? separator : "");
        buf_append(out, json_span(json_array_get(tests, i)));
    }
}

struct spam_summary spam_summarise(const json_t *report)
{
    if (spam_action(report) == NULL)
        return (struct spam_summary){ 0 };
    struct buf score = { 0 }, tests = { 0 };
    buf_printf(&score, "%.2f", spam_score(report));
    spam_join_tests(report, ",", &tests);
    struct spam_summary summary = { span_dup(buf_peek(&score)), span_dup(buf_peek(&tests)) };
    buf_free(&score);
    buf_free(&tests);
    return summary;
}

void spam_summary_free(struct spam_summary *summary)
{
    free(summary->score);
    free(summary->tests);
}

void spam_mark_subject(const json_t *report, struct buf *header)
{
    struct span old = buf_peek(header);
    struct header_field subject;
    struct buf marked = { 0 };
    if (!header_find(old, "subject", &subject)) {
        buf_printf(header, "Subject: [***SPAM(%.2f)***]\r\n", spam_score(report));
        return;
    }
    size_t start = (size_t)(subject.line.ptr - old.ptr);
    buf_append(&marked, span_head(old, start));
    buf_printf(&marked, "Subject: [***SPAM(%.2f)***] ", spam_score(report));
    buf_append(&marked, subject.value);
    buf_append(&marked, span_skip(old, start + subject.line.len));
    buf_free(header);
    *header = marked;
}

/* The field is made printable, whoever wrote the report. This empties the buffer. */
static void add_field(struct buf *header, struct buf *field)
{
    for (size_t i = field->start; i < field->end; i++)
        if (field->data[i] < ' ' || field->data[i] > '~')
            field->data[i] = '?';
    append_folded_field(header, buf_peek(field));
    buf_free(field);
}

void spam_add_fields(const json_t *report, struct buf *header)
{
    struct buf field = { 0 };
    buf_printf(&field, "X-Zone-Spam-Resolution: %s", spam_action(report));
    add_field(header, &field);
    buf_printf(&field, "X-Zone-Spam-Status: %s, score=%g, required=%g, tests=[",
               json_is_true(summary_value(report, "is_spam")) ? "Yes" : "No", spam_score(report),
               json_number_value(summary_value(report, "required_score")));
    spam_join_tests(report, ", ", &field);
    buf_append_byte(&field, ']');
    add_field(header, &field);
}
