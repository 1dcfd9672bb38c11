#include "proto/quoted_printable.h"

#include <ctype.h>

enum {
    WIDTH = 75,      /* Without the '=' of a soft line break. */
    LOOK_AHEAD = 80, /* With more than this left, one line's worth cannot reach the text's end. */
    ESCAPE_SIZE = 3,
};

static bool opens_with_escape(struct span text)
{
    return text.len >= ESCAPE_SIZE && text.ptr[0] == '=' && isxdigit((unsigned char)text.ptr[1]) &&
           isxdigit((unsigned char)text.ptr[2]);
}

/* How many bytes at the front may be written as they are, and belong together. */
static size_t literal_length(struct span text, bool is_encoded)
{
    unsigned char c = (unsigned char)text.ptr[0];
    if (c == '=' && is_encoded)
        return opens_with_escape(text) ? ESCAPE_SIZE : text.len == 1;
    if (c == ' ' || c == '\t')
        return text.len > 1;
    return c > ' ' && c <= '~' && c != '=';
}

static void write_line(struct span *text, bool is_encoded, struct buf *out)
{
    static const char digits[] = "0123456789ABCDEF";
    char *line = buf_reserve(out, WIDTH);
    size_t column = 0;
    while (text->len > 0) {
        size_t literal = column == 0 && text->ptr[0] == '-' ? 0 : literal_length(*text, is_encoded);
        if (column + (literal > 0 ? literal : ESCAPE_SIZE) > WIDTH)
            break;
        for (size_t i = 0; i < literal; i++)
            line[column++] = text->ptr[i];
        if (literal == 0) {
            line[column++] = '=';
            line[column++] = digits[(unsigned char)text->ptr[0] >> 4];
            line[column++] = digits[(unsigned char)text->ptr[0] & 0xf];
        }
        *text = span_skip(*text, literal > 0 ? literal : 1);
    }
    buf_commit(out, column);
    if (text->len > 0)
        buf_append(out, SPAN("=\r\n"));
}

static size_t write_lines(struct span text, bool is_end, bool is_encoded, struct buf *out)
{
    struct span rest = text;
    while (rest.len > (is_end ? 0 : LOOK_AHEAD))
        write_line(&rest, is_encoded, out);
    return text.len - rest.len;
}

size_t quoted_printable_encode(struct span text, bool is_end, struct buf *out)
{
    return write_lines(text, is_end, false, out);
}

size_t quoted_printable_rewrap(struct span text, bool is_end, struct buf *out)
{
    struct span content = text;
    /* Blanks that end an encoded line are padding, which decoders drop. */
    while (is_end && content.len > 0 &&
           (content.ptr[content.len - 1] == ' ' || content.ptr[content.len - 1] == '\t'))
        content.len--;
    return write_lines(content, is_end, true, out) + text.len - content.len;
}
