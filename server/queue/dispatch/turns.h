/* server/queue/dispatch/turns.h - the order in which a zone's flows go. The flows of one provider
 * and class are a party. Parties take turns, and within one its flows do, so a provider gains
 * nothing by having many domains. A party seats only so many flows. Of the others just the names
 * are kept, on its bench, and their mail stays in the store. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_TURNS_H
#define GODWIT_SERVER_QUEUE_DISPATCH_TURNS_H

#include "server/queue/dispatch/flow.h"

struct turns {
    struct index parties[FLOW_CLASSES], benched;
    TAILQ_HEAD(, party) order[FLOW_CLASSES];
    size_t parties_in_order, seated, bench_length;
};

void turns_init(struct turns *turns);

/* Moves the flow to that provider's party. Unless `must`, that fails if no seat is free, and the
 * flow's name goes on the bench: free the flow then. */
bool turns_seat(struct flow *flow, const char *provider, bool must);
/* Passes its seat on, if it has one. With `again`, its name joins the end of the bench. */
void turns_unseat(struct flow *flow, bool again);
void turns_stand(struct flow *flow); /* Lends its seat to another until it joins again. */
size_t turns_party_size(const struct flow *flow);
bool turns_seat_is_wanted(const struct flow *flow);
bool turns_is_benched(const struct zone *zone, const char *domain, const char *name);
void turns_clear_benches(struct zone *zone); /* Discovery finds those flows again. */

struct flow *turns_next(const struct zone *zone, enum flow_class class); /* Or NULL. */
void turns_join(struct flow *flow, bool first); /* It is seated. Harmless if it has a turn. */
void turns_leave(struct flow *flow);            /* Harmless if it has none. */
/* After it has left: its whole party waits with it, until it joins or leaves again. */
void turns_hold_party(struct flow *flow);
void turns_use(struct flow *flow); /* It leaves, and its party goes to the end. */

#endif
