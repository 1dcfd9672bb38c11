/* server/api/router.h - finds a request's route, and the handlers that the routes lead to. */
#ifndef GODWIT_SERVER_API_ROUTER_H
#define GODWIT_SERVER_API_ROUTER_H

#include "server/api/request.h"

/* True if the request has a route, and its client may use it. Otherwise it has been replied to. */
bool router_find(struct request *request);

extern const struct handler forward_handler, send_handler, send_raw_handler, store_handler;
extern const struct handler health_handler, zones_handler;
extern const struct handler report_bounce_handler, bounces_handler, access_handler, console_handler;

#endif
