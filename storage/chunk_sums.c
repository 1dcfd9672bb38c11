#include "storage/chunk_sums.h"

#include <openssl/evp.h>

#include "storage/bson_json.h"

enum { SUM_DIGITS = 8 };

/* GMAC with a public key is only a checksum. Processors compute it three times as fast as zlib's
 * CRC-32, and five times as fast as SHA-256. */
static void append_sum(struct buf *out, struct span chunk)
{
    static const unsigned char key[16], nonce[12];
    unsigned char tag[SUM_DIGITS / 2] = { 0 };
    int len;
    EVP_CIPHER_CTX *gcm = must_allocate(EVP_CIPHER_CTX_new());
    if (!EVP_EncryptInit_ex(gcm, EVP_aes_128_gcm(), NULL, key, nonce) ||
        !EVP_EncryptUpdate(gcm, NULL, &len, (const unsigned char *)chunk.ptr, (int)chunk.len) ||
        !EVP_EncryptFinal_ex(gcm, tag, &len) ||
        !EVP_CIPHER_CTX_ctrl(gcm, EVP_CTRL_GCM_GET_TAG, sizeof tag, tag))
        must_allocate(NULL);
    EVP_CIPHER_CTX_free(gcm);
    buf_printf(out, "%02x%02x%02x%02x", tag[0], tag[1], tag[2], tag[3]);
}

void chunk_sums_set(struct buf *sums, int64_t number, struct span chunk)
{
    buf_truncate(sums, (size_t)number * SUM_DIGITS);
    append_sum(sums, chunk);
}

void chunk_sums_attach(struct span envelope, struct span sums, struct buf *out)
{
    bson_t *copy = must_allocate(bson_new_from_data((const uint8_t *)envelope.ptr, envelope.len));
    bson_append_utf8(copy, CHUNK_SUMS_KEY, -1, sums.ptr, (int)sums.len);
    bson_move_out(copy, out);
}

bool chunk_sums_match(struct span envelope, int64_t number, struct span chunk)
{
    bson_iter_t found;
    if (!bson_find(envelope, CHUNK_SUMS_KEY, &found) || !BSON_ITER_HOLDS_UTF8(&found))
        return true;
    uint32_t len;
    const char *sums = bson_iter_utf8(&found, &len);
    struct span recorded = span_skip((struct span){ sums, len }, (size_t)number * SUM_DIGITS);
    struct buf sum = { 0 };
    append_sum(&sum, chunk);
    bool same = span_equal(span_head(recorded, SUM_DIGITS), buf_peek(&sum));
    buf_free(&sum);
    return same;
}
