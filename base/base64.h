/* base/base64.h - reads Base64 (RFC 4648); buf_append_base64() writes it. White space is skipped
 * and padding is optional. No text may point into the buf that it is appended to. */
#ifndef GODWIT_BASE_BASE64_H
#define GODWIT_BASE_BASE64_H

#include "base/buf.h"

/* Each appends the bytes, or appends nothing and returns false. */
bool base64_decode(struct span text, struct buf *out);
bool base64_decode_url_too(struct span text, struct buf *out); /* '-' and '_' are digits as well. */

#endif
