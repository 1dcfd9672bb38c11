/* proto/dkim_key.h - a private key for DKIM, RSA (RFC 6376) or Ed25519 (RFC 8463), with the
 * contexts that sign with it. */
#ifndef GODWIT_PROTO_DKIM_KEY_H
#define GODWIT_PROTO_DKIM_KEY_H

#include <openssl/evp.h>

#include "base/buf.h"

enum { DKIM_PEM_LIMIT = 64 << 10, DKIM_REMEMBERED = 256 };
enum { MOST_KEYS_OF_A_SOURCE = 8 }; /* Each signature costs up to a few milliseconds. */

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

/* The latest signatures, so that the recipients of a message share one. It starts out zeroed. */
struct dkim_memory {
    struct dkim_remembered {
        uint64_t key_serial;
        struct buf digest, signature;
    } slots[DKIM_REMEMBERED];
};

/* Signs a digest of SHA-256 or SHA-1. The result is Base64, and lasts until the next call. It is
 * empty if the digest is neither, or if OpenSSL refuses. */
struct span dkim_memory_sign(struct dkim_memory *memory, struct dkim_key *key, struct span digest);
void dkim_memory_free(struct dkim_memory *memory);

/* For a selector that is really its record's name, a static warning. Otherwise NULL. */
const char *dkim_selector_warning(struct span selector);

const EVP_MD *dkim_digest(enum dkim_hash hash); /* NULL if this system withholds it. */

#endif
