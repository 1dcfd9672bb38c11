#include "proto/keyed_hash.h"

#include <openssl/hmac.h>
#include <string.h>

bool keyed_hash(const char *algorithm, const char *secret, struct span text, struct buf *out)
{
    const EVP_MD *digest = EVP_get_digestbyname(algorithm);
    unsigned char hash[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    if (digest == NULL || HMAC(digest, secret, (int)strlen(secret), (const unsigned char *)text.ptr,
                               text.len, hash, &size) == NULL)
        return false;
    buf_append_hex(out, hash, size);
    return true;
}
