/* server/queue/admin/tenant/credentials.c - the routes for the ways in which a tenant is known: its
 * logins, tokens and local accounts. */
#include <string.h>

#include "base/random.h"
#include "proto/sasl_server.h"
#include "server/auth/api_credentials.h"
#include "server/queue/admin/tenant/request.h"

enum {
    LOGIN_LIMIT = 255,
    LIST_LIMIT = 100, /* Tokens, and accounts. They are part of the tenant's document. */
};

static json_t *login_view_of(const char *name, int64_t created_ms)
{
    return json_pack("{ssso}", "login", name, "created", json_of_time(created_ms));
}

static json_t *login_view(const void *object)
{
    const struct tenant_login *login = object;
    return login_view_of(login->name, login->created_ms);
}

static json_t *list_logins(struct tenant_request *request)
{
    return request_answer(
        request, roster_page(request, &request->tenant->logins, "logins", login_view), NULL);
}

void route_list_logins(struct question *question, json_t *parameters)
{
    tenant_read(question, parameters, list_logins);
}

static json_t *ask_for_hash(struct tenant_request *request)
{
    json_t *password = json_object_get(request->body, "password");
    json_t *hash = json_object_get(request->body, "hash");
    if ((password == NULL) == (hash == NULL))
        return request_refuse(request, 400, "Give either password or hash");
    if (password != NULL &&
        (json_span(password).len == 0 || json_span(password).len > CREDENTIAL_LIMIT))
        return request_refuse(request, 400, "password must be text of 1 to %d bytes",
                              CREDENTIAL_LIMIT);
    return request_chore(
        request, json_pack("{sssO*sO*}", "chore", "hash", "password", password, "hash", hash));
}

static json_t *put_login(struct tenant_request *request)
{
    struct span typed = span_of(path_text(request->parameters, "login"));
    if (typed.len == 0 || typed.len > LOGIN_LIMIT || span_has_control(typed) ||
        span_has_any(typed, " "))
        return request_refuse(request, 400, "A login has 1 to %d bytes, and no space", LOGIN_LIMIT);
    const struct tenant_login *old = tenant_find_login(typed.ptr);
    if (old != NULL && old->tenant != request->tenant)
        return request_refuse(request, 409, "The login %s belongs to %s", old->name,
                              old->tenant->name);
    if (request->made == NULL)
        return ask_for_hash(request);
    char name[LOGIN_LIMIT + 1];
    span_copy(name, sizeof name, typed);
    lower_case(name);
    json_int_t created_ms = old != NULL ? old->created_ms : context_now_ms(admin_context());
    json_t *value =
        json_pack("{sssI}", "hash", text_in(request->made, "hash"), "created", created_ms);
    return request_answer(request, login_view_of(name, created_ms),
                          change_new("login", request->name, name, value));
}

void route_put_login(struct question *question, json_t *parameters)
{
    tenant_change(question, parameters, put_login);
}

static json_t *delete_login(struct tenant_request *request)
{
    const char *name = path_text(request->parameters, "login");
    const struct tenant_login *login = tenant_find_login(name);
    if (login == NULL || login->tenant != request->tenant)
        return request_refuse(request, 404, "%s has no login %.300s", request->name, name);
    return request_answer(request, json_pack("{ss}", "deleted", login->name),
                          change_new("login", request->name, login->name, NULL));
}

void route_delete_login(struct question *question, json_t *parameters)
{
    tenant_change(question, parameters, delete_login);
}

static json_t *list_of(const struct tenant_request *request, const char *key)
{
    return json_object_get(request->tenant->document, key);
}

/* The change that takes out the item at that place, if there is one, and adds `added` unless that
 * is NULL. It takes that over. */
static json_t *change_list(const struct tenant_request *request, const char *key, size_t removed,
                           json_t *added)
{
    json_t *document = json_deep_copy(request->tenant->document);
    if (!json_is_array(json_object_get(document, key)))
        json_object_set_new(document, key, json_array());
    json_array_remove(json_object_get(document, key), removed);
    if (added != NULL)
        json_array_append_new(json_object_get(document, key), added);
    return change_new("tenant", request->name, NULL, document);
}

static json_t *token_view(const json_t *token)
{
    return json_pack("{sssO?so}", "id", text_in(token, "id"), "name",
                     json_object_get(token, "name"), "created",
                     json_of_time(json_get_int(token, "created")));
}

static json_t *list_tokens(struct tenant_request *request)
{
    size_t i;
    json_t *token, *views = json_array();
    json_array_foreach (list_of(request, "tokens"), i, token)
        json_array_append_new(views, token_view(token));
    return request_answer(request, json_pack("{so}", "tokens", views), NULL);
}

void route_list_tokens(struct question *question, json_t *parameters)
{
    tenant_read(question, parameters, list_tokens);
}

