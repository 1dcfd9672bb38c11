#include "proto/body_hash.h"

#include <string.h>

#include "base/alloc.h"

/* Fetching costs more than hashing a short body, so *cached lasts as long as the process. */
static EVP_MD_CTX *start_digest(EVP_MD **cached, const char *name)
{
    if (*cached == NULL)
        *cached = EVP_MD_fetch(NULL, name, NULL);
    EVP_MD_CTX *digest = must_allocate(EVP_MD_CTX_new());
    if (*cached != NULL && EVP_DigestInit_ex2(digest, *cached, NULL))
        return digest;
    EVP_MD_CTX_free(digest);
    return NULL;
}

static void feed(EVP_MD_CTX *digest, struct span bytes)
{
    if (digest != NULL)
        EVP_DigestUpdate(digest, bytes.ptr, bytes.len);
}

static unsigned finish_digest(EVP_MD_CTX *digest, unsigned char sum[EVP_MAX_MD_SIZE])
{
    unsigned size = 0;
    return digest != NULL && EVP_DigestFinal_ex(digest, sum, &size) ? size : 0;
}

void body_hash_init(struct body_hash *hash, const char *algorithm, bool with_md5)
{
    static EVP_MD *sha1;
    static EVP_MD *sha256;
    static EVP_MD *md5;
    *hash = (struct body_hash){
        .relaxed = span_is(span_of(algorithm), "sha1") ? start_digest(&sha1, "SHA1")
                                                       : start_digest(&sha256, "SHA256"),
        .source = with_md5 ? start_digest(&md5, "MD5") : NULL,
    };
}

/* A tab, or a space before more white space. Has no branch, so that loops over it vectorise. */
static inline unsigned char may_change(const unsigned char *at)
{
    return (unsigned char)((at[0] == '\t') | ((at[0] == ' ') & (at[1] <= ' ')));
}

/* The text, which opens bytes, for as long as the relaxed form leaves it as it is. */
static struct span unchanged_run(struct span bytes)
{
    enum { BLOCK = 64 };
    const unsigned char *text = (const unsigned char *)bytes.ptr;
    size_t len = 0;
    for (; len + BLOCK < bytes.len; len += BLOCK) {
        unsigned char found = 0;
        for (size_t i = 0; i < BLOCK; i++)
            found |= may_change(text + len + i);
        if (found)
            break;
    }
    while (len + 1 < bytes.len && !may_change(text + len))
        len++;
    return span_trim(span_head(bytes, len + 1));
}

static void release_held(struct body_hash *hash)
{
    for (; hash->held_line_ends > 0; hash->held_line_ends--)
        feed(hash->relaxed, SPAN("\r\n"));
    if (hash->held_space)
        feed(hash->relaxed, SPAN(" "));
    hash->held_space = false;
}

void body_hash_update(struct body_hash *hash, struct span bytes)
{
    feed(hash->source, bytes);
    while (bytes.len > 0) {
        struct span taken = span_head(bytes, 1);
        if (*bytes.ptr == ' ' || *bytes.ptr == '\t') {
            hash->held_space = true;
        } else if (*bytes.ptr == '\r') {
            hash->held_space = false;
        } else if (*bytes.ptr == '\n') {
            hash->held_line_ends++;
        } else {
            release_held(hash);
            taken = unchanged_run(bytes);
            feed(hash->relaxed, taken);
            hash->has_text = true;
        }
        bytes = span_skip(bytes, taken.len);
    }
}

static EVP_MD_CTX *copy_digest(const EVP_MD_CTX *digest)
{
    if (digest == NULL)
        return NULL;
    EVP_MD_CTX *copy = must_allocate(EVP_MD_CTX_new());
    return must_allocate(EVP_MD_CTX_copy_ex(copy, digest) ? copy : NULL);
}

struct body_hash body_hash_copy(const struct body_hash *hash)
{
    struct body_hash copy = *hash;
    copy.relaxed = copy_digest(hash->relaxed);
    copy.source = copy_digest(hash->source);
    return copy;
}

void body_hash_finish(struct body_hash *hash, struct body_digests *digests)
{
    *digests = (struct body_digests){ 0 };
    if (hash->has_text)
        feed(hash->relaxed, SPAN("\r\n"));
    unsigned char sum[EVP_MAX_MD_SIZE] = { 0 };
    unsigned size = finish_digest(hash->relaxed, sum);
    EVP_EncodeBlock((unsigned char *)digests->relaxed, sum, (int)size);
    size = finish_digest(hash->source, sum);
    hex_write(digests->source_md5, sum, size);
}

void body_hash_free(struct body_hash *hash)
{
    EVP_MD_CTX_free(hash->relaxed);
    EVP_MD_CTX_free(hash->source);
    *hash = (struct body_hash){ 0 };
}
