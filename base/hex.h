/* base/hex.h - reads bytes that are written as two hex digits, in either case. No text may point
 * into the buf that it is appended to. */
#ifndef GODWIT_BASE_HEX_H
#define GODWIT_BASE_HEX_H

#include "base/buf.h"

int hex_byte(struct span text);                     /* The one that opens text, or -1. */
bool hex_decode(struct span text, struct buf *out); /* False unless all of it is such pairs. */
/* Undoes each "%XX". Any other '%' stays. */
void percent_decode(struct span text, struct buf *out);
void percent_encode(struct span text, struct buf *out); /* All but what RFC 3986 leaves free. */

#endif
