#include "server/ctl/locate.h"

#include <curl/curl.h>
#include <string.h>

#include "base/endpoint.h"
#include "server/auth/directions.h"
#include "server/ctl/output.h"
#include "server/ctl/settings.h"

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

static char *copy_of(const json_t *directions, const char *key)
{
    const char *text = json_get_text(directions, key);
    return text != NULL ? xstrdup(text) : NULL;
}

/* A master tells its token only to root and its own account. Others have what they can read. */
static char *token_on_disk(const char *file, const char *token_file)
{
    struct config *config = settings_load(file);
    json_t *directions = config != NULL ? directions_new(config) : NULL;
    char *token = copy_of(directions, "token");
    struct buf ignored = { 0 };
    if (token == NULL && token_file != NULL)
        token = best_token_in("api.tokenFile", token_file, &ignored);
    buf_free(&ignored);
    json_decref(directions);
    config_free(&config);
    return token;
}

static int locate_by_settings(const char *file, struct location *location)
{
    json_t *directions = settings_directions(file);
    if (directions == NULL)
        return EXIT_FAILURE;
    location->url = copy_of(directions, "url");
    location->source = settings_file(file) != NULL || json_object_get(directions, "running") != NULL
                           ? "from the settings"
                           : "the default, as no settings could be read";
    location->local = true;
    location->pinned_key = copy_of(directions, "pinnedKey");
    if (location->token == NULL)
        location->token = copy_of(directions, "token");
    if (location->token == NULL && json_is_truthy(json_object_get(directions, "hasTokens")))
        location->token = token_on_disk(file, json_get_text(directions, "tokenFile"));
    json_decref(directions);
    if (location->url == NULL)
        complain("the relay has no API to ask: api.enabled is false");
    return location->url != NULL ? EXIT_SUCCESS : EXIT_UNREACHABLE;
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
