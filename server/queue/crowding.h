/* server/queue/crowding.h - keeps a stalled provider from stopping its zone. While a provider holds
 * a quarter of the zone's connections and nothing ends, others may each open one more, and
 * once they have taken mail that way, up to a quarter. */
#ifndef GODWIT_SERVER_QUEUE_CROWDING_H
#define GODWIT_SERVER_QUEUE_CROWDING_H

#include "base/index.h"
#include "server/queue/waiting.h"

struct zone;
struct share; /* One provider's attempts in one zone. */

struct crowding {
    struct index shares;
    LIST_HEAD(, share) all;
    size_t attempts;
    uint32_t lively[256]; /* Providers, by hash: one that collides starts again. */
    struct wait_list waiting;
    struct timer stall;
};

void crowding_init(struct zone *zone);
bool crowding_admits(struct zone *zone, const char *provider); /* If not, join `waiting`. */
struct share *crowding_enter(struct zone *zone, const char *provider);
void crowding_note_delivered(struct zone *zone, const struct share *share); /* It may be NULL. */
void crowding_leave(struct zone *zone, struct share **handle); /* Clears it; it may be NULL. */

#endif
