/* proto/line_length.h - the limit on a message's lines (RFC 5322 2.1.1). Line ends are CRLF. */
#ifndef GODWIT_PROTO_LINE_LENGTH_H
#define GODWIT_PROTO_LINE_LENGTH_H

#include "base/buf.h"

enum { LINE_LIMIT = 998 }; /* Without the CRLF. */

/* False if a line is over the limit. *column starts at 0 and carries over between pieces. */
bool lines_fit(size_t *column, struct span bytes);
/* Where to break a line that is longer than `most` bytes: at its last space within them, or else
 * between two characters. Never in the first half. */
size_t line_break_position(struct span line, size_t most);

/* Appends a header field and a CRLF, with its over-long lines folded at white space. Where a word
 * is too long for that, the result is false: a Subject is then encoded, and another field gains a
 * space, if possible between the items of a list. */
bool append_folded_field(struct buf *out, struct span field);
/* The same for each field of a header as in proto/header.h, but for those under a signature. */
bool header_fold(struct span header, struct buf *out);
/* Whether a DKIM or ARC signature in the header names that field, be it present or not. */
bool header_signs(struct span header, const char *name);

#endif
