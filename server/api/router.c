#include "server/api/router.h"

#include <string.h>

#include "server/api/access.h"
#include "server/api/form.h"
#include "server/api/parameters.h"
#include "server/lua/routes.h"

struct route {
    const char *verb, *path;
    unsigned scope; /* An enum scope, and any enum opening. */
    const struct handler *handler;
    const char *method;
    struct parameters parameters;
};

static const struct route routes[] = {
#define IN_API(verb, path, scope, handler, takes) { verb, path, scope, &(handler), NULL, takes },
#define IN_QUEUE(verb, path, scope, method, takes)                                                 \
    { verb, path, scope, &forward_handler, #method, takes },
#include "server/ipc/routes.list"
};

/* Counts through the table's routes and then the scripts'. */
static struct route route_at(size_t number)
{
    static const struct parameter none = NOTHING;
    if (number < COUNT_OF(routes))
        return routes[number];
    const struct script_route *added = script_route_at(number - COUNT_OF(routes));
    return (struct route){ added->verb,           added->path, SCOPE_ALL,
                           &script_route_handler, added->name, { .list = &none } };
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

static void take_route(struct request *request, const struct route *route)
{
    request->admission.needed = route->scope;
    request->handler = route->handler;
    request->method = route->method;
    request->path_parameters = json_object();
    request->parameters = route->parameters;
    matches(route->path, request->path, request->path_parameters);
}

/* Browsers and most clients resolve "." and ".." in a path, so what had such a name could not be
 * reached again. False after a refusal. */
static bool check_new_names(struct request *request)
{
    const char *key;
    json_t *name;
    json_object_foreach (request->path_parameters, key, name) {
        if (span_is(json_span(name), ".") || span_is(json_span(name), "..")) {
            reply_error(request, 400, "A name cannot be \".\" or \"..\"");
            return false;
        }
    }
    return true;
}

json_t *router_list_for_tenants(void)
{
    json_t *list = json_array();
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        if ((routes[i].scope & TENANT_OPENINGS) != 0)
            json_array_append_new(list, json_sprintf("%s %s", routes[i].verb, routes[i].path));
    return list;
}

bool router_find(struct request *request)
{
    if (!access_check_origin(request))
        return false;
    struct buf allowed = { 0 };
    for (size_t i = 0; i < COUNT_OF(routes) + script_route_count(); i++) {
        struct route route = route_at(i);
        if (!matches(route.path, request->path, NULL))
            continue;
        if (strcmp(route.verb, request->verb) == 0) {
            buf_free(&allowed);
            take_route(request, &route);
            return strcmp(route.verb, "PUT") != 0 || check_new_names(request);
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
