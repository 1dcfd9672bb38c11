/* server/queue/admin/tenant/webhooks.c - lists, makes, changes and deletes a tenant's
 * webhooks. */
#include <string.h>

#include "base/random.h"
#include "server/net/http_client.h"
#include "server/queue/admin/tenant/request.h"
#include "server/queue/events/tenant_webhooks.h"

enum { NAME_LIMIT = 64, EVENTS_LIMIT = 50, SHORTEST_SECRET = 16, RANDOM_BYTES = 16 };

static json_t *webhooks_of(const struct tenant_request *request)
{
    return json_object_get(request->tenant->document, "webhooks");
}

static json_t *webhook_view(const char *name, const json_t *webhook)
{
    const struct outbox *outbox = tenant_webhook_outbox(webhook);
    return json_pack("{sssOsOsbsIso}", "name", name, "url", json_object_get(webhook, "url"),
                     "events", json_object_get(webhook, "events"), "allowPrivate",
                     json_is_true(json_object_get(webhook, "allowPrivate")), "backlog",
                     (json_int_t)(outbox != NULL ? outbox->backlog : 0), "failure",
                     json_of_text(outbox != NULL ? outbox->failure : NULL));
}

static json_t *list_webhooks(struct tenant_request *request)
{
    const char *name;
    json_t *list = json_array(), *webhooks = webhooks_of(request), *webhook;
    json_object_foreach (webhooks, name, webhook)
        json_array_append_new(list, webhook_view(name, webhook));
    return request_answer(request, json_pack("{so}", "webhooks", list), NULL);
}

void route_list_webhooks(struct question *question, json_t *parameters)
{
    tenant_read(question, parameters, list_webhooks);
}

/* Takes over webhook, which is NULL to delete it. */
static json_t *change_with(const struct tenant_request *request, const char *name, json_t *webhook)
{
    json_t *document = json_deep_copy(request->tenant->document);
    if (json_object_get(document, "webhooks") == NULL)
        json_object_set_new(document, "webhooks", json_object());
    if (webhook != NULL)
        json_object_set_new(json_object_get(document, "webhooks"), name, webhook);
    else
        json_object_del(json_object_get(document, "webhooks"), name);
    if (!json_equal(document, request->tenant->document))
        return change_new("tenant", request->name, NULL, document);
    json_decref(document);
    return NULL;
}

static bool is_name(struct span name)
{
    return name.len > 0 && name.len <= NAME_LIMIT &&
           strspn(name.ptr, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_") ==
               name.len;
}

static bool is_event_list(const json_t *events)
{
    for (size_t i = 0; i < json_array_size(events); i++) {
        struct span name = json_span(json_array_get(events, i));
        if (!is_name(name) && !span_is(name, "*"))
            return false;
    }
    return json_array_size(events) > 0 && json_array_size(events) <= EVENTS_LIMIT;
}

/* A host's name is judged by its addresses each time that it is posted to. */
static const char *problem_with_url(const char *url, bool allow_private)
{
    char *host = http_host_of(url);
    struct endpoint literal;
    const char *problem = NULL;
    if (host == NULL)
        problem = "url must be an HTTP or HTTPS URL with an ASCII host";
    else if (!allow_private && (host_is_loopback(span_of(host)) ||
                                (endpoint_parse_literal(host, &literal) &&
                                 tenant_webhook_objection(NULL, &literal) != NULL)))
        problem = "url must not be at a local, private or reserved address";
    free(host);
    return problem;
}

static const char *problem_with(const struct tenant_request *request, const char *name)
{
    const json_t *body = request->body, *events = json_object_get(body, "events");
    const json_t *secret = json_object_get(body, "secret");
    if (!is_name(span_of(name)))
        return "A webhook's name has up to 64 letters, digits, '.', '-' and '_'";
    if (events != NULL && !is_event_list(events))
        return "events must be a list of up to 50 names, such as [\"REJECTED\"]";
    if (secret != NULL && json_string_length(secret) < SHORTEST_SECRET)
        return "secret must have at least 16 bytes";
    return problem_with_url(text_in(body, "url"),
                            flag_is_set(json_object_get(body, "allowPrivate")));
}

/* A new reference to the old webhook's value, or else to a random one. */
static json_t *kept_or_random(const json_t *old, const char *key)
{
    if (old != NULL)
        return json_incref(json_object_get(old, key));
    char bytes[RANDOM_BYTES], text[2 * RANDOM_BYTES + 1];
    random_bytes(bytes, sizeof bytes);
    hex_write(text, bytes, sizeof bytes);
    return json_string(text);
}

static json_t *put_webhook(struct tenant_request *request)
{
    const char *name = path_text(request->parameters, "name");
    const json_t *body = request->body, *old = json_object_get(webhooks_of(request), name);
    bool allow_private = flag_is_set(json_object_get(body, "allowPrivate"));
    if (allow_private && !request->by_operator)
        return request_refuse(request, 403, "Only the operator may set allowPrivate");
    const char *problem = problem_with(request, name);
    if (problem != NULL)
        return request_refuse(request, 400, "%s", problem);
    if (old == NULL && json_object_size(webhooks_of(request)) >= TENANT_WEBHOOKS_LIMIT)
        return request_refuse(request, 409, "A tenant has at most %d webhooks",
                              TENANT_WEBHOOKS_LIMIT);
    json_t *events = json_object_get(body, "events"), *secret = json_object_get(body, "secret");
    json_t *webhook = json_pack(
        "{sosOsososb}", "id", kept_or_random(old, "id"), "url", json_object_get(body, "url"),
        "secret", secret != NULL ? json_incref(secret) : kept_or_random(old, "secret"), "events",
        events != NULL ? json_incref(events) : json_pack("[s]", "*"), "allowPrivate",
        allow_private);
    json_t *view = webhook_view(name, webhook);
    if (old == NULL && secret == NULL)
        json_object_set(view, "secret", json_object_get(webhook, "secret"));
    return request_answer(request, view, change_with(request, name, webhook));
}

void route_put_webhook(struct question *question, json_t *parameters)
{
    tenant_change(question, parameters, put_webhook);
}

static json_t *delete_webhook(struct tenant_request *request)
{
    const char *name = path_text(request->parameters, "name");
    if (json_object_get(webhooks_of(request), name) == NULL)
        return request_refuse(request, 404, "There is no webhook %.100s", name);
    return request_answer(request, json_pack("{ss}", "deleted", name),
                          change_with(request, name, NULL));
}

void route_delete_webhook(struct question *question, json_t *parameters)
{
    tenant_change(question, parameters, delete_webhook);
}
