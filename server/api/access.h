/* server/api/access.h - who may ask. Each check returns false after a reply that says why not. */
#ifndef GODWIT_SERVER_API_ACCESS_H
#define GODWIT_SERVER_API_ACCESS_H

#include "server/api/request.h"
#include "server/auth/api_credentials.h"

/* Refuses what a browser sends for a page of another origin. */
bool access_check_origin(struct request *request);
/* Sets the request's `caller` and `scopes`. Without tokens, anyone may send and see the metrics,
 * and the rest is for the operators in server/auth/api_credentials.h. */
bool access_check_token(struct request *request, enum scope needed);

/* For a route that makes a check of its own. */
void access_log_denial(const struct request *request, int status, const char *reason);

#endif
