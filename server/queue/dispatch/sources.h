/* server/queue/dispatch/sources.h - gives each delivery its source addresses, and remembers which
 * ones a domain has listed. That is chosen here because every sender must hear of a listing at
 * once. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_SOURCES_H
#define GODWIT_SERVER_QUEUE_DISPATCH_SOURCES_H

#include "server/config/config.h"
#include "server/queue/mail/delivery.h"

/* Points into the settings. */
struct sources {
    const struct pool_entry *ipv4, *ipv6; /* NULL leaves it to the system. */
    const char *counted, *other; /* Their addresses or "": the likelier family, then the other. */
    bool capped;                 /* No IPv4 address is below its warm-up cap. */
    bool without_ipv6;           /* No IPv6 address is, so it goes by IPv4. */
};

void sources_start(const struct queue_context *queue);

/* The delivery's message is loaded. */
struct sources sources_choose(const struct zone_config *zone, const struct delivery *delivery,
                              const char *provider);
/* Whether an attempt under way may yet fail, and so give back its part of a warm-up cap. */
bool sources_may_free_up(const struct zone_config *zone, const char *provider);
/* Whether this node has the part of their warm-up caps that it needs. If not, it asks Redis. */
bool sources_are_granted(const struct sources *sources, const char *provider);
/* Mail to that provider is counted against this address's family from now on. Returns the address
 * as the limits know it. */
const char *sources_note_used(const struct zone_config *zone, const char *provider,
                              const char *address);
/* Counts the delivery against warm-up caps, until it is settled. delivered_from may be NULL. */
void sources_charge(struct delivery *delivery, const struct sources *sources, const char *provider);
void sources_settle(struct delivery *delivery, const char *delivered_from);

/* Keeps the address off the row's domain, in every zone, for blacklist.ttl. The first row and reply
 * are remembered as the cause. */
void sources_note_listing(const struct store_row *row, const char *address, const char *reply);
void sources_hear_listing(struct span key, int64_t age_ms); /* From any node. */

struct listing_view {
    struct span address, domain;
    int64_t age_ms;
    const char *id, *seq, *reply; /* "" if another node was told. */
};

/* Oldest first. */
void sources_each_listing(void (*visit)(void *arg, const struct listing_view *listing), void *arg);

#endif
