#include "proto/reply.h"

#include <string.h>

enum { CODE_SIZE = 3 };

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool fits_head(char c, size_t column)
{
    if (column == 0)
        return c >= '2' && c <= '5';
    return column < CODE_SIZE ? is_digit(c) : c == ' ' || c == '-' || c == '\r';
}

static int code_of(const char *digits)
{
    return (digits[0] - '0') * 100 + (digits[1] - '0') * 10 + (digits[2] - '0');
}

static bool read_part(struct reply_parser *parser, struct span part)
{
    for (size_t i = 0; i < part.len && parser->column < sizeof parser->head; i++) {
        if (!fits_head(part.ptr[i], parser->column))
            return false;
        parser->head[parser->column++] = part.ptr[i];
    }
    /* The last byte is for the LF of a line that was cut. */
    if (parser->kept < REPLY_KEPT) {
        part = span_head(part, REPLY_KEPT - 1 - parser->kept);
        memcpy(parser->lines + parser->kept, part.ptr, part.len);
        parser->kept += part.len;
    }
    return true;
}

static void end_line(struct reply_parser *parser)
{
    parser->column = 0;
    if (parser->kept == REPLY_KEPT)
        return;
    if (parser->lines[parser->kept - 1] == '\r')
        parser->kept--;
    parser->lines[parser->kept++] = '\n';
}

enum reply_result reply_parse(struct reply_parser *parser, struct span *input, struct reply *out)
{
    while (input->len > 0) {
        size_t offered = input->len;
        struct span part = span_cut(input, '\n');
        parser->read += offered - input->len;
        if (parser->read > REPLY_LIMIT || !read_part(parser, part))
            return REPLY_MALFORMED;
        if (part.len == offered)
            break;
        if (parser->column < CODE_SIZE)
            return REPLY_MALFORMED;
        bool continued = parser->column > CODE_SIZE && parser->head[CODE_SIZE] == '-';
        end_line(parser);
        if (!continued) {
            *out = (struct reply){ code_of(parser->head), { parser->lines, parser->kept } };
            parser->read = parser->kept = 0;
            return REPLY_COMPLETE;
        }
    }
    return REPLY_NEED_MORE;
}

struct span reply_next_text(struct span *lines)
{
    return span_trim(span_skip(span_cut(lines, '\n'), CODE_SIZE + 1));
}

static bool has_code(struct span line, int code)
{
    return line.len >= CODE_SIZE && code_of(line.ptr) == code;
}

static bool read_status_part(struct span digits, unsigned short *part)
{
    uint64_t number;
    if (digits.len > 3 || !span_to_u64(digits, &number))
        return false;
    *part = (unsigned short)number;
    return true;
}

/* Moves *text past the status that opens it, if one does. */
static bool take_status(struct span *text, struct enhanced_status *status)
{
    struct span rest = *text;
    struct span word = span_cut(&rest, ' ');
    if (!read_status_part(span_cut(&word, '.'), &status->class) ||
        !read_status_part(span_cut(&word, '.'), &status->subject) ||
        !read_status_part(word, &status->detail) ||
        (status->class != 2 && status->class != 4 && status->class != 5))
        return false;
    *text = rest;
    return true;
}

/* In the class of the code. X.0.0 if the reply has none. */
static struct enhanced_status reply_status(const struct reply *reply)
{
    unsigned short class = (unsigned short)(reply->code / 100);
    for (struct span lines = reply->lines; lines.len > 0;) {
        bool counts = has_code(lines, reply->code);
        struct span text = reply_next_text(&lines);
        struct enhanced_status status;
        if (counts && take_status(&text, &status))
            return STATUS(class, status.subject, status.detail);
    }
    return STATUS(class, 0, 0);
}

static size_t append_words(char *line, size_t size, size_t len, struct span text)
{
    bool gap = len > 0;
    for (size_t i = 0; i < text.len && len + 2 < size; i++) {
        if ((unsigned char)text.ptr[i] <= ' ') {
            gap = true;
            continue;
        }
        if (gap)
            line[len++] = ' ';
        line[len++] = text.ptr[i];
        gap = false;
    }
    return len;
}

struct failure reply_to_failure(const struct reply *reply, enum failure_scope scope)
{
    struct failure failure = {
        .scope = scope, .code = reply->code, .status = reply_status(reply), .from_peer = true
    };
    char line[sizeof failure.cause];
    struct span lines = reply->lines;
    int first_code = code_of(lines.ptr);
    size_t len = append_words(line, sizeof line, 0, span_cut(&lines, '\n'));
    while (lines.len > 0) {
        struct span text =
            has_code(lines, first_code) ? reply_next_text(&lines) : span_cut(&lines, '\n');
        take_status(&text, &(struct enhanced_status){ 0 });
        len = append_words(line, sizeof line, len, text);
    }
    failure_set_cause(&failure, (struct span){ line, len });
    return failure;
}
