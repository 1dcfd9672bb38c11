#include "proto/unsubscribe_token.h"

#include <openssl/evp.h>

#include "base/base64.h"
#include "proto/keyed_hash.h"

enum { TAG_SIZE = 16 };

/* Appends as many bytes as the text has. The tag is written if `seals`, and else checked. */
static bool run_cipher(const char *secret, bool seals, char *tag, struct span text, struct buf *out)
{
    struct buf key = { 0 }; /* The 64 hex digits are the cipher's 64 bytes. */
    EVP_CIPHER *cipher = EVP_CIPHER_fetch(NULL, "AES-256-SIV", NULL);
    EVP_CIPHER_CTX *state = EVP_CIPHER_CTX_new();
    unsigned char *to = (unsigned char *)buf_reserve(out, text.len + TAG_SIZE);
    int len = 0, rest = 0;
    bool good = cipher != NULL && state != NULL &&
                keyed_hash("sha256", secret, SPAN("unsubscribe"), &key) &&
                EVP_CipherInit_ex(state, cipher, NULL, (const unsigned char *)buf_text(&key), NULL,
                                  seals) &&
                (seals || EVP_CIPHER_CTX_ctrl(state, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, tag) > 0) &&
                EVP_CipherUpdate(state, to, &len, (const unsigned char *)text.ptr, (int)text.len) &&
                EVP_CipherFinal_ex(state, to + len, &rest) &&
                (!seals || EVP_CIPHER_CTX_ctrl(state, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, tag) > 0);
    buf_commit(out, good ? text.len : 0);
    EVP_CIPHER_CTX_free(state);
    EVP_CIPHER_free(cipher);
    buf_free(&key);
    return good;
}

bool unsubscribe_token_make(const char *secret, const struct unsubscription *what, struct buf *out)
{
    const char *const parts[] = { what->owner, what->list, what->recipient, what->id, what->seq };
    struct buf plain = { 0 }, sealed = { 0 }, digits = { 0 };
    char tag[TAG_SIZE] = { 0 };
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        buf_append_text(&plain, parts[i]);
        buf_append_byte(&plain, '\0');
    }
    bool good = run_cipher(secret, true, tag, buf_peek(&plain), &sealed);
    buf_append(&sealed, (struct span){ tag, sizeof tag });
    buf_append_base64(&digits, buf_peek(&sealed).ptr, buf_len(&sealed));
    for (const char *digit = buf_text(&digits); good && *digit != '\0' && *digit != '='; digit++)
        buf_append_byte(out, (char)(*digit == '+' ? '-' : *digit == '/' ? '_' : *digit));
    buf_free(&plain);
    buf_free(&sealed);
    buf_free(&digits);
    return good;
}

bool unsubscribe_token_read(const char *secret, struct span token, struct buf *plain,
                            struct unsubscription *what)
{
    struct buf sealed = { 0 };
    bool good = token.len <= UNSUBSCRIBE_URL_LIMIT && base64_decode_url_too(token, &sealed) &&
                buf_len(&sealed) > TAG_SIZE;
    if (good) {
        struct span text = span_head(buf_peek(&sealed), buf_len(&sealed) - TAG_SIZE);
        good = run_cipher(secret, false, sealed.data + sealed.start + text.len, text, plain);
    }
    buf_free(&sealed);
    const char **parts[] = { &what->owner, &what->list, &what->recipient, &what->id, &what->seq };
    struct span rest = buf_peek(plain);
    for (size_t i = 0; good && i < COUNT_OF(parts); i++) {
        good = rest.len > 0;
        *parts[i] = span_cut(&rest, '\0').ptr;
    }
    return good;
}
