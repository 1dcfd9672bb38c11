/* server/queue/dispatch/sharing.h - keeps a node from hoarding rows that other nodes could be
 * sending. In a zone that they run too, a flow holds about what it has lately sent in a second or
 * two, and the rest waits in the store for whoever is free first. Elsewhere none of this limits
 * anything. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_SHARING_H
#define GODWIT_SERVER_QUEUE_DISPATCH_SHARING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct flow;
struct zone;

/* Part of each flow, and zeroed at first. */
struct appetite {
    int64_t second;
    size_t sent, sent_before; /* In that second, and in the one before. */
    bool shares_transactions;
};

void sharing_note_sent(struct appetite *appetite, bool as_companion);
/* This and sharing_claims_at_once() return `usual`, or less in a shared zone. */
size_t sharing_window(const struct flow *flow, size_t usual);
/* Whether a new delivery is better left to the others. `joins` if its message ends the window. */
bool sharing_passes_on(const struct flow *flow, bool joins);
size_t sharing_claims_at_once(const struct zone *zone, size_t usual);

#endif
