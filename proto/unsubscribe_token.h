/* proto/unsubscribe_token.h - the end of an unsubscription link. It holds all that is needed to act
 * on it, sealed with AES-SIV. So it needs no record and never expires, cannot be read or forged
 * without the secret, and is the same on every attempt. */
#ifndef GODWIT_PROTO_UNSUBSCRIBE_TOKEN_H
#define GODWIT_PROTO_UNSUBSCRIBE_TOKEN_H

#include "base/buf.h"

#define UNSUBSCRIBE_PATH "/u/"

enum { UNSUBSCRIBE_URL_LIMIT = 970 }; /* Its header field must fit on one line. */

/* None is NULL. */
struct unsubscription {
    const char *owner, *list, *recipient, *id, *seq;
};

/* Appends URL-safe Base64. False if this system's OpenSSL withholds the cipher. */
bool unsubscribe_token_make(const char *secret, const struct unsubscription *what, struct buf *out);
/* The result points into `plain`, which starts empty. */
bool unsubscribe_token_read(const char *secret, struct span token, struct buf *plain,
                            struct unsubscription *what);

#endif