static json_t *add_token(struct tenant_request *request)
{
    if (json_array_size(list_of(request, "tokens")) >= LIST_LIMIT)
        return request_refuse(request, 409, "%s has %d tokens: revoke one first", request->name,
                              LIST_LIMIT);
    char bytes[24], secret[sizeof TENANT_TOKEN_PREFIX + 2 * sizeof bytes] = TENANT_TOKEN_PREFIX;
    char id[2 * 6 + 1], digest[DIGEST_TEXT_SIZE];
    random_bytes(bytes, sizeof bytes);
    hex_write(secret + strlen(secret), bytes, sizeof bytes);
    random_bytes(bytes, sizeof id / 2);
    hex_write(id, bytes, sizeof id / 2);
    digest_text(span_of(secret), digest);
    json_t *token = json_pack("{sssssO*sI}", "id", id, "digest", digest, "name",
                              json_object_get(request->body, "name"), "created",
                              (json_int_t)context_now_ms(admin_context()));
    json_t *view = token_view(token);
    json_set_text(view, "token", secret);
    return request_answer(request, view, change_list(request, "tokens", SIZE_MAX, token));
}

void route_add_token(struct question *question, json_t *parameters)
{
    tenant_change(question, parameters, add_token);
}

static json_t *delete_token(struct tenant_request *request)
{
    const char *id = path_text(request->parameters, "id");
    size_t i;
    const json_t *token;
    json_array_foreach (list_of(request, "tokens"), i, token)
        if (strcmp(text_in(token, "id"), id) == 0)
            return request_answer(request, json_pack("{ss}", "deleted", id),
                                  change_list(request, "tokens", i, NULL));
    return request_refuse(request, 404, "%s has no token with that id", request->name);
}

void route_delete_token(struct question *question, json_t *parameters)
{
    tenant_change(question, parameters, delete_token);
}

static json_t *list_accounts(struct tenant_request *request)
{
    json_t *accounts = list_of(request, "accounts");
    return request_answer(
        request, json_pack("{so}", "accounts", accounts ? json_incref(accounts) : json_array()),
        NULL);
}

void route_list_accounts(struct question *question, json_t *parameters)
{
    tenant_read(question, parameters, list_accounts);
}

static json_t *put_account(struct tenant_request *request)
{
    const char *typed = path_text(request->parameters, "account");
    uint64_t uid;
    bool is_number = span_to_u64(span_of(typed), &uid);
    if (!is_number && request->made == NULL)
        return request_chore(request, json_pack("{ssss}", "chore", "uid", "name", typed));
    uid = is_number ? uid : (uint64_t)json_get_int(request->made, "uid");
    if (uid >= (uid_t)-1)
        return request_refuse(request, 400, "That is too large for a uid");
    const struct tenant *owner = tenant_of_uid((uid_t)uid);
    if (owner != NULL && owner != request->tenant)
        return request_refuse(request, 409, "The account %.100s belongs to %s", typed, owner->name);
    size_t i;
    json_t *account;
    json_array_foreach (list_of(request, "accounts"), i, account)
        if (json_get_int(account, "uid") == (int64_t)uid)
            return request_answer(request, json_incref(account), NULL);
    if (json_array_size(list_of(request, "accounts")) >= LIST_LIMIT)
        return request_refuse(request, 409, "%s has %d accounts, and may have no more",
                              request->name, LIST_LIMIT);
    account = json_pack("{sIss?}", "uid", (json_int_t)uid, "name", is_number ? NULL : typed);
    return request_answer(request, json_incref(account),
                          change_list(request, "accounts", SIZE_MAX, account));
}

void route_put_account(struct question *question, json_t *parameters)
{
    tenant_change(question, parameters, put_account);
}

/* The name that was given at first is tried first, as the account may be gone from the system. */
static json_t *delete_account(struct tenant_request *request)
{
    const char *typed = path_text(request->parameters, "account");
    int64_t uid = request->made != NULL
                      ? json_get_int(request->made, "uid")
                      : count_in(json_object_get(request->parameters, "path"), "account", -1);
    size_t i;
    const json_t *account;
    json_array_foreach (list_of(request, "accounts"), i, account)
        if (json_get_int(account, "uid") == uid ||
            (typed[0] != '\0' && strcmp(text_in(account, "name"), typed) == 0))
            return request_answer(request, json_pack("{ss}", "deleted", typed),
                                  change_list(request, "accounts", i, NULL));
    if (uid < 0 && request->made == NULL)
        return request_chore(request, json_pack("{ssss}", "chore", "uid", "name", typed));
    return request_refuse(request, 404, "%s has no account %.100s", request->name, typed);
}

void route_delete_account(struct question *question, json_t *parameters)
{
    tenant_change(question, parameters, delete_account);
}
