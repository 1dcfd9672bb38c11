#include "proto/dot_stuffer.h"

#include <string.h>

#include "proto/plain_text.h"

/* The offset of the next such byte, or the piece's length. */
static size_t find(struct span piece, size_t from, char byte)
{
    const char *found = memchr(piece.ptr + from, byte, piece.len - from);
    return found != NULL ? (size_t)(found - piece.ptr) : piece.len;
}

void dot_stuffer_add(struct dot_stuffer *stuffer, struct span piece, struct buf *out)
{
    if (piece.len == 0)
        return;
    if (stuffer->after_cr && piece.ptr[0] == '\n')
        piece = span_skip(piece, 1);
    stuffer->after_cr = piece.len > 0 && piece.ptr[piece.len - 1] == '\r';

    /* Lines that need no change are copied in one run. */
    size_t copied = 0;
    size_t cr = find(piece, 0, '\r');
    size_t lf = find(piece, 0, '\n');
    for (size_t at = 0; at < piece.len;) {
        if (!stuffer->for_bdat && !stuffer->mid_line && piece.ptr[at] == '.') {
            buf_append(out, span_skip(span_head(piece, at + 1), copied));
            copied = at;
        }
        at += plain_text_length(span_skip(piece, at));
        cr = cr < at ? find(piece, at, '\r') : cr;
        lf = lf < at ? find(piece, at, '\n') : lf;
        size_t end = cr < lf ? cr : lf;
        stuffer->mid_line = end == piece.len;
        if (stuffer->mid_line)
            break;
        if (lf == cr + 1 && lf < piece.len) {
            at = lf + 1;
        } else {
            buf_append(out, span_skip(span_head(piece, end), copied));
            buf_append(out, SPAN("\r\n"));
            at = copied = end + 1;
        }
    }
    buf_append(out, span_skip(piece, copied));
}

void dot_stuffer_end(const struct dot_stuffer *stuffer, struct buf *out)
{
    if (stuffer->mid_line)
        buf_append(out, SPAN("\r\n"));
    if (!stuffer->for_bdat)
        buf_append(out, SPAN(".\r\n"));
}
