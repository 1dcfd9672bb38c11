/* server/api/http.h - this process's one HTTP server: libmicrohttpd on the libev loop. It keeps the
 * connections and their time limits, and hands each request to the router. */
#ifndef GODWIT_SERVER_API_HTTP_H
#define GODWIT_SERVER_API_HTTP_H

#include "base/endpoint.h"
#include "server/config/config.h"

/* key and cert are PEM text, or NULL for plain HTTP. False if they are unusable. Borrows all
 * of its arguments. */
bool http_open(const struct api_config *config, const char *key, const char *cert);
void http_serve(int fd, const struct endpoint *peer); /* Takes over fd. */

/* Lets requests finish, ends each connection after its next reply, and then calls drained. In a
 * hurry, it does not wait for a slow client. */
void http_drain(bool hurry, void (*drained)(void));
void http_close(void); /* Releases every request. */

#endif
