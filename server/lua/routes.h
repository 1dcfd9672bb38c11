/* server/lua/routes.h - the routes that scripts add to the HTTP API, under /plugin/KEY. */
#ifndef GODWIT_SERVER_LUA_ROUTES_H
#define GODWIT_SERVER_LUA_ROUTES_H

#include "server/api/forward.h"
#include "server/api/request.h"

struct script;

/* For the router. A route's `method` names it to the handler. */
size_t script_route_count(void);
const struct forwarded_route *script_route_at(size_t number);
extern const struct handler script_route_handler;

/* Copies the texts. The route calls that function of the script's `routes`. */
void script_route_add(struct script *script, const char *verb, const char *path, int function);
void script_routes_remove(const struct script *script);

#endif
