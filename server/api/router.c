#include "server/api/router.h"

#include <string.h>

#include "server/api/access.h"
#include "server/api/form.h"
#include "server/api/forward.h"
#include "server/api/test_auth.h"
#include "server/lua/routes.h"

struct route {
    const char *verb, *path;
    enum scope scope;
    const struct handler *handler;
    const char *method;
};

static const struct route own_routes[] = {
    { "POST", "/send", SCOPE_SEND, &send_handler, NULL },
    { "POST", "/send-raw", SCOPE_SEND, &send_raw_handler, NULL },
    { "PUT", "/store/:id", SCOPE_ALL, &store_handler, NULL },
    { "GET", "/zones", SCOPE_READ, &zones_handler, NULL },
    { "GET", "/access", SCOPE_READ, &access_handler, NULL },
    { "GET", "/console", SCOPE_NONE, &console_handler, NULL },
    { "GET", "/console/:file", SCOPE_NONE, &console_handler, NULL },
    { "GET", "/health", SCOPE_NONE, &health_handler, NULL },
    { "GET", "/ready", SCOPE_NONE, &forward_handler, "api.ready" },
    { "GET", "/metrics", SCOPE_METRICS, &forward_handler, "metrics" },
    { "GET", "/test-auth", SCOPE_NONE, &test_auth_handler, NULL },
    { "POST", "/report-bounce", SCOPE_ALL, &report_bounce_handler, NULL },
    { "GET", "/bounces", SCOPE_READ, &bounces_handler, NULL },
    /* A GET in ZoneMTA, though it changes something. */
    { "GET", "/internals/clear-counters", SCOPE_ALL, &forward_handler, "clearCounters" },
};

/* Counts through the API's own routes, the scripts' and the queue's. The last has no verb. */
static struct route route_at(size_t number)
{
    if (number < COUNT_OF(own_routes))
        return own_routes[number];
    number -= COUNT_OF(own_routes);
    if (number < script_route_count()) {
        const struct forwarded_route *added = script_route_at(number);
        return (struct route){ added->verb, added->path, SCOPE_ALL, &script_route_handler,
                               added->method };
    }
    const struct forwarded_route *route = &queue_routes[number - script_route_count()];
    enum scope scope = span_is(span_of(route->verb), "GET") ? SCOPE_READ : SCOPE_ALL;
    return (struct route){ route->verb, route->path, scope, &forward_handler, route->method };
}

/* Adds to parameters, unless that is NULL. */
static bool matches(const char *pattern, const char *path, json_t *parameters)
{
    while (*pattern == '/' && *path == '/') {
        struct span wanted = { pattern + 1, strcspn(pattern + 1, "/") };
        struct span given = { path + 1, strcspn(path + 1, "/") };
        pattern = wanted.ptr + wanted.len;
        path = given.ptr + given.len;
        bool is_parameter = span_starts(wanted, ":");
        if (is_parameter ? given.len == 0 && *pattern != '\0' : !span_equal(wanted, given))
            return false;
        if (is_parameter && parameters != NULL) {
            char *name = span_dup(span_skip(wanted, 1));
            json_object_set_new(parameters, name, form_decode(given));
            free(name);
        }
    }
    return *pattern == '\0' && *path == '\0';
}

static bool take_route(struct request *request, const struct route *route)
{
    if (!access_check_token(request, route->scope))
        return false;
    request->handler = route->handler;
    request->method = route->method;
    request->path_parameters = json_object();
    return matches(route->path, request->path, request->path_parameters);
}

bool router_find(struct request *request)
{
    if (!access_check_origin(request))
        return false;
    struct buf allowed = { 0 };
    struct route route;
    for (size_t i = 0; (route = route_at(i)).verb != NULL; i++) {
        if (!matches(route.path, request->path, NULL))
            continue;
        if (strcmp(route.verb, request->verb) == 0) {
            buf_free(&allowed);
            return take_route(request, &route);
        }
        buf_printf(&allowed, "%s%s", buf_len(&allowed) > 0 ? ", " : "", route.verb);
    }
    if (buf_len(&allowed) > 0) {
        reply_header(request, "Allow", buf_text(&allowed));
        reply_refusal(request, 405, "MethodNotAllowed", "%s is not allowed", request->verb);
    } else {
        reply_refusal(request, 404, "ResourceNotFound", "%s does not exist", request->path);
    }
    buf_free(&allowed);
    return false;
}
