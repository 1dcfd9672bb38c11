/* server/queue/sched/rota.h - a waiting list in two levels. Groups take turns, and within a group
 * its members do, so a group gains nothing by having many. With one group it is a plain queue.
 * The caller owns all the memory, and everything is empty when zeroed. */
#ifndef GODWIT_SERVER_QUEUE_SCHED_ROTA_H
#define GODWIT_SERVER_QUEUE_SCHED_ROTA_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

struct rota_member {
    TAILQ_ENTRY(rota_member) link;
    struct rota_group *group; /* NULL while it is in no rota. */
};

struct rota_group {
    TAILQ_HEAD(, rota_member) members;
    TAILQ_ENTRY(rota_group) link;
};

struct rota {
    TAILQ_HEAD(, rota_group) groups; /* Those that have members. */
};

/* With `first`, the member and its group go ahead of all others. */
void rota_add(struct rota *rota, struct rota_group *group, struct rota_member *member, bool first);
void rota_remove(struct rota *rota, struct rota_member *member);
void rota_pass(struct rota *rota, struct rota_member *member); /* It and its group go last. */
void rota_pass_group(struct rota *rota, struct rota_group *group);

/* Each gives NULL if there is none. */
struct rota_member *rota_first(const struct rota *rota);
struct rota_member *rota_next(const struct rota_member *member); /* Visits all, group by group. */
struct rota_member *rota_next_group(const struct rota_member *member); /* That group's first. */

#endif
