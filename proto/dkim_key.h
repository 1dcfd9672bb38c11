/* proto/dkim_key.h - a private key for DKIM, RSA (RFC 6376) or Ed25519 (RFC 8463), with the
 * contexts that sign with it. */
#ifndef GODWIT_PROTO_DKIM_KEY_H
#define GODWIT_PROTO_DKIM_KEY_H

#include <openssl/evp.h>

#include "base/buf.h"

enum { DKIM_PEM_LIMIT = 64 << 10 };

enum dkim_hash { DKIM_SHA256, DKIM_SHA1 };

struct dkim_key {
    uint64_t serial; /* No other key of this process ever has it. */
    bool is_ed25519; /* Such a key signs only with DKIM_SHA256. */
    EVP_PKEY *pair;
    EVP_PKEY_CTX *rsa[DKIM_SHA1 + 1]; /* Made when first used. */
};

/* Takes PEM, or bare Base64 of the same bytes or of a raw Ed25519 key. The caller owns the result.
 * On NULL, *problem is static text. */
struct dkim_key *dkim_key_parse(struct span pem, const char **problem);
void dkim_key_free(struct dkim_key **handle); /* Clears *handle, which may be NULL. */

/* Appends the signature of a digest, in base64. False if OpenSSL refuses. */
bool dkim_key_sign(struct dkim_key *key, enum dkim_hash hash, struct span digest, struct buf *out);

/* For a selector that is really its record's name, a static warning. Otherwise NULL. */
const char *dkim_selector_warning(struct span selector);

const EVP_MD *dkim_digest(enum dkim_hash hash); /* NULL if this system withholds it. */

#endif
