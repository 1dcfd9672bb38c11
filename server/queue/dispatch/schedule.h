/* server/queue/dispatch/schedule.h - runs the scheduler (server/queue/sched/sched.h): tells it what
 * has happened, and carries its actions out from the loop. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_SCHEDULE_H
#define GODWIT_SERVER_QUEUE_DISPATCH_SCHEDULE_H

#include "server/config/config.h"
#include "server/queue/mail/delivery.h"
#include "server/queue/sched/view.h"

/* Never freed: senders may outlive a reload that drops their zone. */
struct zone {
    LIST_ENTRY(zone) link;
    const struct zone_config *settings; /* NULL once a reload has dropped it. */
    bool runs; /* It is in the settings, is not paused, and there is no drain. */
    bool shared;
    struct sched_zone *sched;
    LIST_HEAD(, sender) senders;
    size_t capacity;            /* Of those together. */
    struct zone_search *search; /* server/queue/dispatch/discover.c's. */
    char name[];
};

struct zone *zone_first(void); /* Or NULL. The others follow by `link`. */
struct zone *zone_get(const char *name);
struct zone *zone_find(const char *name); /* Or NULL. */
void zone_note_capacity(struct zone *zone, size_t capacity);
double zone_throttle_gap_ms(const struct zone *zone);
struct zone_view zone_view(const struct zone *zone);

void schedule_start(const struct queue_context *queue); /* Before any mail is claimed. */
/* Follows the settings. Zones that do not run release their rows; in a drain, none runs. */
void schedule_configure(void);
void schedule_follow_pauses(void);
void schedule_follow_tenant(const char *name); /* Its allowance may have changed. NULL for any. */
void schedule_hear_slowdown(struct span limiter, double gap_ms, int64_t age_ms); /* Any node's. */
void schedule_wake(void); /* The node may deliver again. */

/* Its actions follow from the loop, so this calls nothing back. */
void schedule_tell(const struct sched_event *event);
const struct sched *schedule_state(void); /* For view.h. */

/* Takes over a newly committed delivery; one that cannot go soon is released to the store. */
void schedule_add(struct delivery *delivery);
void schedule_add_early(struct delivery *delivery); /* Likewise, whether it is due or not. */
void schedule_release(struct delivery *delivery); /* Takes it over; it comes round again if due. */
void schedule_make_due(struct delivery *delivery, const char *why); /* Likewise, due from now. */
/* Gives the delivery to the caller, if it is only waiting. */
bool schedule_withdraw(struct delivery *delivery);
/* A flow in a backlog is one of very many, and may wait for the rest. */
void schedule_note_due(struct zone *zone, const char *domain, const char *flow, bool in_backlog);

#endif
