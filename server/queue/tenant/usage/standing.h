/* server/queue/tenant/usage/standing.h - a tenant's use of its quotas, and its conduct, in one
 * record that all nodes share. A quota is taken in the store before the mail is, so no two nodes
 * can give away the same part of it. Bad news is shared at once, and good news in a while. A tenant
 * is stopped only on what the store holds, and stays so until it is released. */
#ifndef GODWIT_SERVER_QUEUE_TENANT_USAGE_STANDING_H
#define GODWIT_SERVER_QUEUE_TENANT_USAGE_STANDING_H

#include "server/queue/client/context.h"
#include "server/queue/tenant/registry.h"
#include "server/queue/tenant/usage/conduct.h"

#define STANDING_SHELF "tenant-standing" /* By the tenant's id. */

struct standing_events {
    void (*changed)(const char *tenant); /* Its allowance may have. */
    /* The store has it as stopped. `stop` has "cause", "reason", "outcomes", "bounces" and
     * "complaints", and is borrowed. It is news on one node only, and only once. */
    void (*stopped)(const struct tenant *tenant, json_t *stop, bool is_news);
};

void standings_start(const struct queue_context *queue, const struct standing_events *given);

/* About mail that was accepted at that time. What an operator has released is not judged again. */
void standing_note(const struct tenant *tenant, enum conduct_fact fact, int64_t count,
                   int64_t accepted_ms);
int64_t standing_allowance(const struct tenant *tenant, int64_t nodes);
/* If this node has the tenant as stopped, it asks the store whether that still holds. */
void standing_check_stop(const struct tenant *tenant);

/* Each request is answered once, later. */
struct standing_answer {
    enum { STANDING_DONE, STANDING_OVER_QUOTA, STANDING_STORE_AWAY } result;
    int64_t taken_ms;       /* For standing_give_back(). */
    const char *period;     /* Over quota: "hour" or "day", */
    int64_t limit, wait_ms; /* its limit, and how long until the recipients fit. */
};

typedef void standing_done_fn(void *arg, const struct standing_answer *answer);

struct standing_request *standing_take_quota(const struct tenant *tenant, int64_t recipients,
                                             standing_done_fn *done, void *arg);
void standing_cancel(struct standing_request *request); /* Before its answer. */
void standing_give_back(const struct tenant *tenant, int64_t recipients, int64_t taken_ms);
/* For the recipients of a tenant that has no quota, in case it is given one. */
void standing_count_use(const struct tenant *tenant, int64_t recipients);
/* If the tenant is stopped, its conduct begins afresh, with the mail that it sends from now on. */
void standing_release(const struct tenant *tenant, standing_done_fn *done, void *arg);

/* What operators see of a record's value, which is empty if there is none. */
json_t *standing_view(struct span stored, int64_t now_ms);

#endif
