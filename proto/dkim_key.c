#include "proto/dkim_key.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/sha.h>
#include <string.h>

#include "base/base64.h"

/* Verifiers reject less (RFC 8301), and more would stall the loop. */
enum { FEWEST_RSA_BITS = 1024, MOST_RSA_BITS = 8192 };
enum { SEED_SIZE = 32 };

const EVP_MD *dkim_digest(enum dkim_hash hash)
{
    static EVP_MD *fetched[DKIM_SHA1 + 1];
    if (fetched[hash] == NULL)
        fetched[hash] = EVP_MD_fetch(NULL, hash == DKIM_SHA1 ? "SHA1" : "SHA256", NULL);
    return fetched[hash];
}

/* OpenSSL would otherwise ask at the terminal. */
static int refuse_passphrase(char *passphrase, int size, int writing, void *asked)
{
    if (size > 0)
        passphrase[0] = '\0';
    *(bool *)asked = true;
    return -1;
}

/* dkimpy and WildDuck write an Ed25519 key's seed. Rspamd adds the public key to it. */
static EVP_PKEY *read_raw_ed25519(const unsigned char *bytes, size_t size)
{
    EVP_PKEY *pair = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, bytes, SEED_SIZE);
    unsigned char public_key[SEED_SIZE];
    size_t len = sizeof public_key;
    if (pair == NULL || size == SEED_SIZE ||
        (EVP_PKEY_get_raw_public_key(pair, public_key, &len) > 0 &&
         memcmp(public_key, bytes + SEED_SIZE, len) == 0))
        return pair;
    EVP_PKEY_free(pair);
    return NULL;
}

/* Copies the Base64 out of a key whose PEM lines are missing, or were bent by a paste: indented,
 * joined into one, in quotes, or with a backslash and an 'n' for each line break. */
static size_t copy_digits(struct span text, char *to)
{
    size_t len = 0;
    bool in_label = false;
    for (size_t skip; text.len > 0; text = span_skip(text, skip)) {
        skip = 1;
        if (span_starts(text, "-----")) {
            in_label = !in_label;
            skip = strlen("-----");
        } else if (span_starts(text, "\\n") || span_starts(text, "\\r")) {
            skip = 2;
        } else if (!in_label && (unsigned char)text.ptr[0] < 0x80 && text.ptr[0] != '"' &&
                   text.ptr[0] != '\'') {
            to[len++] = text.ptr[0];
        }
    }
    return len;
}

static EVP_PKEY *read_bare(struct span text)
{
    char *digits = xmalloc(text.len);
    struct buf decoded = { 0 };
    EVP_PKEY *pair = NULL;
    if (base64_decode((struct span){ digits, copy_digits(text, digits) }, &decoded)) {
        const unsigned char *bytes = (const unsigned char *)buf_peek(&decoded).ptr;
        size_t size = buf_len(&decoded);
        pair = size == SEED_SIZE || size == (size_t)2 * SEED_SIZE
                   ? read_raw_ed25519(bytes, size)
                   : d2i_AutoPrivateKey(NULL, &bytes, (long)size);
    }
    explicit_bzero(digits, text.len);
    explicit_bzero(decoded.data, decoded.capacity);
    free(digits);
    buf_free(&decoded);
    return pair;
}

static const char *read_pair(struct span pem, EVP_PKEY **pair)
{
    bool encrypted = false;
    if (pem.len > 0 && pem.len <= DKIM_PEM_LIMIT) {
        BIO *text = must_allocate(BIO_new_mem_buf(pem.ptr, (int)pem.len));
        *pair = PEM_read_bio_PrivateKey(text, NULL, refuse_passphrase, &encrypted);
        BIO_free(text);
        if (*pair == NULL && !encrypted)
            *pair = read_bare(pem);
        ERR_clear_error();
    }
    if (*pair == NULL)
        return encrypted ? "the key needs a passphrase" : "not a private key in PEM form";
    if (EVP_PKEY_is_a(*pair, "ED25519"))
        return NULL;
    if (!EVP_PKEY_is_a(*pair, "RSA"))
        return "the key is neither RSA nor Ed25519";
    int bits = EVP_PKEY_get_bits(*pair);
    bool fits = bits >= FEWEST_RSA_BITS && bits <= MOST_RSA_BITS;
    return fits ? NULL : "an RSA key must have 1024 to 8192 bits";
}

