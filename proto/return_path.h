/* proto/return_path.h - the token that names one delivery, in its return path and in a header
 * field. It is a keyed hash of what identifies the delivery, followed by a keyed hash of that. So
 * it has the same length for any id, shows nothing of the recipient, and can be checked without a
 * store. */
#ifndef GODWIT_PROTO_RETURN_PATH_H
#define GODWIT_PROTO_RETURN_PATH_H

#include "base/span.h"

#define DELIVERY_FIELD "X-Godwit-Delivery"

/* "b-" and 32 hex digits in lower case. A forwarder's SRS can wrap that and stay within 64 bytes.
 */
struct delivery_token {
    char text[sizeof "b-" + 32];
};

struct delivery_token delivery_token_make(const char *secret, const char *id, const char *seq,
                                          const char *recipient);
/* Finds a token that was made with this secret, in any case, anywhere in an address or a field. */
bool delivery_token_find(const char *secret, struct span text, struct delivery_token *token);

#endif
