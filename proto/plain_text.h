/* proto/plain_text.h - skips quickly over the text that SMTP carries as it is. */
#ifndef GODWIT_PROTO_PLAIN_TEXT_H
#define GODWIT_PROTO_PLAIN_TEXT_H

#include "base/span.h"

/* How many bytes at the front are sure to hold no bare CR or LF, and no line end before a dot.
 * It may count too few. It never splits a CRLF, and always leaves the last byte. */
size_t plain_text_length(struct span text);

#endif
