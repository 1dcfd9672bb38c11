#include "server/lua/routes.h"

#include <string.h>

#include "server/lua/run.h"

struct script_route {
    struct forwarded_route route; /* Owns its texts. */
    struct script *script;
    int function;
};

struct serving {
    const struct script *script;
    struct run *run;
    json_t *asked, *response;
};

static struct script_route *routes;
static size_t route_count;

size_t script_route_count(void)
{
    return route_count;
}

const struct forwarded_route *script_route_at(size_t number)
{
    return &routes[number].route;
}

void script_route_add(struct script *script, const char *verb, const char *path, int function)
{
    char *whole = xasprintf("/plugin/%s%s", script->key, path);
    routes = xreallocarray(routes, route_count + 1, sizeof *routes);
    routes[route_count++] = (struct script_route){
        { xstrdup(verb), whole, xasprintf("%s %s", verb, whole) }, script, function
    };
}

void script_routes_remove(const struct script *script)
{
    size_t kept = 0;
    for (size_t i = 0; i < route_count; i++) {
        if (routes[i].script != script) {
            routes[kept++] = routes[i];
            continue;
        }
        free((char *)routes[i].route.verb);
        free((char *)routes[i].route.path);
        free((char *)routes[i].route.method);
    }
    route_count = kept;
}

static void on_done(void *arg, const struct hook_result *result, const char *problem)
{
    struct request *request = arg;
    const struct serving *serving = request->state;
    int64_t status = json_get_int(serving->response, "status");
    json_t *json = json_object_get(serving->response, "json");
    if (result == NULL || status < 200 || status > 599) {
        hook_failure(request->method, serving->script->key,
                     result == NULL ? problem : "response.status is not from 200 to 599");
        reply_error(request, 500, "The plugin failed");
    } else if (result->verdict != HOOK_PASSED) {
        reply_error(request, 403, "%s", result->failure.cause);
    } else if (json != NULL) {
        reply_json(request, (int)status, json_incref(json));
    } else {
        reply_with(request, (int)status, "text/plain; charset=utf-8",
                   json_span(json_object_get(serving->response, "body")));
    }
}

static void serve(struct request *request)
{
    const struct script_route *route = routes;
    while (strcmp(route->route.method, request->method) != 0)
        route++;
    struct serving *serving = request->state = xmalloc(sizeof *serving);
    *serving = (struct serving){
        .script = route->script,
        .asked = json_pack("{sssosOsoso}", "method", request->verb, "path",
                           json_of_text(request->path), "params", request->path_parameters, "query",
                           request_query(request), "body", json_of_span(buf_peek(&request->body))),
        .response = json_pack("{si}", "status", 200),
    };
    run_start(&serving->run,
              &(struct run_request){ .script = route->script,
                                     .hook = HOOKS,
                                     .functions = route->script->routes.reference,
                                     .first = route->function,
                                     .last = route->function,
                                     .arguments.values = { serving->asked, serving->response },
                                     .done = on_done,
                                     .arg = request });
}

static void release(struct request *request)
{
    struct serving *serving = request->state;
    run_cancel(&serving->run);
    json_decref(serving->asked);
    json_decref(serving->response);
    free(serving);
}

const struct handler script_route_handler = { .end = serve, .release = release };
