/* server/queue/dispatch/crowding.h - keeps stalled providers from stopping their zone. While it is
 * full and nothing ends, others may each open one more connection, and once they have taken mail
 * that way, up to a quarter of the zone's. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_CROWDING_H
#define GODWIT_SERVER_QUEUE_DISPATCH_CROWDING_H

#include "base/index.h"
#include "server/queue/dispatch/waiting.h"

struct zone;
struct share; /* One provider's attempts in one zone. */

struct crowding {
    struct index shares;
    LIST_HEAD(, share) all;
    size_t attempts;
    uint32_t lively[256]; /* Hashes of providers that have taken mail during a stall. */
    struct wait_list waiting;
    struct timer stall;
};

void crowding_init(struct zone *zone);
bool crowding_admits(struct zone *zone, const char *provider); /* If not, join `waiting`. */
struct share *crowding_enter(struct zone *zone, const char *provider);
/* Of an attempt that a sender made, before it leaves. The share may be NULL. */
void crowding_note_ended(struct zone *zone, const struct share *share, bool delivered,
                         int64_t took_ms);
void crowding_leave(struct zone *zone, struct share **handle); /* Clears it; it may be NULL. */

#endif
