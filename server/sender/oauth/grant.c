#include "server/sender/oauth/grant.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdio.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/wire.h"
#include "server/ipc/token_calls.h"

#define LEASE_RETRY_MS 200
#define LEASE_PATIENCE_MS (2 * (int64_t)TOKEN_LEASE_MS)
#define GOOGLE_SCOPE "https://mail.google.com/"

enum { ANSWER_LIMIT = 1 << 17, WRAPPING = 16 };
enum direction { UNSEAL, SEAL };

/* A new refresh token in the settings gives other digests, and so starts afresh. */
static void digest_login(const struct relay_login *login, const char *purpose,
                         unsigned char digest[SHA256_DIGEST_LENGTH])
{
    struct buf text = { 0 };
    wire_put_text(&text, purpose);
    wire_put_text(&text, login->client_id);
    wire_put_text(&text, login->refresh_token);
    SHA256((const unsigned char *)buf_peek(&text).ptr, buf_len(&text), digest);
    buf_free(&text);
}

static json_t *parameters_for(const struct relay_login *login)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    struct buf key = { 0 };
    digest_login(login, "name", digest);
    buf_append_hex(&key, digest, sizeof digest);
    json_t *parameters = json_pack("{ss}", "key", buf_text(&key));
    buf_free(&key);
    return parameters;
}

/* AES key wrap (RFC 5649) needs no nonce, and notices any change. */
static bool transform(const struct relay_login *login, enum direction direction, struct span in,
                      struct buf *out)
{
    unsigned char key[SHA256_DIGEST_LENGTH], *bytes = xmalloc(in.len + WRAPPING);
    int size = 0;
    digest_login(login, "seal", key);
    EVP_CIPHER_CTX *context = must_allocate(EVP_CIPHER_CTX_new());
    bool good = in.len > 0 &&
                EVP_CipherInit_ex(context, EVP_aes_256_wrap_pad(), NULL, key, NULL, direction) &&
                EVP_CipherUpdate(context, bytes, &size, (const void *)in.ptr, (int)in.len) > 0 &&
                size > 0;
    EVP_CIPHER_CTX_free(context);
    ERR_clear_error();
    if (good && direction == SEAL)
        buf_append_base64(out, bytes, (size_t)size);
    else if (good)
        buf_append(out, (struct span){ (const char *)bytes, (size_t)size });
    free(bytes);
    return good;
}

static const char *latest_refresh_token(const struct grant *grant)
{
    return grant->refresh_token != NULL ? grant->refresh_token : grant->login->refresh_token;
}

/* `token` is the refresh token that the endpoint has answered with, or NULL. */
static void end_lease(struct grant *grant, const char *token)
{
    if (grant->login->refresh_token == NULL)
        return;
    json_t *parameters = parameters_for(grant->login);
    struct buf sealed = { 0 };
    if (token != NULL && !span_equal(span_of(token), span_of(latest_refresh_token(grant)))) {
        free(grant->refresh_token);
        grant->refresh_token = xstrdup(token);
        if (transform(grant->login, SEAL, span_of(token), &sealed))
            json_set_text(parameters, "sealed", buf_text(&sealed));
    }
    settle_with_queue(NULL, CALL_KEEP_TOKEN, parameters, NULL, NULL);
    buf_free(&sealed);
}

static void fail(struct grant *grant, const char *problem, const char *shortage)
{
    struct oauth_answer answer = { 0 };
    snprintf(answer.problem, sizeof answer.problem, "%s", problem);
    grant->done(grant->arg, &answer, shortage);
}

static void on_response(void *arg, const struct http_response *response)
{
    struct grant *grant = arg;
    if (response->error != NULL) {
        end_lease(grant, NULL);
        fail(grant, response->error, response->shortage);
        return;
    }
    struct oauth_answer answer = oauth_answer_read(response->status, response->body);
    end_lease(grant, answer.refresh_token);
    grant->done(grant->arg, &answer, NULL);
    oauth_answer_free(&answer);
}

static void post(struct grant *grant, const char *url, struct buf *form)
{
    static const struct text_pair fields[] = { { "Accept", "application/json" }, { NULL, NULL } };
    http_send(grant->http, &grant->request,
              &(struct http_request){ .url = url,
                                      .fields = fields,
                                      .timeout_ms = TOKEN_REQUEST_MS,
                                      .response_limit = ANSWER_LIMIT,
                                      .local_name = true,
                                      .done = on_response,
                                      .arg = grant },
              "POST", "application/x-www-form-urlencoded", buf_peek(form));
    buf_free(form);
}

static void ask_as_client(struct grant *grant)
{
    const struct relay_login *login = grant->login;
    const char *scope = login->scope, *refresh_token = latest_refresh_token(grant);
    if (scope == NULL && refresh_token == NULL)
        scope = oauth_client_scope(login->token_url);
    struct buf form = { 0 };
    http_form_add(&form, "grant_type",
                  refresh_token != NULL ? "refresh_token" : "client_credentials");
    http_form_add(&form, "client_id", login->client_id);
    http_form_add(&form, "client_secret", login->client_secret);
    http_form_add(&form, "refresh_token", refresh_token);
    http_form_add(&form, "scope", scope);
    post(grant, login->token_url, &form);
}

static void ask_as_service_account(struct grant *grant)
{
    const struct relay_login *login = grant->login;
    struct buf assertion = { 0 }, form = { 0 };
    if (service_account_assert(grant->account, login->user,
                               login->scope != NULL ? login->scope : GOOGLE_SCOPE, wall_ms(),
                               &assertion)) {
        http_form_add(&form, "grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer");
        http_form_add(&form, "assertion", buf_text(&assertion));
        post(grant, grant->account->token_url, &form);
    } else {
        fail(grant, "OpenSSL will not sign with the service account's key", NULL);
    }
    buf_free(&assertion);
}

/* An endpoint that is shown a retired token may revoke its successor too, so this never guesses. */
static void on_recalled(void *arg, const struct call_answer *answer)
{
    struct grant *grant = arg;
    if (answer->status == TOKEN_IS_LEASED && elapsed_ms() - grant->asked_ms < LEASE_PATIENCE_MS) {
        timer_start(&grant->lease_retry, LEASE_RETRY_MS);
        return;
    }
    if (answer->status != 200) {
        fail(grant, "the store cannot say which refresh token is the latest", NULL);
        return;
    }
    struct buf sealed = { 0 }, token = { 0 };
    if (base64_decode(answer->body, &sealed) &&
        transform(grant->login, UNSEAL, buf_peek(&sealed), &token)) {
        free(grant->refresh_token);
        grant->refresh_token = span_dup(buf_peek(&token));
    }
    buf_free(&sealed);
    buf_free(&token);
    ask_as_client(grant);
}

static void recall(void *arg)
{
    struct grant *grant = arg;
    call_queue(&grant->recall, CALL_RECALL_TOKEN, parameters_for(grant->login), on_recalled, grant);
}

void grant_ask(struct grant *grant)
{
    grant->asked_ms = elapsed_ms();
    timer_init(&grant->lease_retry, recall, grant);
    if (grant->account != NULL)
        ask_as_service_account(grant);
    else if (grant->login->refresh_token != NULL)
        recall(grant);
    else
        ask_as_client(grant);
}

bool grant_is_busy(const struct grant *grant)
{
    return grant->recall != NULL || grant->request != NULL || timer_running(&grant->lease_retry);
}

void grant_clear(struct grant *grant)
{
    timer_stop(&grant->lease_retry);
    call_cancel(&grant->recall);
    http_cancel(&grant->request);
    free(grant->refresh_token);
    grant->refresh_token = NULL;
}
