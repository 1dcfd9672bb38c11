/* t/fuzz/reports.c - bounces, complaints and whatever else is sent to a return path. */
#include "proto/reply_rule.h"
#include "proto/report/report.h"
#include "t/fuzz/fuzz.h"

static bool is_one_line(const char *text)
{
    struct span line = span_of(text);
    return line.len < 1000 && span_is_utf8(line) && !span_has_control(line);
}

void fuzz(struct span input)
{
    static struct reply_rules *rules;
    if (rules == NULL)
        rules = reply_rules_parse(reply_rules_built_in, "built in");
    reply_rules_use(rules);

    struct report report = report_read(input);
    bool names_nobody = report.kind == REPORT_OTHER || report.kind == REPORT_AUTO_REPLY;
    assert((report.recipient_count == 0) == names_nobody);
    assert(report.recipient_count <= REPORT_RECIPIENT_LIMIT);
    for (size_t i = 0; i < report.recipient_count; i++) {
        const struct report_recipient *each = &report.recipients[i];
        assert(is_one_line(each->address) && is_one_line(each->reply.cause));
        assert(each->category != NULL);
        assert(!each->dead || (report.kind == REPORT_BOUNCE && each->reply.status.class == 5));
    }
    const struct report_origin *origin = &report.origin;
    assert(is_one_line(origin->return_path) && is_one_line(origin->mail_from) &&
           is_one_line(origin->envelope_id) && is_one_line(origin->delivery) &&
           is_one_line(origin->message_id));
    struct span header = buf_peek(&report.returned_header);
    assert(header.len <= REPORT_HEADER_LIMIT && is_whole_header(header));
    report_free(&report);
}
