/* server/sender/hosts/targets.h - walks through the addresses of a route, best first (RFC
 * 5321 5.1). Hosts are looked up one preference at a time, so a backup's broken DNS delays nothing.
 */
#ifndef GODWIT_SERVER_SENDER_HOSTS_TARGETS_H
#define GODWIT_SERVER_SENDER_HOSTS_TARGETS_H

#include "server/net/resolver.h"
#include "server/sender/hosts/route.h"

enum { TARGET_LIMIT = 20 };

struct target {
    const char *name; /* The host's; lasts as long as the walk. */
    struct endpoint address;
    bool name_is_proven; /* With dane.enabled: by DNSSEC, or as the zone's host. */
};

/* Borrows all it is given. A route that goes by MX has its records. */
struct targets;

/* Either may be called before targets_next() returns. */
struct target_events {
    /* A host that is passed over, and why. Must not free the walk. */
    void (*skipped)(void *arg, const struct result *why);
    /* NULL when none is left; by then at least one was found or skipped. May free the walk. */
    void (*found)(void *arg, const struct target *target);
};

struct targets *targets_new(const struct config *config, struct resolver *resolver,
                            const struct route *route, const struct target_events *events,
                            void *arg);
void targets_next(struct targets *targets);         /* Answered by one `found`. */
bool targets_remain(const struct targets *targets); /* Whether the walk may find another. */
/* Appends the names of the hosts that are preferred to the target's, as texts of base/wire.h. */
void targets_list_better(const struct targets *targets, const struct target *target,
                         struct buf *names);
void targets_free(struct targets **handle); /* Clears *handle, which may be NULL. */

#endif
