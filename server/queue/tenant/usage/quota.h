/* server/queue/tenant/usage/quota.h - counts recipients over a period that slides, so that no
 * stretch of that length has more than the limit. It reads no clock or store.
 *
 * The period is cut into slices. A slice's recipients count until a whole period after its last. */
#ifndef GODWIT_SERVER_QUEUE_TENANT_USAGE_QUOTA_H
#define GODWIT_SERVER_QUEUE_TENANT_USAGE_QUOTA_H

#include "base/json.h"

enum { QUOTA_SLICES = 24 };

/* Set the period, and zero the rest. */
struct quota {
    int64_t period_ms;
    struct quota_slice {
        int64_t last_ms, count;
    } slices[QUOTA_SLICES + 1];
};

int64_t quota_used(const struct quota *quota, int64_t now_ms);
/* How long until so many more fit: 0 if they do, and the period if they never will. A negative
 * limit is none. */
int64_t quota_wait_ms(const struct quota *quota, int64_t limit, int64_t count, int64_t now_ms);
void quota_take(struct quota *quota, int64_t count, int64_t now_ms);
void quota_give_back(struct quota *quota, int64_t count, int64_t taken_ms);

json_t *quota_to_json(const struct quota *quota, int64_t now_ms);
struct quota quota_from_json(const json_t *slices, int64_t period_ms); /* NULL is an unused one. */

#endif