struct dkim_key *dkim_key_parse(struct span pem, const char **problem)
{
    static uint64_t last_serial;
    struct dkim_key *key = xcalloc(1, sizeof *key);
    key->serial = ++last_serial;
    *problem = read_pair(pem, &key->pair);
    if (*problem != NULL)
        dkim_key_free(&key);
    else
        key->is_ed25519 = EVP_PKEY_is_a(key->pair, "ED25519");
    return key;
}

void dkim_key_free(struct dkim_key **handle)
{
    struct dkim_key *key = *handle;
    if (key == NULL)
        return;
    *handle = NULL;
    for (size_t i = 0; i < COUNT_OF(key->rsa); i++)
        EVP_PKEY_CTX_free(key->rsa[i]);
    EVP_PKEY_free(key->pair);
    free(key);
}

static EVP_PKEY_CTX *new_rsa_context(EVP_PKEY *pair, const EVP_MD *digest)
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, pair, NULL);
    if (context != NULL && digest != NULL && EVP_PKEY_sign_init(context) > 0 &&
        EVP_PKEY_CTX_set_signature_md(context, digest) > 0)
        return context;
    EVP_PKEY_CTX_free(context);
    return NULL;
}

static bool sign_rsa(struct dkim_key *key, enum dkim_hash hash, struct span digest,
                     unsigned char *signature, size_t *size)
{
    if (key->rsa[hash] == NULL)
        key->rsa[hash] = new_rsa_context(key->pair, dkim_digest(hash));
    const unsigned char *bytes = (const unsigned char *)digest.ptr;
    return key->rsa[hash] != NULL &&
           EVP_PKEY_sign(key->rsa[hash], signature, size, bytes, digest.len) > 0;
}

static bool sign_ed25519(struct dkim_key *key, struct span digest, unsigned char *signature,
                         size_t *size)
{
    EVP_MD_CTX *context = must_allocate(EVP_MD_CTX_new());
    const unsigned char *bytes = (const unsigned char *)digest.ptr;
    bool done = EVP_DigestSignInit_ex(context, NULL, NULL, NULL, NULL, key->pair, NULL) > 0 &&
                EVP_DigestSign(context, signature, size, bytes, digest.len) > 0;
    EVP_MD_CTX_free(context);
    return done;
}

static bool sign(struct dkim_key *key, enum dkim_hash hash, struct span digest, struct buf *out)
{
    unsigned char signature[MOST_RSA_BITS / 8];
    size_t size = sizeof signature;
    bool done = key->is_ed25519 ? hash == DKIM_SHA256 && sign_ed25519(key, digest, signature, &size)
                                : sign_rsa(key, hash, digest, signature, &size);
    if (!done) {
        ERR_clear_error();
        return false;
    }
    buf_append_base64(out, signature, size);
    return true;
}

struct span dkim_memory_sign(struct dkim_memory *memory, struct dkim_key *key, struct span digest)
{
    if (digest.len != SHA256_DIGEST_LENGTH && digest.len != SHA_DIGEST_LENGTH)
        return SPAN("");
    struct dkim_remembered *slot = &memory->slots[(unsigned char)digest.ptr[0] % DKIM_REMEMBERED];
    if (slot->key_serial != key->serial || !span_equal(buf_peek(&slot->digest), digest)) {
        enum dkim_hash hash = digest.len == SHA_DIGEST_LENGTH ? DKIM_SHA1 : DKIM_SHA256;
        buf_clear(&slot->signature);
        slot->key_serial = sign(key, hash, digest, &slot->signature) ? key->serial : 0;
        buf_clear(&slot->digest);
        buf_append(&slot->digest, digest);
    }
    return buf_peek(&slot->signature);
}

void dkim_memory_free(struct dkim_memory *memory)
{
    for (size_t i = 0; i < DKIM_REMEMBERED; i++) {
        buf_free(&memory->slots[i].digest);
        buf_free(&memory->slots[i].signature);
    }
}

const char *dkim_selector_warning(struct span selector)
{
    while (selector.len > 0)
        if (span_is(span_cut(&selector, '.'), "_domainkey"))
            return "the selector is only what comes before \"._domainkey\"; as it is, receivers "
                   "will not find the key";
    return NULL;
}
