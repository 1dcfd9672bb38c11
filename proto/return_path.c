#include "proto/return_path.h"

#include <openssl/crypto.h>
#include <string.h>

#include "proto/keyed_hash.h"

#define PREFIX "b-"

enum {
    NAME_END = sizeof PREFIX - 1 + 20,
    TOKEN_LENGTH = sizeof(struct delivery_token) - 1,
    SEARCHED_LIMIT = 1000,
};

static void write_hash(char *to, size_t digits, const char *secret, struct span text)
{
    struct buf hash = { 0 };
    if (!keyed_hash("sha256", secret, text, &hash))
        abort(); /* No TLS or DKIM works without SHA-256 either. */
    memcpy(to, buf_peek(&hash).ptr, digits);
    buf_free(&hash);
}

static void add_signature(struct delivery_token *token, const char *secret)
{
    write_hash(token->text + NAME_END, TOKEN_LENGTH - NAME_END, secret,
               (struct span){ token->text, NAME_END });
}

struct delivery_token delivery_token_make(const char *secret, const char *id, const char *seq,
                                          const char *recipient)
{
    struct delivery_token token = { PREFIX };
    struct buf identity = { 0 };
    /* The recipient counts because other programs choose ids, and may use one twice. */
    buf_printf(&identity, "%zu %zu %s%s%s", strlen(id), strlen(seq), id, seq, recipient);
    write_hash(token.text + strlen(PREFIX), NAME_END - strlen(PREFIX), secret, buf_peek(&identity));
    add_signature(&token, secret);
    buf_free(&identity);
    return token;
}

bool delivery_token_find(const char *secret, struct span text, struct delivery_token *token)
{
    for (text = span_head(text, SEARCHED_LIMIT); text.len >= TOKEN_LENGTH;
         text = span_skip(text, 1)) {
        if (!span_starts(text, PREFIX))
            continue;
        span_copy(token->text, sizeof token->text, span_head(text, TOKEN_LENGTH));
        lower_case(token->text);
        if (strspn(token->text + strlen(PREFIX), "0123456789abcdef") <
            TOKEN_LENGTH - strlen(PREFIX))
            continue;
        struct delivery_token genuine = *token;
        add_signature(&genuine, secret);
        if (CRYPTO_memcmp(genuine.text, token->text, TOKEN_LENGTH) == 0)
            return true;
    }
    return false;
}
