#include "proto/report/report.h"

#include "proto/header.h"
#include "proto/header_split.h"
#include "proto/report/diagnosis.h"
#include "proto/report/feedback.h"
#include "proto/report/kind.h"
#include "proto/report/status_fields.h"
#include "proto/report/text.h"

enum { FULLY_READ_RECIPIENTS = 10 };

const char *report_kind_name(enum report_kind kind)
{
    static const char *const names[] = { [REPORT_OTHER] = "other",
                                         [REPORT_BOUNCE] = "bounce",
                                         [REPORT_DELAY] = "delay",
                                         [REPORT_COMPLAINT] = "complaint",
                                         [REPORT_AUTO_REPLY] = "auto-reply" };
    return names[kind];
}

static struct report_recipient *add_recipient(struct report *report, struct span address)
{
    report->recipients =
        xreallocarray(report->recipients, report->recipient_count + 1, sizeof *report->recipients);
    struct report_recipient *recipient = &report->recipients[report->recipient_count++];
    *recipient = (struct report_recipient){ .address = text_dup_line(address) };
    return recipient;
}

static bool is_listed(const struct report *report, struct span address)
{
    for (size_t i = 0; i < report->recipient_count; i++)
        if (text_same_address(span_of(report->recipients[i].address), address))
            return true;
    return false;
}

/* For a report that names nobody. Among several addresses any choice would be a guess. */
static struct span sole_addressee(const struct report_parts *parts)
{
    struct span returned = buf_peek(&parts->returned), to = header_value(returned, "To"), address;
    bool is_sole = text_next_address(&to, &address) && header_value(returned, "Cc").len == 0;
    for (struct span other; is_sole && text_next_address(&to, &other);)
        is_sole = text_same_address(address, other);
    return is_sole ? address : SPAN("");
}

static bool read_complaint(struct report *report, const struct report_parts *parts)
{
    struct passages named = { 0 };
    const char *category;
    if (!feedback_read(parts, &category, &named))
        return false;
    if (category == NULL)
        return true;
    report->kind = REPORT_COMPLAINT;
    if (named.count == 0)
        passages_add(&named, sole_addressee(parts));
    for (size_t i = 0; i < named.count; i++)
        add_recipient(report, named.items[i].address)->category = category;
    return true;
}

/* What the text says before it names anyone is no reason for one recipient among several, unless
 * it says nothing else of them. */
static struct evidence evidence_in_text(const struct report *report,
                                        const struct report_parts *parts,
                                        const struct passages *passages, struct span passage)
{
    bool is_alone = passages->count <= 1;
    bool is_bare = !span_has_any(span_trim(passage), " ");
    return (struct evidence){ .passage = passage,
                              .shared = is_alone || is_bare ? passages->preamble : SPAN(""),
                              .subject = is_alone ? buf_peek(&parts->subject) : SPAN(""),
                              .is_delay = report->kind == REPORT_DELAY,
                              .is_one_of_many = report->recipient_count >= FULLY_READ_RECIPIENTS };
}

/* False if the fields tell of no recipient. */
static bool read_status_fields(struct report *report, const struct report_parts *parts,
                               struct span fields)
{
    struct status_group groups[REPORT_RECIPIENT_LIMIT];
    size_t count = 0;
    while (count < COUNT_OF(groups) && status_group_next(&fields, &groups[count]))
        count++;
    if (count == 0)
        return false;
    report->kind = REPORT_OTHER;
    struct buf addresses[REPORT_RECIPIENT_LIMIT] = { 0 };
    struct passage *own[REPORT_RECIPIENT_LIMIT];
    struct passages passages = { 0 };
    for (size_t i = 0; i < count; i++) {
        if (groups[i].kind == REPORT_BOUNCE || report->kind == REPORT_OTHER)
            report->kind = groups[i].kind;
        status_group_address(&groups[i], &addresses[i]);
        own[i] = passages_add(&passages, buf_peek(&addresses[i]));
    }
    passages_read(&passages, parts);
    for (size_t i = 0; i < count && report->kind != REPORT_OTHER; i++) {
        if (groups[i].kind != report->kind || is_listed(report, own[i]->address))
            continue;
        struct evidence evidence =
            evidence_in_text(report, parts, &passages, buf_peek(&own[i]->text));
        evidence.status = groups[i].status;
        evidence.diagnostic = groups[i].diagnostic;
        bool is_unnamed = count == 1 && own[i]->address.len == 0;
        diagnose(&evidence,
                 add_recipient(report, is_unnamed ? sole_addressee(parts) : own[i]->address));
    }
    passages_free(&passages);
    for (size_t i = 0; i < count; i++)
        buf_free(&addresses[i]);
    return true;
}

static void read_free_text(struct report *report, const struct report_parts *parts)
{
    struct passages passages = { 0 };
    struct span failed = header_value(buf_peek(&parts->header), "X-Failed-Recipients");
    for (struct span address; text_next_address(&failed, &address);)
        passages_add(&passages, address);
    passages_read(&passages, parts);
    if (passages.count == 0)
        passages_add(&passages, sole_addressee(parts));
    for (const struct passage *each = passages.items; each < passages.items + passages.count;
         each++) {
        struct evidence evidence =
            evidence_in_text(report, parts, &passages, buf_peek(&each->text));
        diagnose(&evidence, add_recipient(report, each->address));
    }
    passages_free(&passages);
}

static void read_origin(struct report *report, const struct report_parts *parts)
{
    struct span returned = buf_peek(&parts->returned), fields = buf_peek(&parts->fields);
    report->origin = (struct report_origin){
        .return_path = text_dup_line(text_first_address(header_value(returned, "Return-Path"))),
        .mail_from = text_dup_line(text_first_address(header_value(fields, "Original-Mail-From"))),
        .envelope_id = text_dup_line(header_value(fields, "Original-Envelope-Id")),
        .delivery = text_dup_line(header_value(returned, DELIVERY_FIELD)),
        .message_id = text_dup_line(header_value(returned, "Message-ID")),
    };
    for (struct header_field field; header_next(&returned, &field);) {
        /* Each LF gains a CR, so a field at most doubles. */
        if (!line_opens_field(field.line) ||
            buf_len(&report->returned_header) + 2 * field.line.len > REPORT_HEADER_LIMIT)
            continue;
        for (struct span lines = field.line; lines.len > 0;) {
            buf_append(&report->returned_header, span_cut(&lines, '\n'));
            buf_append(&report->returned_header, SPAN("\r\n"));
        }
    }
}

struct report report_read(struct span message)
{
    struct report report = { .kind = REPORT_OTHER };
    struct report_parts parts = report_parts_read(message);
    read_origin(&report, &parts);
    if (!parts.is_receipt && !read_complaint(&report, &parts) &&
        !read_status_fields(&report, &parts, buf_peek(&parts.fields))) {
        report.kind = kind_by_wording(&parts);
        /* Where the MIME is broken, the fields are among the text. */
        if ((report.kind == REPORT_BOUNCE || report.kind == REPORT_DELAY) &&
            !read_status_fields(&report, &parts, buf_peek(&parts.text)))
            read_free_text(&report, &parts);
    }
    report_parts_free(&parts);
    return report;
}

void report_free(struct report *report)
{
    for (size_t i = 0; i < report->recipient_count; i++)
        free(report->recipients[i].address);
    free(report->recipients);
    free(report->origin.return_path);
    free(report->origin.mail_from);
    free(report->origin.envelope_id);
    free(report->origin.delivery);
    free(report->origin.message_id);
    buf_free(&report->returned_header);
    *report = (struct report){ 0 };
}
