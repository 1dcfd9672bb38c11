#include "server/ctl/locate.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <openssl/pem.h>
#include <string.h>

#include "base/endpoint.h"
#include "server/auth/api_credentials.h"
#include "server/ctl/output.h"
#include "server/ctl/settings.h"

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

/* The first that may do everything, else the first that may read, else NULL. */
static char *best_token_in(const char *setting, const char *path, struct buf *errors)
{
    struct best_token best = { 0 };
    token_file_read(setting, path, consider_token, &best, errors);
    return best.text;
}

static bool take_token_file(const char *path, struct location *location)
{
    struct buf errors = { 0 };
    location->token = best_token_in("--token-file", path, &errors);
    if (location->token == NULL && buf_len(&errors) == 0)
        buf_printf(&errors, "--token-file: %s holds no token that may read\n", path);
    complain_lines(buf_peek(&errors));
    bool usable = buf_len(&errors) == 0;
    buf_free(&errors);
    return usable;
}

/* A fault in api.tokenFile does not matter here: the relay runs on what it read before. */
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
    BIO *pem = strchr(source, '\n') ? BIO_new_mem_buf(source, -1) : BIO_new_file(source, "r");
    X509 *certificate = pem != NULL ? PEM_read_bio_X509(pem, NULL, NULL, NULL) : NULL;
    unsigned char *key = NULL, digest[SHA256_DIGEST_LENGTH], text[2 * SHA256_DIGEST_LENGTH];
    int size = certificate != NULL ? i2d_X509_PUBKEY(X509_get_X509_PUBKEY(certificate), &key) : 0;
    if (size > 0)
        EVP_EncodeBlock(text, SHA256(key, (size_t)size, digest), sizeof digest);
    OPENSSL_free(key);
    X509_free(certificate);
    BIO_free(pem);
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

static int locate_by_settings(const char *file, struct location *location)
{
    struct config *config = settings_load(file);
    if (config == NULL)
        return EXIT_FAILURE;
    const struct api_config *api = &config->api;
    int status = api->enabled ? EXIT_SUCCESS : EXIT_UNREACHABLE;
    if (!api->enabled)
        complain("the relay has no API to ask: api.enabled is false");
    location->url = url_in(api);
    location->source = settings_file(file) != NULL ? "from the settings"
                                                   : "the default, as no settings could be read";
    location->local = true;
    if (location->token == NULL)
        location->token = token_in(api);
    if (api->tls_cert != NULL)
        location->pinned_key = pin_of(api->tls_cert);
    config_free(&config);
    return status;
}

static bool is_loopback(struct span host)
{
    return host_is_loopback(span_starts(host, "[") ? span_head(span_skip(host, 1), host.len - 2)
                                                   : host);
}

static int locate_by_url(const struct arguments *arguments, struct span url,
                         struct location *location)
{
    while (url.len > 0 && url.ptr[url.len - 1] == '/')
        url.len--;
    location->url = span_dup(url);
    location->source = option_given(arguments, "url") ? "from --url" : "from GODWIT_URL";
    CURLU *parsed = must_allocate(curl_url());
    char *host = NULL;
    bool secure = span_starts(url, "https://");
    bool valid =
        (secure || span_starts(url, "http://")) && strpbrk(location->url, "?#") == NULL &&
        curl_url_set(parsed, CURLUPART_URL, location->url, CURLU_DISALLOW_USER) == CURLUE_OK &&
        curl_url_get(parsed, CURLUPART_HOST, &host, 0) == CURLUE_OK;
    location->local = is_loopback(span_of(host));
    curl_free(host);
    curl_url_cleanup(parsed);
    if (!valid)
        return usage_error(arguments, "the URL must be like https://HOST:PORT");
    if (location->token != NULL && !secure && !location->local)
        return usage_error(arguments, "the token would travel in the clear: use https");
    return EXIT_SUCCESS;
}

int locate(const struct arguments *arguments, struct location *location)
{
    const char *url = option_text(arguments, "url"), *config = option_text(arguments, "config");
    const char *token_file = option_text(arguments, "token-file");
    const char *ca_file = option_text(arguments, "ca"), *token = from_environment("GODWIT_TOKEN");
    *location = (struct location){ .ca_file = ca_file ? ca_file : from_environment("GODWIT_CA") };
    if (url != NULL && config != NULL)
        return usage_error(arguments, "give either --url or --config");
    if (token_file != NULL && !take_token_file(token_file, location))
        return EXIT_FAILURE;
    if (token_file == NULL && token != NULL)
        location->token = span_dup(span_trim(span_of(token)));
    if (url == NULL && config == NULL)
        url = from_environment("GODWIT_URL");
    int status = url != NULL ? locate_by_url(arguments, span_of(url), location)
                             : locate_by_settings(config, location);
    if (status == EXIT_SUCCESS && !span_is_visible(span_of(location->token)))
        return usage_error(arguments, "a token is one word of ASCII");
    return status;
}

void location_free(struct location *location)
{
    free(location->url);
    free(location->token);
    free(location->pinned_key);
}
