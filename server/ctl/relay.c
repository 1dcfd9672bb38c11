#include "server/ctl/relay.h"

#include <string.h>

#include "server/ctl/output.h"
#include "server/ctl/settings.h"

enum { ANSWER_LIMIT = 64 << 20, USUAL_TIMEOUT_SECONDS = 60 };

const struct command_option relay_options[] = {
    CONFIG_OPTION,
    { "url", "URL", "the relay's API, instead of the one in the settings" },
    { "token-file", "FILE", "read the token from here, instead of $GODWIT_TOKEN" },
    { "ca", "FILE", "trust these certificates, instead of the system's" },
    { "timeout", "SECONDS", "wait this long for each answer (60)" },
    { 0 },
};

struct exchange {
    struct relay *relay;
    relay_piece_fn *take; /* NULL to gather the answer. An error is always gathered. */
    void *arg;
    struct buf answer;
    char error[CURL_ERROR_SIZE];
};

static long http_status(const struct relay *relay)
{
    long status = 0;
    curl_easy_getinfo(relay->transfer, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the type is libcurl's. */
static size_t on_data(char *bytes, size_t one, size_t count, void *arg)
{
    struct exchange *exchange = arg;
    struct span piece = { bytes, count };
    if (exchange->take != NULL && http_status(exchange->relay) == 200)
        return exchange->take(exchange->arg, piece) ? count : 0;
    buf_append(&exchange->answer, piece);
    return buf_len(&exchange->answer) <= ANSWER_LIMIT ? count : 0;
}

static int on_waiting(void *arg, curl_off_t to_get, curl_off_t got, curl_off_t to_put,
                      curl_off_t put)
{
    struct relay *relay = arg;
    return relay->keep_waiting != NULL && !relay->keep_waiting(relay->arg);
}

static void append_escaped(struct buf *url, char separator, const char *text)
{
    char *escaped = must_allocate(curl_easy_escape(NULL, text, 0));
    buf_printf(url, "%c%s", separator, escaped);
    curl_free(escaped);
}

static void set_url(struct relay *relay, const struct relay_request *request)
{
    struct buf url = { 0 };
    buf_append_text(&url, relay->location.url);
    for (const char *const *segment = request->path; *segment != NULL; segment++)
        append_escaped(&url, '/', *segment);
    json_t *query = request->method == NULL ? request->parameters : NULL, *value;
    const char *key;
    char separator = '?';
    json_object_foreach (query, key, value) {
        append_escaped(&url, separator, key);
        append_escaped(&url, '=', json_string_value(value));
        separator = '&';
    }
    curl_easy_setopt(relay->transfer, CURLOPT_URL, buf_text(&url));
    buf_free(&url);
}

static void set_body(CURL *transfer, const struct relay_request *request)
{
    struct buf body = { 0 };
    if (request->parameters != NULL)
        json_write(request->parameters, &body);
    else
        buf_append_text(&body, "{}");
    curl_easy_setopt(transfer, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(transfer, CURLOPT_COPYPOSTFIELDS, buf_text(&body));
    buf_free(&body);
}

static void set_access(CURL *transfer, const struct location *location)
{
    if (location->local)
        curl_easy_setopt(transfer, CURLOPT_PROXY, "");
    if (location->token != NULL) {
        curl_easy_setopt(transfer, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(transfer, CURLOPT_XOAUTH2_BEARER, location->token);
    }
    if (location->ca_file != NULL) {
        curl_easy_setopt(transfer, CURLOPT_CAINFO, location->ca_file);
        curl_easy_setopt(transfer, CURLOPT_CAPATH, NULL);
    } else if (location->pinned_key != NULL && curl_easy_setopt(transfer, CURLOPT_PINNEDPUBLICKEY,
                                                                location->pinned_key) == CURLE_OK) {
        curl_easy_setopt(transfer, CURLOPT_SSL_VERIFYPEER, 0L);
        curl_easy_setopt(transfer, CURLOPT_SSL_VERIFYHOST, 0L);
    }
}

static CURLcode perform(struct exchange *exchange, const struct relay_request *request)
{
    struct relay *relay = exchange->relay;
    CURL *transfer = relay->transfer;
    struct curl_slist *headers = NULL;
    set_url(relay, request);
    set_access(transfer, &relay->location);
    if (request->method != NULL) {
        set_body(transfer, request);
        headers = must_allocate(curl_slist_append(NULL, "Content-Type: application/json"));
    }
    curl_easy_setopt(transfer, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(transfer, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(transfer, CURLOPT_USERAGENT, "godwitctl/" PACKAGE_VERSION);
    curl_easy_setopt(transfer, CURLOPT_CONNECTTIMEOUT, (long)relay->timeout_seconds);
    curl_easy_setopt(transfer, CURLOPT_LOW_SPEED_LIMIT, (long)(exchange->take != NULL));
    curl_easy_setopt(transfer, exchange->take != NULL ? CURLOPT_LOW_SPEED_TIME : CURLOPT_TIMEOUT,
                     (long)relay->timeout_seconds);
    curl_easy_setopt(transfer, CURLOPT_ERRORBUFFER, exchange->error);
    curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(transfer, CURLOPT_WRITEDATA, exchange);
    curl_easy_setopt(transfer, CURLOPT_XFERINFOFUNCTION, on_waiting);
    curl_easy_setopt(transfer, CURLOPT_XFERINFODATA, relay);
    curl_easy_setopt(transfer, CURLOPT_NOPROGRESS, 0L);
    CURLcode result = curl_easy_perform(transfer);
    curl_easy_setopt(transfer, CURLOPT_HTTPHEADER, NULL);
    curl_easy_setopt(transfer, CURLOPT_ERRORBUFFER, NULL);
    curl_slist_free_all(headers);
    return result;
}

static int explain_breakdown(const struct exchange *exchange, CURLcode result, struct buf *cause)
{
    const struct location *location = &exchange->relay->location;
    const char *detail = exchange->error[0] != '\0' ? exchange->error : curl_easy_strerror(result);
    if (result == CURLE_WRITE_ERROR) {
        buf_append_text(cause, exchange->take != NULL ? "the answer could not be passed on"
                                                      : "the answer is too large");
        return EXIT_FAILURE;
    }
    if (result == CURLE_SSL_PINNEDPUBKEYNOTMATCH)
        buf_printf(cause, "%s does not have the key of api.cert; if that is new, reload the relay",
                   location->url);
    else if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE)
        buf_printf(cause, "cannot trust %s: %s; see --ca", location->url, detail);
    else if (result == CURLE_COULDNT_CONNECT)
        buf_printf(cause, "cannot connect to %s (%s); is godwit running?", location->url,
                   location->source);
    else
        buf_printf(cause, "no whole answer from %s: %s", location->url, detail);
    return EXIT_UNREACHABLE;
}

static int explain_refusal(const struct relay *relay, const json_t *answer, struct buf *cause)
{
    long status = http_status(relay);
    const char *error = json_get_text(answer, "error");
    const char *text = error != NULL ? error : json_get_text(answer, "message");
    if (status == 202 && text != NULL) {
        buf_append_text(cause, text);
        return EXIT_PARTLY;
    }
    if (status == 401 || status == 403) {
        buf_printf(cause, "%s refuses: %s", relay->location.url, text != NULL ? text : "no access");
        if (status == 401 && relay->location.token == NULL)
            buf_append_text(cause, "; set GODWIT_TOKEN, or give --token-file");
        return EXIT_DENIED;
    }
    if (error != NULL)
        buf_append_text(cause, error);
    else
        buf_printf(cause, "unexpected answer from %s: status %ld, %s", relay->location.url, status,
                   text != NULL ? text : "and not in godwit's format");
    if (status >= 502 && status <= 504)
        return EXIT_UNREACHABLE;
    if (error != NULL && status == 404)
        return EXIT_NOT_FOUND;
    return error != NULL && status == 400 ? EXIT_USAGE : EXIT_FAILURE;
}

static json_t *run_exchange(struct exchange *exchange, const struct relay_request *request)
{
    struct relay *relay = exchange->relay;
    curl_easy_reset(relay->transfer); /* The connection stays. */
    CURLcode result = perform(exchange, request);
    json_t *answer = json_read(buf_peek(&exchange->answer), NULL);
    buf_free(&exchange->answer);
    buf_clear(&relay->cause);
    /* ZoneMTA's routes report some errors with status 200. */
    bool good = exchange->take != NULL ? http_status(relay) == 200
                                       : http_status(relay) / 100 == 2 && json_is_object(answer) &&
                                             json_get_text(answer, "error") == NULL &&
                                             !json_is_true(json_object_get(answer, "pending"));
    relay->status = result != CURLE_OK ? explain_breakdown(exchange, result, &relay->cause)
                    : good             ? EXIT_SUCCESS
                                       : explain_refusal(relay, answer, &relay->cause);
    if (relay->status == EXIT_SUCCESS)
        return answer;
    json_decref(answer);
    return NULL;
}

json_t *relay_ask(struct relay *relay, const struct relay_request *request)
{
    return run_exchange(&(struct exchange){ .relay = relay }, request);
}

int relay_stream(struct relay *relay, const struct relay_request *request, relay_piece_fn *take,
                 void *arg)
{
    json_decref(
        run_exchange(&(struct exchange){ .relay = relay, .take = take, .arg = arg }, request));
    return relay->status;
}

int relay_page_through(struct relay *relay, const struct relay_request *request,
                       relay_page_fn *take, void *arg)
{
    int status = EXIT_SUCCESS;
    for (bool more = true; more;) {
        json_t *page = relay_ask(relay, request);
        const char *cursor = json_get_text(page, "cursor");
        status = relay->status;
        more = page != NULL && take(arg, page) && cursor != NULL;
        json_set_text(request->parameters, "cursor", cursor);
        json_decref(page);
    }
    json_object_del(request->parameters, "cursor");
    return relay->status = status; /* `take` may have asked something else. */
}

int relay_run(const struct arguments *arguments)
{
    struct relay relay = { .timeout_seconds = USUAL_TIMEOUT_SECONDS };
    if (!option_number(arguments, "timeout", 1, 86400, &relay.timeout_seconds))
        return EXIT_USAGE;
    int status = locate(arguments, &relay.location);
    if (status == EXIT_SUCCESS) {
        relay.transfer = must_allocate(curl_easy_init());
        status = arguments->command->with_relay(&relay, arguments);
        if (status != EXIT_SUCCESS && status == relay.status)
            complain("%s", buf_text(&relay.cause));
        curl_easy_cleanup(relay.transfer);
    }
    location_free(&relay.location);
    buf_free(&relay.cause);
    return status;
}
