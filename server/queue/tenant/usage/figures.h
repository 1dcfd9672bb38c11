/* server/queue/tenant/usage/figures.h - counts each day's recipients, for each tenant and for each
 * login that is no tenant's. All nodes add to one record for a sender and a day (UTC). Counts are
 * stored within seconds, so a crash loses that much of them. */
#ifndef GODWIT_SERVER_QUEUE_TENANT_USAGE_FIGURES_H
#define GODWIT_SERVER_QUEUE_TENANT_USAGE_FIGURES_H

#include "server/queue/client/context.h"
#include "server/queue/tenant/registry.h"

/* A key is "DAY tenant NAME ID" or "DAY user NAME". A value is JSON, by figure_names. */
#define FIGURES_SHELF "figures"

enum { TENANT_FIGURES_DAYS = 90, USER_FIGURES_DAYS = 7 };

enum figure {
    FIGURE_RECEIVED,
    FIGURE_REFUSED, /* By a quota or a pause. */
    FIGURE_DELIVERED,
    FIGURE_DEFERRED, /* Attempts. */
    FIGURE_BOUNCED,  /* Hard bounces, late ones included. */
    FIGURE_FAILED,   /* Any other that the sender is told of. */
    FIGURE_DROPPED,
    FIGURE_COMPLAINTS,
    FIGURES
};

extern const char *const figure_names[FIGURES];

/* For the tenant, or if that is NULL, for the user. */
void figures_add(const struct queue_context *context, const struct tenant *tenant, const char *user,
                 enum figure figure, int64_t count);

/* Days count from 1970. With neither a tenant nor a user, it is how all of that day's keys begin.
 */
void figures_key(int64_t day, const struct tenant *tenant, const char *user, struct buf *key);
/* Adds a record's counts to those in the object. An empty value gives it every name. */
void figures_sum(json_t *object, struct span value);

#endif
