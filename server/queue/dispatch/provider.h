/* server/queue/dispatch/provider.h - finds out who receives a domain's mail. Domains with the same
 * MX hosts have one provider, as have all whose hosts match an entry of `providers`. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_PROVIDER_H
#define GODWIT_SERVER_QUEUE_DISPATCH_PROVIDER_H

#include <sys/queue.h>

#include "base/loop.h"
#include "server/config/config.h"

/* One domain's MX hosts, as last seen. */
struct mx_set {
    const char *domain;
    char *hosts; /* Sorted and joined by spaces; the domain itself if it has none; NULL at first. */
    bool guessed; /* DNS has not answered, and the domain stands in for its hosts. */
    int64_t good_until_ms;
    enum mx_stage { MX_IDLE, MX_PENDING, MX_PROMPT, MX_SLOW } stage;
    TAILQ_ENTRY(mx_set) link;
    struct lookup *lookup;
    struct timer patience;
    void (*known)(struct mx_set *set);
};

/* Borrows domain. `known` runs from the loop whenever the hosts have been found or given up on. */
void mx_set_init(struct mx_set *set, const char *domain, void (*known)(struct mx_set *set));
void mx_set_free(struct mx_set *set);
bool mx_set_is_known(struct mx_set *set); /* Looks them up if they are missing or old. */
void mx_set_hurry(struct mx_set *set);    /* Ahead of others that wait to be looked up. */
void mx_set_cancel(struct mx_set *set);   /* For every set, before providers_reconfigure(). */
void providers_reconfigure(void);         /* At start too. */

/* Points into the settings or the set. */
struct provider {
    const char *name;
    const struct shaping_config *limits; /* NULL for a zone's relay. */
};

struct provider provider_of(const struct zone_config *zone, const struct mx_set *set);

#endif
