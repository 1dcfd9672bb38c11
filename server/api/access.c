#include "server/api/access.h"

#include <errno.h>
#include <string.h>

#include "server/api/api.h"
#include "server/event/failed_login.h"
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

static bool deny_token(struct request *request, const char *reason)
{
    if (request_header(request, "Authorization") != NULL)
        failed_login_count(LOGIN_BY_TOKEN);
    reply_header(request, "WWW-Authenticate", "Bearer");
    return deny(request, 401, reason);
}

const struct identity *request_tenant(const struct request *request)
{
    const struct identity *identity = &request->admission.identity;
    return identity->kind == IDENTITY_TENANT ? identity : NULL;
}

struct credentials request_credentials(const struct request *request)
{
    const struct admission *admission = &request->admission;
    return (struct credentials){ .token = null_if_empty(admission->token),
                                 .account = admission->account };
}

static bool admit_tenant(struct request *request, const struct identity *tenant)
{
    struct admission *admission = &request->admission;
    if (request_tenant(request) != NULL && !identity_is_same_tenant(tenant, &admission->identity))
        return deny(request, 403, "The account belongs to another tenant now");
    if ((admission->needed & TENANT_OPENINGS) == 0)
        return deny(request, 403, "This route is closed to tenants");
    if ((admission->needed & TENANT_SELF) != 0 &&
        !span_is(span_of(text_in(request->path_parameters, "tenant")), tenant->tenant))
        return deny(request, 403, "A tenant may ask only about itself");
    admission->identity = *tenant;
    request->caller = admission->identity.id;
    return true;
}

static bool admit_found(struct request *request)
{
    const struct identity *found = &request->admission.lookup.found;
    enum scope needed = request->admission.needed & SCOPE_ALL;
    if (found->kind == IDENTITY_TENANT)
        return admit_tenant(request, found);
    if (found->kind == IDENTITY_REVOKED)
        return deny_token(request, "The token is not known");
    if (found->kind == IDENTITY_PLAIN && request_tenant(request) != NULL)
        return deny(request, 403, "The account no longer belongs to a tenant");
    /* The metrics are wanted most when the store is away, and no tenant is loaded then. */
    bool by_account = request->admission.token[0] == '\0';
    if (found->kind == IDENTITY_PLAIN || (found->kind == IDENTITY_UNKNOWN && by_account &&
                                          needed != SCOPE_SEND && request_tenant(request) == NULL))
        return check_account(request, needed);
    struct failure refusal = identity_refusal(found, found, NULL);
    if (found->kind == IDENTITY_HIDDEN)
        return deny(request, 403, refusal.cause);
    reply_header(request, "Retry-After", "10");
    reply_error(request, by_account ? 500 : 503, "%s", refusal.cause);
    return false;
}

static void on_found(void *arg)
{
    struct request *request = arg;
    request_pause(request, false);
    if (admit_found(request))
        request->admission.proceed(request);
}

static void identify(struct request *request, void (*proceed)(struct request *request))
{
    struct credentials credentials = request_credentials(request);
    request->admission.proceed = proceed;
    if (!identity_find(&request->admission.lookup, &credentials, SPAN(""), on_found, request))
        request_pause(request, true);
    else if (admit_found(request))
        proceed(request);
}

static bool admit_token(struct request *request, const struct token *token, enum scope needed)
{
    if ((token->scopes & needed) != needed)
        return deny(request, 403, "The token's scope does not cover this route");
    request->caller = token->digest;
    request->scopes = token->scopes;
    return true;
}

/* An operator whose account is a tenant's sends as that tenant, and is not locked out of the rest.
 */
static void identify_account(struct request *request, void (*proceed)(struct request *request))
{
    int64_t account = identity_account(request_socket(request));
    bool sends = (request->admission.needed & SCOPE_ALL) == SCOPE_SEND;
    if (sends || account < 0 || !is_operator((uid_t)account))
        request->admission.account = account;
    identify(request, proceed);
}

void access_admit(struct request *request, void (*proceed)(struct request *request))
{
    enum scope needed = request->admission.needed & SCOPE_ALL;
    request->caller = "";
    request->admission.account = ACCOUNT_NONE;
    if (needed == SCOPE_NONE) {
        proceed(request);
        return;
    }
    struct span text = span_of(request_header(request, "Authorization"));
    bool bearer = span_is(span_cut(&text, ' '), "Bearer");
    text = span_trim(text);
    const struct token *token = bearer ? token_find(api.credentials, text) : NULL;
    if (token != NULL) {
        if (admit_token(request, token, needed))
            proceed(request);
    } else if (bearer && span_starts(text, TENANT_TOKEN_PREFIX)) {
        digest_text(text, request->admission.token);
        identify(request, proceed);
    } else if (api.credentials->token_count > 0 || (bearer && tenants_exist())) {
        /* Behind a local proxy, a tenant's mistyped token would else pass for the proxy's account.
         */
        deny_token(request, bearer ? "The token is not known" : "A bearer token is required");
    } else {
        identify_account(request, proceed);
    }
}

void access_confirm(struct request *request, void (*proceed)(struct request *request))
{
    if (request_tenant(request) != NULL)
        identify(request, proceed);
    else
        proceed(request);
}
