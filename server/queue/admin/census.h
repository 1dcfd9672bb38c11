/* server/queue/admin/census.h - how many rows the store holds, for all nodes together. They are
 * counted in slices, every ten seconds, or less often in a queue so large that counting takes long.
 */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_CENSUS_H
#define GODWIT_SERVER_QUEUE_ADMIN_CENSUS_H

#include "base/loop.h"
#include "server/queue/client/context.h"
#include "storage/op.h"

/* An entry and its name are valid until the loop's next turn. */
struct census_entry {
    const char *name;
    struct backlog backlog;
};

/* Each zone that is configured or has rows. NULL past the last, and until the first count. */
const struct census_entry *census_zone_at(size_t index);
const struct census_entry *census_provider_at(size_t index); /* The largest, and the rest as one. */
int64_t census_taken_ms(void); /* By the store's clock; 0 until the first count. */

/* Calls done after a fresh count. If that would take long, or the store is unavailable, it calls
 * done at once, and the last count stands. */
void census_refresh(loop_fn *done, void *arg);
/* Has the counts of the next few minutes look up the providers that are not known. */
void census_want_providers(void);

void census_start(const struct queue_context *context);
void census_stop(void);

#endif
