/* server/queue/dispatch/schedule.h - decides which flow's mail goes next in each zone. Urgent flows
 * come first; ordinary and bulk ones alternate; within a class, see turns.h. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_SCHEDULE_H
#define GODWIT_SERVER_QUEUE_DISPATCH_SCHEDULE_H

#include "base/pace.h"
#include "server/queue/dispatch/crowding.h"
#include "server/queue/dispatch/flow.h"
#include "server/queue/dispatch/senders.h"
#include "server/queue/dispatch/turns.h"

enum {
    IN_MEMORY_LIMIT = 20000, /* Past this many rows in memory, windows shrink. */
    MOST_FLOWS = 20000,      /* Past this many in a zone, stalled ones are left to the store. */
};

/* Never freed: senders may outlive a reload that drops their zone. */
struct zone {
    LIST_ENTRY(zone) link;
    bool runs; /* It is in the settings, is not paused, and there is no drain. */
    const struct zone_config *settings; /* NULL once a reload has dropped it. */
    struct sender_pool senders;
    struct crowding crowding;
    struct index destinations;
    LIST_HEAD(, flow) flows;
    struct turns turns;
    bool bulk_is_next;
    size_t flow_count, loading, claiming, unrecorded;
    struct task dispatch;
    struct pace throttle;
    double throttle_gap_ms;
    struct timer throttle_over;
    struct zone_search *search; /* server/queue/dispatch/discover.c's. */
    char name[];
};

LIST_HEAD(zone_list, zone);
extern struct zone_list zones;

struct zone *zone_get(const char *name);
struct zone *zone_find(const char *name); /* Or NULL. */
/* Follows the settings. Zones that do not run release their rows; in a drain, none runs. */
void schedule_configure(void);
void schedule_wake(struct zone *zone); /* Something may be able to go. */

/* Takes over a newly committed delivery; one that cannot go soon is released to the store. */
void schedule_add(struct delivery *delivery);
void schedule_release(struct delivery *delivery); /* Takes it over; it comes round again if due. */
void schedule_note_due(struct zone *zone, const char *domain, const char *flow);
/* The same for one of very many, which may wait for the rest. */
void schedule_note_backlog(struct zone *zone, const char *domain, const char *flow);
/* Flows and parties that only wait for a look-up or a sender, and so are sure to get on. */
size_t schedule_lined_up(const struct zone *zone);

#endif
