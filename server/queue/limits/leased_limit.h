/* server/queue/limits/leased_limit.h - this node's part of a number that all nodes draw on, such as
 * open connections. It leases that part in Redis, asks for more when it runs out, and gives back
 * what it has no use for. A dead node's lease lapses. With no Redis, its part is the whole. */
#ifndef GODWIT_SERVER_QUEUE_LIMITS_LEASED_LIMIT_H
#define GODWIT_SERVER_QUEUE_LIMITS_LEASED_LIMIT_H

#include "base/buf.h"
#include "base/loop.h"

enum { LEASED_LIMIT_RETRY_MS = 100 }; /* After a refusal, Redis is not asked again sooner. */

struct leased_limit {
    /* The owner's to set. */
    int64_t limit; /* For all nodes together. */
    int64_t step;  /* How much more to ask for. */
    /* 0 if what is used comes back, as a connection does. Otherwise it is spent, and Redis
     * remembers that for this long, whatever becomes of the node. */
    int64_t spent_for_ms;
    void (*changed)(struct leased_limit *share); /* After an answer; may be NULL. */

    int64_t used, uncertain, held_by_others; /* Read only. */

    const char *kind;
    struct buf name;
    int64_t granted, good_until_ms, told, spent_by_others;
    int64_t needed_until_ms, ask_at_ms, held_since_ms, yield_until_ms;
    struct redis_call *call;
    struct timer renewal;
};

void leased_limit_init(struct leased_limit *share, const char *kind, struct span name);
void leased_limit_free(struct leased_limit *share); /* Harmless on a zeroed one. */

/* `uncertain` is the part of `used` that may yet turn out not to be spent. */
void leased_limit_set_used(struct leased_limit *share, int64_t used, int64_t uncertain);
/* Whether one more may be used now. If not, it asks for more. */
bool leased_limit_admits(struct leased_limit *share);
bool leased_limit_is_exhausted(const struct leased_limit *share); /* Asking would not help. */
bool leased_limit_is_exceeded(const struct leased_limit *share);  /* Some must be given back. */

#endif
