#include "proto/dkim_record.h"

#include <ctype.h>
#include <openssl/x509.h>

#include "base/base64.h"
#include "proto/tag_list.h"

enum { ED25519_SIZE = 32 };

typedef int key_encoder_fn(const EVP_PKEY *pair, unsigned char **bytes);

static int encode_ed25519(const EVP_PKEY *pair, unsigned char **bytes)
{
    size_t size = ED25519_SIZE;
    *bytes = must_allocate(OPENSSL_malloc(size));
    return EVP_PKEY_get_raw_public_key(pair, *bytes, &size) == 1 ? (int)size : -1;
}

static void append_public_key(const struct dkim_key *key, key_encoder_fn *encode, struct buf *out)
{
    unsigned char *bytes = NULL;
    int size = encode(key->pair, &bytes);
    if (size <= 0)
        abort(); /* A key that was parsed has a public half, so memory ran out. */
    buf_append_base64(out, bytes, (size_t)size);
    OPENSSL_free(bytes);
}

static const char *type_of(const struct dkim_key *key)
{
    return key->is_ed25519 ? "ed25519" : "rsa";
}

void dkim_record_write(const struct dkim_key *key, struct buf *out)
{
    buf_printf(out, "v=DKIM1; k=%s; p=", type_of(key));
    append_public_key(key, key->is_ed25519 ? encode_ed25519 : i2d_PUBKEY, out);
}

struct dkim_key dkim_record_key(struct span record)
{
    struct span type, digits;
    struct dkim_key half = { .is_ed25519 =
                                 tag_list_find(record, "k", &type) && span_is(type, "ed25519") };
    struct buf decoded = { 0 };
    if (tag_list_find(record, "p", &digits) && base64_decode(digits, &decoded)) {
        const unsigned char *bytes = (const unsigned char *)buf_peek(&decoded).ptr;
        half.pair = half.is_ed25519 ? EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, bytes,
                                                                  buf_len(&decoded))
                                    : d2i_PUBKEY(NULL, &bytes, (long)buf_len(&decoded));
    }
    buf_free(&decoded);
    return half;
}

static bool spells_key(struct span published, const struct dkim_key *key, key_encoder_fn *encode)
{
    struct buf ours = { 0 }, theirs = { 0 };
    append_public_key(key, encode, &ours);
    for (size_t i = 0; i < published.len; i++)
        if (!isspace((unsigned char)published.ptr[i]))
            buf_append_byte(&theirs, published.ptr[i]);
    bool same = span_equal(buf_peek(&ours), buf_peek(&theirs));
    buf_free(&ours);
    buf_free(&theirs);
    return same;
}

/* An RSA key is published with or without the name of its algorithm around it. */
static bool is_public_half(struct span published, const struct dkim_key *key)
{
    if (key->is_ed25519)
        return spells_key(published, key, encode_ed25519);
    return spells_key(published, key, i2d_PUBKEY) || spells_key(published, key, i2d_PublicKey);
}

const char *dkim_record_check(struct span record, const struct dkim_key *key, enum dkim_hash hash)
{
    const char *problem = tag_list_check(record);
    if (problem != NULL)
        return problem;
    struct span value, type = SPAN("rsa");
    if (tag_list_find(record, "v", &value) && !tag_list_opens_with(record, "v", "DKIM1"))
        return "v= must come first, and be DKIM1";
    tag_list_find(record, "k", &type);
    if (!span_is(type, type_of(key)))
        return "k= names another type of key";
    if (tag_list_find(record, "h", &value) &&
        !tag_value_lists(value, hash == DKIM_SHA1 ? "sha1" : "sha256"))
        return "h= rules out the hash of dkim.hashAlgo";
    if (tag_list_find(record, "s", &value) && !tag_value_lists(value, "*") &&
        !tag_value_lists(value, "email"))
        return "s= rules out mail";
    if (!tag_list_find(record, "p", &value))
        return "it has no p=";
    if (value.len == 0)
        return "its empty p= revokes the key";
    return is_public_half(value, key) ? NULL : "p= is not this key";
}

bool dkim_record_is_testing(struct span record)
{
    struct span flags;
    return tag_list_find(record, "t", &flags) && tag_value_lists(flags, "y");
}
