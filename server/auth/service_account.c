#include "server/auth/service_account.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/text_file.h"
#include "server/config/formats.h"

/* Google allows an hour, which leaves room for a clock that is ahead. */
enum { ASSERTION_SECONDS = 1800 };

static EVP_PKEY *read_key(const char *text)
{
    char passphrase[] = ""; /* Without one, OpenSSL would ask at the terminal. */
    BIO *pem = must_allocate(BIO_new_mem_buf(text, -1));
    EVP_PKEY *key = PEM_read_bio_PrivateKey(pem, NULL, NULL, passphrase);
    BIO_free(pem);
    ERR_clear_error();
    return key;
}

/* Returns NULL, or what is wrong with the file. */
static const char *read_account(const char *path, struct service_account *account)
{
    struct buf text = { 0 };
    const char *problem = text_file_read(path, 1, &text);
    json_t *json = json_read(buf_peek(&text), NULL);
    account->email = xstrdup(text_in(json, "client_email"));
    account->token_url = xstrdup(text_in(json, "token_uri"));
    account->key = read_key(text_in(json, "private_key"));
    json_decref(json);
    buf_free(&text);
    if (problem == NULL &&
        (account->email[0] == '\0' || account->key == NULL || !EVP_PKEY_is_a(account->key, "RSA") ||
         check_token_url(account->token_url) != NULL))
        problem = "is not JSON with client_email, an RSA private_key and an HTTPS token_uri";
    return problem;
}

static bool load(const struct relay_config *relay, struct index *accounts, struct buf *errors)
{
    const char *path = relay->login.service_account;
    if (path == NULL || index_find(accounts, span_of(path)) != NULL)
        return true;
    struct service_account *account = xcalloc(1, sizeof *account);
    index_add(accounts, &account->entry, span_of(path), account);
    const char *problem = read_account(path, account);
    if (problem != NULL)
        buf_printf(errors, "%s.auth.serviceAccount: %s: %s\n", relay->path, path, problem);
    return problem == NULL;
}

bool service_accounts_load(const struct zone_config *zone, struct index *accounts,
                           struct buf *errors)
{
    bool good = load(&zone->relay, accounts, errors);
    for (size_t i = 0; i < zone->relay_count; i++)
        good &= load(&zone->relays[i], accounts, errors);
    return good;
}

void service_accounts_free(struct index *accounts)
{
    for (struct service_account *account; (account = index_any(accounts)) != NULL;) {
        index_remove(accounts, &account->entry);
        EVP_PKEY_free(account->key);
        free(account->email);
        free(account->token_url);
        free(account);
    }
}

static void append_base64_url(struct buf *out, struct span bytes)
{
    struct buf text = { 0 };
    buf_append_base64(&text, bytes.ptr, bytes.len);
    for (const char *at = buf_text(&text); *at != '\0' && *at != '='; at++)
        buf_append_byte(out, (char)(*at == '+' ? '-' : *at == '/' ? '_' : *at));
    buf_free(&text);
}

static bool append_signature(EVP_PKEY *key, struct buf *jwt)
{
    size_t size = (size_t)EVP_PKEY_get_size(key);
    unsigned char *signature = xmalloc(size);
    EVP_MD_CTX *context = must_allocate(EVP_MD_CTX_new());
    bool made = EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, key) == 1 &&
                EVP_DigestSign(context, signature, &size, (const unsigned char *)buf_peek(jwt).ptr,
                               buf_len(jwt)) == 1;
    if (made) {
        buf_append_byte(jwt, '.');
        append_base64_url(jwt, (struct span){ (const char *)signature, size });
    }
    EVP_MD_CTX_free(context);
    ERR_clear_error();
    free(signature);
    return made;
}

bool service_account_assert(const struct service_account *account, const char *user,
                            const char *scope, int64_t now_ms, struct buf *out)
{
    json_t *claims = json_object();
    json_set_text(claims, "iss", account->email);
    json_set_text(claims, "sub", user);
    json_set_text(claims, "scope", scope);
    json_set_text(claims, "aud", account->token_url);
    json_set_int(claims, "iat", now_ms / SECOND_MS);
    json_set_int(claims, "exp", now_ms / SECOND_MS + ASSERTION_SECONDS);
    struct buf text = { 0 }, jwt = { 0 };
    json_write(claims, &text);
    json_decref(claims);
    append_base64_url(&jwt, SPAN("{\"alg\":\"RS256\",\"typ\":\"JWT\"}"));
    buf_append_byte(&jwt, '.');
    append_base64_url(&jwt, buf_peek(&text));
    bool made = append_signature(account->key, &jwt);
    buf_append(out, buf_peek(&jwt));
    buf_free(&text);
    buf_free(&jwt);
    return made;
}
