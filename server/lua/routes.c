#include "server/lua/routes.h"

#include "server/lua/script.h"

static struct script_route *routes;
static size_t route_count;

size_t script_route_count(void)
{
    return route_count;
}

const struct script_route *script_route_at(size_t number)
{
    return &routes[number];
}

void script_route_add(struct script *script, const char *verb, const char *path, int function)
{
    char *whole = xasprintf("/plugin/%s%s", script->key, path);
    routes = xreallocarray(routes, route_count + 1, sizeof *routes);
    routes[route_count++] =
        (struct script_route){ xstrdup(verb), whole, xasprintf("%s %s", verb, whole), script,
                               function };
}

void script_routes_remove(const struct script *script)
{
    size_t kept = 0;
    for (size_t i = 0; i < route_count; i++) {
        if (routes[i].script != script) {
            routes[kept++] = routes[i];
            continue;
        }
        free(routes[i].verb);
        free(routes[i].path);
        free(routes[i].name);
    }
    route_count = kept;
}
