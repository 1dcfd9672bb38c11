#include "proto/report/decode.h"

#include <string.h>

#include "base/base64.h"
#include "base/hex.h"
#include "proto/header_decode.h"
#include "proto/header_split.h"

static void append_lines(struct span text, struct buf *out)
{
    for (size_t i = 0; i < text.len; i++) {
        char c = text.ptr[i];
        if (c == '\r') {
            /* A program that adds a CR to each line may have met lines that had one. */
            struct span next = span_skip(text, i + 1);
            if (!span_starts(next, "\n") && !span_starts(next, "\r\n"))
                buf_append_byte(out, '\n');
        } else if (c != '\0') {
            buf_append_byte(out, c);
        }
    }
}

void decode_saved_message(struct span message, struct buf *out)
{
    struct buf narrow = { 0 };
    if ((span_starts(message, "\xff\xfe") || span_starts(message, "\xfe\xff")) &&
        charset_to_utf8(SPAN("UTF-16"), message, &narrow))
        message = buf_peek(&narrow);
    if (span_starts(message, "\xef\xbb\xbf"))
        message = span_skip(message, 3);
    append_lines(span_trim(message), out);
    buf_append_byte(out, '\n');
    struct span text = buf_peek(out);
    if ((span_starts(text, "From ") || span_starts(text, ">From ")) && !line_opens_field(text))
        buf_consume(out, span_cut(&text, '\n').len + 1);
    buf_free(&narrow);
}

static void undo_quoted_printable(struct span text, struct buf *out)
{
    for (size_t i = 0; i < text.len; i++) {
        int byte = text.ptr[i] == '=' ? hex_byte(span_skip(text, i + 1)) : -1;
        if (byte >= 0) {
            buf_append_byte(out, (char)byte);
            i += 2;
        } else if (span_starts(span_skip(text, i), "=\n")) {
            i++;
        } else {
            buf_append_byte(out, text.ptr[i]);
        }
    }
}

/* Servers cut returned mail short and add footers, so the lines before a bad one still count. Some
 * call plain text Base64. */
static void undo_base64(struct span text, struct buf *out)
{
    if (base64_decode(text, out))
        return;
    for (struct span rest = text; rest.len > 0 && base64_decode(span_cut(&rest, '\n'), out);)
        continue;
    if (buf_len(out) == 0)
        buf_append(out, text);
}

static bool tag_breaks_line(struct span tag)
{
    static const char *const names[] = { "br", "p", "/p", "div", "/div", "tr", "li" };
    struct span name = span_cut(&tag, ' ');
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (span_is(name, names[i]))
            return true;
    return span_is(name, "br/");
}

static void append_without_entities(struct span text, struct buf *out)
{
    static const struct {
        const char *name;
        char character;
    } entities[] = { { "&lt;", '<' },   { "&gt;", '>' },   { "&amp;", '&' }, { "&quot;", '"' },
                     { "&#39;", '\'' }, { "&nbsp;", ' ' }, { "&#64;", '@' } };
    while (text.len > 0) {
        char c = text.ptr[0];
        size_t length = 1;
        for (size_t i = 0; text.ptr[0] == '&' && i < COUNT_OF(entities); i++) {
            if (span_starts(text, entities[i].name)) {
                c = entities[i].character;
                length = strlen(entities[i].name);
            }
        }
        buf_append_byte(out, c);
        text = span_skip(text, length);
    }
}

static void strip_html(struct span html, struct buf *out)
{
    for (bool is_style = false; html.len > 0;) {
        struct span text = span_cut(&html, '<'), tag = span_cut(&html, '>');
        if (!is_style)
            append_without_entities(text, out);
        is_style = span_starts(tag, "style");
        buf_append_byte(out, tag_breaks_line(tag) ? '\n' : ' ');
    }
}

void decode_part(const struct mime_header *header, struct span body, struct buf *out)
{
    struct buf bytes = { 0 }, charset = { 0 }, utf8 = { 0 }, stripped = { 0 };
    if (header->encoding == MIME_BASE64)
        undo_base64(body, &bytes);
    else if (header->encoding == MIME_QUOTED_PRINTABLE)
        undo_quoted_printable(body, &bytes);
    else
        buf_append(&bytes, body);

    struct span text = buf_peek(&bytes);
    /* Japanese servers often leave this charset undeclared. */
    if (text.len > 0 && memmem(text.ptr, text.len, "\x1b$B", 3) != NULL)
        buf_append_text(&charset, "ISO-2022-JP");
    else if (!span_is_utf8(text))
        mime_header_append_parameter(header, "charset", &charset);
    if (charset_to_utf8(buf_peek(&charset), text, &utf8))
        text = buf_peek(&utf8);
    if (span_is(header->type, "text/html")) {
        strip_html(text, &stripped);
        text = buf_peek(&stripped);
    }
    append_lines(text, out);
    buf_free(&bytes);
    buf_free(&charset);
    buf_free(&utf8);
    buf_free(&stripped);
}
