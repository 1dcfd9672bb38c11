/* proto/header_encode.h - UTF-8 text as a header field may hold it (RFC 2047). Text must be one
 * line. The result is one line of ASCII, which may be folded at any of its spaces; none of its
 * words is too long for a line. */
#ifndef GODWIT_PROTO_HEADER_ENCODE_H
#define GODWIT_PROTO_HEADER_ENCODE_H

#include "base/buf.h"

/* Appends free text, such as a subject. Only the words that need it are encoded. */
void header_encode_text(struct span text, struct buf *out);
/* Appends it as encoded words alone, so that even what looks like one is shown as it is. */
void header_encode_all(struct span text, struct buf *out);
/* Appends a display name: as it is, in quotes or encoded. */
void header_encode_name(struct span name, struct buf *out);
/* Appends a comment with its parentheses. */
void header_encode_comment(struct span text, struct buf *out);

#endif
