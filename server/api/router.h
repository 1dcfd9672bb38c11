/* server/api/router.h - finds a request's route, and the handlers that the routes lead to. */
#ifndef GODWIT_SERVER_API_ROUTER_H
#define GODWIT_SERVER_API_ROUTER_H

#include "server/api/request.h"

/* True if the request has a route. Otherwise it has been replied to. */
bool router_find(struct request *request);
json_t *router_list_for_tenants(void); /* A new array, of texts such as "GET /history/:id". */

extern const struct handler forward_handler, script_route_handler;
#define IN_API(verb, path, scope, name, takes) extern const struct handler name;
#define IN_QUEUE(...)
#include "server/ipc/routes.list"

#endif
