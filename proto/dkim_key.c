#include "proto/dkim_key.h"

#include <openssl/err.h>
#include <openssl/pem.h>

/* Verifiers reject less (RFC 8301), and more would stall the loop. */
enum { FEWEST_RSA_BITS = 1024, MOST_RSA_BITS = 8192 };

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

static const char *read_pair(struct span pem, EVP_PKEY **pair)
{
    bool encrypted = false;
    if (pem.len > 0 && pem.len <= DKIM_PEM_LIMIT) {
        BIO *text = must_allocate(BIO_new_mem_buf(pem.ptr, (int)pem.len));
        *pair = PEM_read_bio_PrivateKey(text, NULL, refuse_passphrase, &encrypted);
        BIO_free(text);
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

bool dkim_key_sign(struct dkim_key *key, enum dkim_hash hash, struct span digest, struct buf *out)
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
