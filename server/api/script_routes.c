/* server/api/script_routes.c - serves the routes that scripts add, by running their functions. */
#include <string.h>

#include "server/api/router.h"
#include "server/lua/routes.h"
#include "server/lua/run.h"

struct serving {
    const struct script *script;
    struct run *run;
    json_t *asked, *response;
};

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
    const struct script_route *route = script_route_at(0);
    for (size_t i = 1; strcmp(route->name, request->method) != 0; i++)
        route = script_route_at(i);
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
