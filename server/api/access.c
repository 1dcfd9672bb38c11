#include "server/api/access.h"

#include <errno.h>
#include <string.h>

#include "server/api/api.h"
#include "server/net/peer_uid.h"

void access_log_denial(const struct request *request, int status, const char *reason)
{
    char address[INET6_ADDRSTRLEN];
    log_event(LEVEL_INFO, "HTTP_DENIED",
              FIELD_TEXT("src", endpoint_address(&request->peer, address)),
              FIELD_INT("status", status), FIELD_TEXT("cause", reason));
}

static bool deny(struct request *request, int status, const char *reason)
{
    access_log_denial(request, status, reason);
    reply_refusal(request, status, status == 401 ? "Unauthorized" : "Forbidden", "%s", reason);
    return false;
}

/* A page whose own name is made to resolve to this machine is of the same origin to its browser,
 * but cannot hide that name. */
static bool names_this_machine(struct span host)
{
    const struct api_config *config = &api.config->api;
    struct span rest = span_starts(host, "[") ? span_skip(host, 1) : host;
    struct span name = span_cut(&rest, span_starts(host, "[") ? ']' : ':');
    const char *const names[] = { "localhost", api.config->hostname, config->hostname };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i] != NULL && span_is(name, names[i]))
            return true;
    return endpoint_parse(name, 0, &(struct endpoint){ 0 }) ||
           text_list_has(&config->allowed_hosts, name);
}

static bool is_own_origin(struct span origin, const char *host)
{
    bool secure = api.credentials->key != NULL || api.config->api.secured;
    const char *scheme = secure ? "https://" : "http://";
    return host != NULL && span_starts(origin, scheme) &&
           span_is(span_skip(origin, strlen(scheme)), host);
}

bool access_check_origin(struct request *request)
{
    const char *host = request_header(request, "Host");
    const char *origin = request_header(request, "Origin");
    struct span site = span_of(request_header(request, "Sec-Fetch-Site"));
    if ((site.len > 0 && !span_is(site, "same-origin") && !span_is(site, "none")) ||
        (origin != NULL && !is_own_origin(span_of(origin), host)))
        return deny(request, 403, "A page of another origin may not use this API");
    /* With tokens, any name will do: such a page has none. */
    if (host != NULL && api.credentials->token_count == 0 && !names_this_machine(span_of(host)))
        return deny(request, 403, "The name in Host is not in api.allowedHosts");
    return true;
}

static bool is_operator(uid_t uid)
{
    for (size_t i = 0; i < api.credentials->operator_count; i++)
        if (api.credentials->operators[i] == uid)
            return true;
    return false;
}

static bool check_account(struct request *request, enum scope needed)
{
    request->scopes = SCOPE_SEND | SCOPE_METRICS;
    if ((request->scopes & needed) == needed)
        return true;
    uid_t uid = 0;
    bool known = peer_uid(request_socket(request), &uid);
    if (known && is_operator(uid)) {
        request->scopes = SCOPE_ALL;
        return true;
    }
    char *reason =
        known ? xasprintf("Uid %u may not read or steer the queue. Use sudo, or add the account to "
                          "the group %s and reload godwit, or give the API tokens (api.tokenFile)",
                          uid, api.credentials->operator_group)
              : xasprintf("The kernel does not say which local account this is (%s). Connect from "
                          "the relay's own machine, or give the API tokens (api.tokenFile)",
                          errno == ENOENT ? "no such connection" : strerror(errno));
    deny(request, 403, reason);
    free(reason);
    return false;
}

bool access_check_token(struct request *request, enum scope needed)
{
    request->caller = "";
    request->scopes = SCOPE_NONE;
    if (needed == SCOPE_NONE)
        return true;
    if (api.credentials->token_count == 0)
        return check_account(request, needed);
    struct span text = span_of(request_header(request, "Authorization"));
    bool bearer = span_is(span_cut(&text, ' '), "Bearer");
    const struct token *token = bearer ? token_find(api.credentials, span_trim(text)) : NULL;
    if (token == NULL) {
        reply_header(request, "WWW-Authenticate", "Bearer");
        return deny(request, 401, bearer ? "The token is not known" : "A bearer token is required");
    }
    if ((token->scopes & needed) != needed)
        return deny(request, 403, "The token's scope does not cover this route");
    request->caller = token->digest;
    request->scopes = token->scopes;
    return true;
}
