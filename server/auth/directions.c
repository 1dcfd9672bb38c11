#include "server/auth/directions.h"

#include <inttypes.h>
#include <openssl/pem.h>
#include <string.h>
#include <unistd.h>

#include "base/endpoint.h"
#include "base/text_file.h"
#include "server/auth/api_credentials.h"
#include "server/config/store_choice.h"

struct best_token {
    char *text;
    enum scope scope;
};

static void consider_token(void *arg, struct span token, enum scope scope)
{
    struct best_token *best = arg;
    if ((scope & SCOPE_READ) != SCOPE_READ || scope <= best->scope)
        return;
    free(best->text);
    *best = (struct best_token){ span_dup(token), scope };
}

char *best_token_in(const char *setting, const char *path, struct buf *errors)
{
    struct best_token best = { 0 };
    token_file_read(setting, path, consider_token, &best, errors);
    return best.text;
}

/* A fault in api.tokenFile is for the master to report. */
static char *token_in(const struct api_config *api)
{
    if (api->tokens.count > 0)
        return xstrdup(api->tokens.items[0]);
    struct buf ignored = { 0 };
    char *token =
        api->token_file != NULL ? best_token_in("api.tokenFile", api->token_file, &ignored) : NULL;
    buf_free(&ignored);
    return token == NULL && api->read_tokens.count > 0 ? xstrdup(api->read_tokens.items[0]) : token;
}

/* A certificate seldom names the address that the relay listens on, so its key stands in. */
static char *pin_of(const char *source)
{
    struct buf file = { 0 };
    bool is_text = strchr(source, '\n') != NULL;
    if (!is_text)
        text_file_read(source, 1, &file);
    BIO *pem = must_allocate(BIO_new_mem_buf(is_text ? source : buf_text(&file), -1));
    X509 *certificate = PEM_read_bio_X509(pem, NULL, NULL, NULL);
    unsigned char *key = NULL, digest[SHA256_DIGEST_LENGTH], text[2 * SHA256_DIGEST_LENGTH];
    int size = certificate != NULL ? i2d_X509_PUBKEY(X509_get_X509_PUBKEY(certificate), &key) : 0;
    if (size > 0)
        EVP_EncodeBlock(text, SHA256(key, (size_t)size, digest), sizeof digest);
    OPENSSL_free(key);
    X509_free(certificate);
    BIO_free(pem);
    buf_free(&file);
    return size > 0 ? xasprintf("sha256//%s", text) : NULL;
}

static char *url_in(const struct api_config *api)
{
    const char *host = api->host != NULL ? api->host : "0.0.0.0";
    bool v6 = strchr(host, ':') != NULL;
    struct endpoint address;
    if (endpoint_parse(span_of(host), 0, &address) && endpoint_is_unspecified(&address))
        host = v6 ? "::1" : "127.0.0.1";
    return xasprintf("%s://%s%s%s:%" PRId64, api->tls_key != NULL ? "https" : "http", v6 ? "[" : "",
                     host, v6 ? "]" : "", api->port);
}

/* godwitctl may be run in another folder than the master. */
static char *absolute_path(const char *path)
{
    char *here = path != NULL && path[0] != '/' ? getcwd(NULL, 0) : NULL;
    char *whole = here != NULL   ? xasprintf("%s/%s", here, path)
                  : path != NULL ? xstrdup(path)
                                 : NULL;
    free(here);
    return whole;
}

static void give(json_t *directions, const char *key, char *text)
{
    json_set_text(directions, key, text);
    free(text);
}

json_t *directions_new(const struct config *config)
{
    const struct api_config *api = &config->api;
    json_t *directions = json_object();
    if (api->enabled) {
        give(directions, "url", url_in(api));
        give(directions, "pinnedKey", api->tls_cert != NULL ? pin_of(api->tls_cert) : NULL);
        give(directions, "token", token_in(api));
        give(directions, "tokenFile", absolute_path(api->token_file));
    }
    json_object_set_new(directions, "hasTokens",
                        json_boolean(json_object_get(directions, "token") != NULL));
    if (!queue_is_shared(&config->queue))
        give(directions, "queuePath", absolute_path(config->queue.path));
    return directions;
}
