/* proto/keyed_hash.h - HMAC in lower-case hex. */
#ifndef GODWIT_PROTO_KEYED_HASH_H
#define GODWIT_PROTO_KEYED_HASH_H

#include "base/buf.h"

/* Appends nothing and returns false if this system's OpenSSL withholds the algorithm. */
bool keyed_hash(const char *algorithm, const char *secret, struct span text, struct buf *out);

#endif
