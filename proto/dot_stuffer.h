/* proto/dot_stuffer.h - turns a message into what follows DATA (RFC 5321 4.5.2), piece by piece.
 * A bare CR or LF becomes CRLF and a dot that opens a line is doubled, so nothing but
 * dot_stuffer_end() can end the message. No other byte changes. A zeroed stuffer is ready. */
#ifndef GODWIT_PROTO_DOT_STUFFER_H
#define GODWIT_PROTO_DOT_STUFFER_H

#include "base/buf.h"

struct dot_stuffer {
    bool for_bdat; /* Set by the caller: only line ends are mended, and there is no final dot. */
    bool mid_line;
    bool after_cr; /* The last piece ended in a CR, whose LF is already written. */
};

void dot_stuffer_add(struct dot_stuffer *stuffer, struct span piece, struct buf *out);
/* Ends an unfinished line, then the message. */
void dot_stuffer_end(const struct dot_stuffer *stuffer, struct buf *out);

#endif
