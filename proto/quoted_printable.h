/* proto/quoted_printable.h - writes one line of a part as quoted-printable (RFC 2045 6.7). No line
 * that it writes opens with a dash, so none can be taken for a boundary. */
#ifndef GODWIT_PROTO_QUOTED_PRINTABLE_H
#define GODWIT_PROTO_QUOTED_PRINTABLE_H

#include "base/buf.h"

/* Both append lines of at most 76 bytes, and return how much of the text they took. If it is the
 * line's end they take all, and write no line end after it. Otherwise they leave under 100 bytes,
 * to be offered again with what follows. */
size_t quoted_printable_encode(struct span text, bool is_end, struct buf *out);
/* For text that is quoted-printable already. */
size_t quoted_printable_rewrap(struct span text, bool is_end, struct buf *out);

#endif
