#include "proto/sasl_client.h"

#include <openssl/evp.h>
#include <string.h>

#include "base/base64.h"

/* Keeps the AUTH command within SMTP's 512 bytes. */
enum { ARGUMENTS_LIMIT = 503 };

/* In order of preference: many servers offer CRAM-MD5 but cannot check it. */
static const struct {
    enum sasl_mechanism mechanism;
    const char *name;
} mechanisms[] = { { SASL_PLAIN, "PLAIN" },
                   { SASL_LOGIN, "LOGIN" },
                   { SASL_CRAM_MD5, "CRAM-MD5" },
                   { SASL_XOAUTH2, "XOAUTH2" },
                   { SASL_OAUTHBEARER, "OAUTHBEARER" } };

enum sasl_mechanism sasl_mechanism_named(struct span name)
{
    for (size_t i = 0; i < COUNT_OF(mechanisms); i++)
        if (span_is(name, mechanisms[i].name))
            return mechanisms[i].mechanism;
    return SASL_NONE;
}

enum sasl_mechanism sasl_mechanism_choose(unsigned offered)
{
    for (size_t i = 0; i < COUNT_OF(mechanisms); i++)
        if (offered & mechanisms[i].mechanism)
            return mechanisms[i].mechanism;
    return SASL_NONE;
}

const char *sasl_mechanism_name(enum sasl_mechanism mechanism)
{
    for (size_t i = 0; i < COUNT_OF(mechanisms); i++)
        if (mechanisms[i].mechanism == mechanism)
            return mechanisms[i].name;
    return "";
}

static void append_plain(const struct sasl_client *client, struct buf *out)
{
    struct buf message = { 0 };
    buf_printf(&message, "%c%s%c%s", '\0', client->user, '\0', client->pass);
    buf_append_base64(out, buf_peek(&message).ptr, buf_len(&message));
    buf_free(&message);
}

/* RFC 7628 3.1, and the form of Google and Microsoft that came before it. */
static void append_token(const struct sasl_client *client, struct buf *out)
{
    struct buf message = { 0 };
    if (client->mechanism == SASL_XOAUTH2) {
        buf_printf(&message, "user=%s", client->user);
    } else {
        buf_append_text(&message, "n,a=");
        for (const char *at = client->user; *at != '\0'; at++)
            buf_printf(&message, *at == ',' || *at == '=' ? "=%02X" : "%c", *at);
        buf_printf(&message, ",\1host=%s\1port=%u", client->host, client->port);
    }
    buf_printf(&message, "\1auth=Bearer %s\1\1", client->pass);
    buf_append_base64(out, buf_peek(&message).ptr, buf_len(&message));
    buf_free(&message);
}

/* A challenge that follows the token is a refusal, whose final reply waits for an answer. */
static bool answer_with_token(const struct sasl_client *client, unsigned step, struct buf *out)
{
    step += client->sent_at_once;
    if (step == 0)
        append_token(client, out);
    else if (step == 1 && client->mechanism == SASL_OAUTHBEARER)
        buf_append_base64(out, "\1", 1);
    return step <= 1;
}

/* RFC 2195. */
static bool append_cram_md5(const struct sasl_client *client, struct span encoded, struct buf *out)
{
    struct buf text = { 0 };
    struct span key = span_of(client->pass);
    unsigned char digest[EVP_MAX_MD_SIZE];
    size_t size = 0;
    bool made = base64_decode(encoded, &text) && buf_len(&text) > 0 &&
                EVP_Q_mac(NULL, "HMAC", NULL, "MD5", NULL, key.ptr, key.len,
                          (const unsigned char *)buf_peek(&text).ptr, buf_len(&text), digest,
                          sizeof digest, &size) != NULL;
    if (made) {
        buf_clear(&text);
        buf_printf(&text, "%s ", client->user);
        buf_append_hex(&text, digest, size);
        buf_append_base64(out, buf_peek(&text).ptr, buf_len(&text));
    }
    buf_free(&text);
    return made;
}

void sasl_client_start(struct sasl_client *client, struct buf *out)
{
    size_t before = buf_len(out);
    if (client->mechanism == SASL_PLAIN)
        append_plain(client, out);
    else if ((unsigned)client->mechanism & SASL_BY_TOKEN)
        append_token(client, out);
    if (buf_len(out) - before + strlen(sasl_mechanism_name(client->mechanism)) > ARGUMENTS_LIMIT)
        buf_truncate(out, before);
    client->sent_at_once = buf_len(out) > before;
}

bool sasl_client_answer(struct sasl_client *client, struct span challenge, struct buf *out)
{
    unsigned step = client->challenges++;
    if ((unsigned)client->mechanism & SASL_BY_TOKEN)
        return answer_with_token(client, step, out);
    if (step >= (client->mechanism == SASL_LOGIN ? 2 : 1))
        return false;
    if (client->mechanism == SASL_CRAM_MD5)
        return append_cram_md5(client, challenge, out);
    struct span answer = span_of(step == 0 ? client->user : client->pass);
    if (client->mechanism == SASL_LOGIN)
        buf_append_base64(out, answer.ptr, answer.len);
    else
        append_plain(client, out);
    return true;
}
