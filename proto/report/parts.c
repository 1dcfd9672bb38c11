#include "proto/report/parts.h"

#include <string.h>

#include "proto/header.h"
#include "proto/header_decode.h"
#include "proto/header_split.h"
#include "proto/report/decode.h"
#include "proto/report/report.h"
#include "proto/report/text.h"

enum {
    TEXT_LIMIT = 32 << 10,
    FIELDS_LIMIT = 128 << 10,
    BOUNDARY_LIMIT = 8,
    PART_LIMIT = 32,
    HEADING_LIMIT = 200,
};

struct reader {
    struct report_parts parts;
    struct buf html; /* As text. It is used only if there is no other. */
    struct buf boundaries[BOUNDARY_LIMIT];
    size_t boundary_count;
};

static void append_within(struct buf *out, struct span more, size_t limit)
{
    buf_append(out, span_head(more, limit - buf_len(out)));
}

/* A header ends at an empty line, or where the text begins without one. A parameter that has lost
 * its indentation still belongs to it. */
static struct span take_header(struct span *rest)
{
    struct span all = *rest;
    for (bool continues = false; rest->len > 0;) {
        struct span after = *rest, line = span_cut(&after, '\n'), words = span_trim(line);
        if (words.len == 0 || !(continues || words.ptr > line.ptr || line_opens_field(line))) {
            /* One stray line does not end a header that goes on after it. */
            bool goes_on =
                line_opens_field(after) || span_starts(after, " ") || span_starts(after, "\t");
            if (words.len == 0 || rest->ptr == all.ptr || !goes_on)
                break;
        }
        continues = words.ptr[words.len - 1] == ';';
        *rest = after;
    }
    return span_head(all, all.len - rest->len);
}

static void keep_returned_header(struct reader *reader, struct span message)
{
    message = span_trim(message);
    if (!line_opens_field(message))
        span_cut(&message, '\n'); /* An mbox line. */
    if (buf_len(&reader->parts.returned) == 0)
        append_within(&reader->parts.returned, take_header(&message), REPORT_HEADER_LIMIT);
}

static bool opens_with_any(struct span line, const char *const *names)
{
    while (*names != NULL && !span_starts(line, *names))
        names++;
    return *names != NULL;
}

/* Where the text goes on to quote the message, or its end. Some servers quote a few fields before
 * they give the reason, so ordinary fields count only under a heading or after an address. */
static const char *find_returned_message(struct span text)
{
    static const char *const trace[] = {
        "Received:", "Return-Path:",       "X-Received:", "DKIM-Signature:",
        "ARC-Seal:", (DELIVERY_FIELD ":"), NULL
    };
    static const char *const ordinary[] = { "From:",       "To:",           "Subject:", "Date:",
                                            "Message-ID:", "MIME-Version:", NULL };
    static struct wording heading = {
        .regex = "original|\\bcopy of|returned|unsent|undelivered|follows|below|forwarded"
    };
    const char *run = NULL; /* The start of the fields that this line is among. */
    struct span above = SPAN("");
    bool address_seen = false;
    for (struct span rest = text; rest.len > 0;) {
        struct span line = span_cut(&rest, '\n'), words = span_trim(line);
        bool is_ordinary = opens_with_any(line, ordinary);
        if (is_ordinary || opens_with_any(line, trace)) {
            run = run != NULL ? run : line.ptr;
            if (!is_ordinary || (address_seen && span_starts(line, "M")) ||
                wording_is_in(&heading, span_head(above, HEADING_LIMIT)))
                return run;
        } else if (run == NULL || words.len == 0 ||
                   (words.ptr == line.ptr && !line_opens_field(line))) {
            run = NULL;
            above = words.len > 0 ? words : above;
            address_seen |= span_has_any(line, "@");
        }
    }
    return text.ptr + text.len;
}

static void read_text(struct reader *reader, struct span text, struct buf *out)
{
    if (text.len == 0)
        return;
    struct span own = text_before(text, find_returned_message(span_head(text, TEXT_LIMIT)));
    append_within(out, own, TEXT_LIMIT);
    append_within(out, SPAN("\n\n"), TEXT_LIMIT);
    if (own.len < text.len)
        keep_returned_header(reader, span_skip(text, own.len));
}

static void add_boundary(struct reader *reader, struct span boundary)
{
    if (boundary.len > 0 && reader->boundary_count < BOUNDARY_LIMIT)
        buf_append(&reader->boundaries[reader->boundary_count++], boundary);
}

