/* server/plugin/web_request.h - a plugin's request to a service that the operator named. It follows
 * up to five redirects within the one timeout, with the same method and body except after a 303.
 * One from HTTPS to HTTP is an error. Handles and `done` are as in server/net/http_client.h. */
#ifndef GODWIT_SERVER_PLUGIN_WEB_REQUEST_H
#define GODWIT_SERVER_PLUGIN_WEB_REQUEST_H

#include "server/net/http_client.h"

struct web_request;

/* Takes over *body, and leaves it empty. Of the request it copies the URL and limits; the fields
 * must last. A status other than 2xx comes with an error. */
void web_post(struct web_request **handle, const struct http_request *request,
              const char *content_type, struct buf *body);
void web_request_cancel(struct web_request **handle); /* Harmless when nothing is pending. */

#endif
