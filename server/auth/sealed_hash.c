#include "server/auth/sealed_hash.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <string.h>

#include "base/base64.h"
#include "base/random.h"

enum { LONGEST = 512, WRAPPING = 16 };
enum direction { UNWRAP, WRAP };

static unsigned char key[32];
static bool has_key;

struct span sealed_hash_key(void)
{
    if (!has_key)
        random_bytes(key, sizeof key);
    has_key = true;
    return (struct span){ (const char *)key, sizeof key };
}

bool sealed_hash_use_key(struct span bytes)
{
    has_key = bytes.len == sizeof key;
    if (has_key)
        memcpy(key, bytes.ptr, sizeof key);
    return has_key;
}

/* AES key wrap (RFC 5649) needs no nonce, and notices any change. */
static bool transform(enum direction direction, struct span in, struct buf *out)
{
    unsigned char bytes[LONGEST + WRAPPING];
    int size = 0;
    EVP_CIPHER_CTX *context = must_allocate(EVP_CIPHER_CTX_new());
    bool good = has_key && in.len <= LONGEST &&
                EVP_CipherInit_ex(context, EVP_aes_256_wrap_pad(), NULL, key, NULL, direction) &&
                EVP_CipherUpdate(context, bytes, &size, (const void *)in.ptr, (int)in.len) > 0 &&
                size > 0;
    EVP_CIPHER_CTX_free(context);
    ERR_clear_error();
    if (good && direction == WRAP)
        buf_append_base64(out, bytes, (size_t)size);
    else if (good)
        buf_append(out, (struct span){ (const char *)bytes, (size_t)size });
    return good;
}

bool hash_seal(const char *hash, struct buf *sealed)
{
    return transform(WRAP, span_of(hash), sealed);
}

bool hash_unseal(const char *sealed, struct buf *hash)
{
    struct buf bytes = { 0 };
    bool good = base64_decode(span_of(sealed), &bytes) && transform(UNWRAP, buf_peek(&bytes), hash);
    buf_free(&bytes);
    return good;
}
