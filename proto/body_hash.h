/* proto/body_hash.h - hashes a body as it streams by: its DKIM hash in the relaxed form
 * (RFC 6376 3.4.4), and if asked the MD5 of its bytes as they are. */
#ifndef GODWIT_PROTO_BODY_HASH_H
#define GODWIT_PROTO_BODY_HASH_H

#include <openssl/evp.h>

#include "base/span.h"

struct body_hash {
    EVP_MD_CTX *relaxed, *source;
    /* Held back until more text shows that they count. */
    uint64_t held_line_ends;
    bool held_space;
    bool has_text;
};

/* Either is "" if this system's OpenSSL withholds the algorithm, as it does MD5 in FIPS mode. */
struct body_digests {
    char relaxed[45];    /* Base64. */
    char source_md5[33]; /* Hex. */
};

/* algorithm is "sha256" or "sha1". */
void body_hash_init(struct body_hash *hash, const char *algorithm, bool with_md5);
/* Every line end is a CRLF. Cut anywhere. */
void body_hash_update(struct body_hash *hash, struct span bytes);
struct body_hash body_hash_copy(const struct body_hash *hash);               /* Free both. */
void body_hash_finish(struct body_hash *hash, struct body_digests *digests); /* At most once. */
void body_hash_free(struct body_hash *hash);

#endif
