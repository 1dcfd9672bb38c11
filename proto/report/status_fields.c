#include "proto/report/status_fields.h"

#include <ctype.h>
#include <string.h>

#include "proto/header.h"
#include "proto/header_split.h"
#include "proto/report/text.h"

static struct span *place_for(struct status_group *group, struct span name)
{
    return span_is(name, "Final-Recipient")      ? &group->final_recipient
           : span_is(name, "Original-Recipient") ? &group->original_recipient
           : span_is(name, "Action")             ? &group->action
           : span_is(name, "Status")             ? &group->status
           : span_is(name, "Diagnostic-Code")    ? &group->diagnostic
                                                 : NULL;
}

static bool is_whole(const struct status_group *group)
{
    return (group->final_recipient.len > 0 || group->original_recipient.len > 0) &&
           (group->action.len > 0 || group->status.len > 0 || group->diagnostic.len > 0);
}

static enum report_kind kind_of(const struct status_group *group)
{
    static struct wording success = { .regex = "^(deliver(ed|able)|relayed|expanded|success)" };
    if (span_starts(group->action, "delay"))
        return REPORT_DELAY;
    if (group->action.len > 0)
        return wording_is_in(&success, group->action) ? REPORT_OTHER : REPORT_BOUNCE;
    return span_starts(group->status, "2")   ? REPORT_OTHER
           : span_starts(group->status, "4") ? REPORT_DELAY
                                             : REPORT_BOUNCE;
}

/* Some servers do not indent the later lines of a reply. */
static void take_loose_lines(struct span *fields, struct span *value)
{
    while (fields->len > 0 && isalnum((unsigned char)fields->ptr[0]) &&
           !line_opens_field(*fields)) {
        struct span line = span_cut(fields, '\n');
        value->len = (size_t)(line.ptr + line.len - value->ptr);
    }
}

bool status_group_next(struct span *fields, struct status_group *group)
{
    *group = (struct status_group){ 0 };
    struct span rest = *fields;
    for (struct header_field field; header_next(&rest, &field); *fields = rest) {
        struct span *place = place_for(group, field.name);
        bool opens_another = place != NULL ? place->len > 0 : span_trim(field.line).len == 0;
        if (opens_another && is_whole(group))
            break;
        if (place != NULL)
            *place = field.value;
        if (place == &group->diagnostic && place->len > 0)
            take_loose_lines(&rest, place);
    }
    group->kind = kind_of(group);
    return is_whole(group);
}

static void append_code_point(struct buf *out, unsigned long point)
{
    static const unsigned char leads[] = { 0, 0xc0, 0xe0, 0xf0 };
    unsigned more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    buf_append_byte(out, (char)(leads[more] | point >> 6 * more));
    while (more-- > 0)
        buf_append_byte(out, (char)(0x80 | (point >> 6 * more & 0x3f)));
}

/* Undoes each \x{HEX} of RFC 6533 3. */
static void append_unescaped(struct buf *out, struct span text)
{
    while (text.len > 0) {
        char digits[sizeof "10FFFF}"], *end = digits;
        span_copy(digits, sizeof digits, span_starts(text, "\\x{") ? span_skip(text, 3) : SPAN(""));
        unsigned long point = strtoul(digits, &end, 16);
        bool is_escape = *end == '}' && point >= ' ' && point <= 0x10ffff;
        if (is_escape)
            append_code_point(out, point);
        else
            buf_append_byte(out, text.ptr[0]);
        text = span_skip(text, is_escape ? strlen("\\x{}") + (size_t)(end - digits) : 1);
    }
}

static bool append_address(struct buf *out, struct span value)
{
    struct span rest = value = span_head(value, REPORT_LINE_LIMIT);
    if (!span_has_any(span_cut(&rest, ';'), "@") && rest.len > 0)
        value = span_trim(rest); /* Past its type. */
    if (span_starts(value, "@") || span_starts(value, "<@"))
        span_cut(&value, ':'); /* Past a source route. */
    if (span_has_any(span_head(value, 2), "|/"))
        return false;
    struct buf plain = { 0 };
    append_unescaped(&plain, value);
    struct span address = text_first_address(buf_peek(&plain));
    buf_append(out, address);
    buf_free(&plain);
    return address.len > 0;
}

void status_group_address(const struct status_group *group, struct buf *out)
{
    if (!append_address(out, group->final_recipient))
        append_address(out, group->original_recipient);
}