static void read_part(struct reader *reader, struct span header, struct span body)
{
    struct mime_header mime = mime_header_read(header);
    struct span subtype = mime.type, type = span_cut(&subtype, '/');
    if (span_starts(subtype, "global-"))
        subtype = span_skip(subtype, strlen("global-"));
    struct buf content = { 0 };
    if (span_is(type, "multipart")) {
        read_text(reader, body, &reader->parts.text);
    } else if (type.len == 0 || span_is(type, "text") || span_is(type, "message")) {
        decode_part(&mime, body, &content);
        struct span text = buf_peek(&content);
        if (span_is(subtype, "delivery-status") || span_is(subtype, "feedback-report"))
            append_within(&reader->parts.fields, text, FIELDS_LIMIT);
        else if (span_is(subtype, "disposition-notification"))
            reader->parts.is_receipt = true;
        else if (span_is(type, "message") || span_starts(subtype, "rfc822"))
            keep_returned_header(reader, text);
        else
            read_text(reader, text, span_is(subtype, "html") ? &reader->html : &reader->parts.text);
    }
    buf_free(&content);
}

/* A boundary that was never declared shows by the part's header below it. */
static bool is_boundary(struct reader *reader, struct span line, struct span below, bool may_guess)
{
    line = span_trim(line);
    if (!span_starts(line, "--"))
        return false;
    line = span_skip(line, 2);
    for (size_t i = 0; i < reader->boundary_count; i++) {
        struct span known = buf_peek(&reader->boundaries[i]), end = span_skip(line, known.len);
        if (span_equal(span_head(line, known.len), known) && (end.len == 0 || span_is(end, "--")))
            return true;
    }
    if (!may_guess || !span_starts(below, "Content-"))
        return false;
    add_boundary(reader, line);
    return true;
}

/* Takes the lines up to the next boundary, and moves *rest past that. */
static struct span take_section(struct reader *reader, struct span *rest, bool may_guess)
{
    struct span all = *rest;
    while (rest->len > 0) {
        struct span line = span_cut(rest, '\n');
        if (is_boundary(reader, line, *rest, may_guess))
            return text_before(all, line.ptr);
        /* The boundaries of a message that is quoted in the text are not the report's. */
        may_guess &= !span_starts(line, "Received:") && !span_starts(line, "MIME-Version:");
    }
    return all;
}

static void read_parts(struct reader *reader, struct span header, struct span rest)
{
    for (size_t count = 0; count < PART_LIMIT; count++) {
        struct mime_header mime = mime_header_read(header);
        struct buf boundary = { 0 };
        mime_header_append_parameter(&mime, "boundary", &boundary);
        add_boundary(reader, buf_peek(&boundary));
        buf_free(&boundary);
        bool is_returned =
            span_starts(mime.type, "message/rfc822") || span_is(mime.type, "message/global");
        read_part(reader, header, take_section(reader, &rest, !is_returned));
        if (rest.len == 0)
            return;
        header =
            span_starts(rest, "Content-") || span_starts(rest, "MIME-") || span_starts(rest, "X-")
                ? take_header(&rest)
                : SPAN("");
    }
}

struct report_parts report_parts_read(struct span message)
{
    struct reader reader = { 0 };
    struct report_parts *parts = &reader.parts;
    struct buf lines = { 0 };
    decode_saved_message(span_head(message, REPORT_READ_LIMIT), &lines);
    struct span body = buf_peek(&lines), header = take_header(&body);
    append_within(&parts->header, header, REPORT_HEADER_LIMIT);
    header_decode(span_head(header_value(header, "Subject"), REPORT_LINE_LIMIT), &parts->subject);
    read_parts(&reader, header, body);
    if (span_trim(buf_peek(&parts->text)).len == 0) {
        buf_clear(&parts->text);
        buf_append(&parts->text, buf_peek(&reader.html));
    }
    for (size_t i = 0; i < reader.boundary_count; i++)
        buf_free(&reader.boundaries[i]);
    buf_free(&reader.html);
    buf_free(&lines);
    return reader.parts;
}

void report_parts_free(struct report_parts *parts)
{
    buf_free(&parts->header);
    buf_free(&parts->subject);
    buf_free(&parts->text);
    buf_free(&parts->fields);
    buf_free(&parts->returned);
}
