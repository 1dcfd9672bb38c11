/* server/api/access.h - who may ask: the operator, by a token or a local account, or a tenant. A
 * check that fails has replied, and says why. */
#ifndef GODWIT_SERVER_API_ACCESS_H
#define GODWIT_SERVER_API_ACCESS_H

#include "server/api/request.h"
#include "server/auth/api_credentials.h"

/* Added to a route's scope in server/ipc/routes.list. A route with neither is closed to tenants. */
enum opening {
    TENANT_MAIL = 1 << 8, /* The handler shows and takes only the caller's own mail. */
    TENANT_SELF = 1 << 9, /* The path's :tenant must be the caller. */
    TENANT_OPENINGS = TENANT_MAIL | TENANT_SELF,
};

/* Refuses what a browser sends for a page of another origin. */
bool access_check_origin(struct request *request);
/* Sets the routed request's `caller`, `scopes` and tenant, and proceeds, now or after a pause.
 * Without api.tokens, any local account that is no tenant may send and see the metrics, and the
 * rest is for the operators in server/auth/api_credentials.h. */
void access_admit(struct request *request, void (*proceed)(struct request *request));
/* The same once the body is whole, as a tenant's token may have been revoked meanwhile. */
void access_confirm(struct request *request, void (*proceed)(struct request *request));

/* For a route that makes a check of its own. */
void access_log_denial(const struct request *request, int status, const char *reason);

#endif
