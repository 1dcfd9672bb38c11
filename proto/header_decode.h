/* proto/header_decode.h - a header field's value as a person would read it. */
#ifndef GODWIT_PROTO_HEADER_DECODE_H
#define GODWIT_PROTO_HEADER_DECODE_H

#include "base/buf.h"

/* Appends the value unfolded, with its encoded words (RFC 2047) in UTF-8. Words that cannot be
 * decoded stay as they are, and other bytes are not checked. */
void header_decode(struct span value, struct buf *out);
/* The same for the display name of the last entry in `before`, which is the text of an address list
 * up to an address. Quotes and comments are dropped. */
void header_decode_name(struct span before, struct buf *out);
/* Appends at most `limit` bytes of the decoded value, in whole characters. Bare bytes that are not
 * UTF-8 are taken for Windows-1252. */
void header_show(struct span value, size_t limit, struct buf *out);
/* The same for a From field, but it cuts a long name and not the address after it. */
void header_show_author(struct span value, size_t limit, struct buf *out);
/* Appends the bytes in UTF-8, or appends nothing and returns false. */
bool charset_to_utf8(struct span charset, struct span bytes, struct buf *out);
void charsets_load_common(void); /* For a process that will not be able to open files. */

#endif
