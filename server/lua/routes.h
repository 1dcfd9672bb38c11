/* server/lua/routes.h - the routes that scripts add to the HTTP API, under /plugin/KEY. */
#ifndef GODWIT_SERVER_LUA_ROUTES_H
#define GODWIT_SERVER_LUA_ROUTES_H

#include <stddef.h>

struct script_route {
    char *verb, *path, *name; /* The name is the other two together. */
    struct script *script;
    int function;
};

size_t script_route_count(void);
const struct script_route *script_route_at(size_t number);

/* Copies the texts. The route calls that function of the script's `routes`. */
void script_route_add(struct script *script, const char *verb, const char *path, int function);
void script_routes_remove(const struct script *script);

#endif
