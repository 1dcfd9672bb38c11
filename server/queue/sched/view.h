/* server/queue/sched/view.h - what the scheduler shows to operators. Nothing here changes it, and
 * every text lasts until its next event or action. */
#ifndef GODWIT_SERVER_QUEUE_SCHED_VIEW_H
#define GODWIT_SERVER_QUEUE_SCHED_VIEW_H

#include "base/span.h"
#include "server/queue/sched/sched.h"

/* What holds mail back. */
enum sched_bound {
    BOUND_NONE,
    BOUND_LOOKUP,
    BOUND_WARMUP,
    BOUND_ATTEMPTS,     /* The domain's deliveries at once. */
    BOUND_ZONE,         /* Its connections are all in use. */
    BOUND_ZONE_STALLED, /* The provider has its share of the spare ones. */
    BOUND_LITTLE_MAIL,  /* The open connections will have taken it before another is ready. */
    BOUND_ALLOWANCE,    /* Its tenant's recipients that have no outcome yet. */
    BOUND_SHARE,        /* Its tenant has more than its share of a full zone. */

    /* These are a limiter's. */
    BOUND_CONNECTIONS,
    BOUND_CONNECTION_RATE,
    BOUND_MESSAGE_RATE,
    BOUND_SLOWDOWN,
    BOUND_WINDOW,  /* It is still growing. */
    BOUND_LEVEL,   /* The site has refused more. */
    BOUND_CEILING, /* The widest window. */
    BOUND_DOWN,
};

/* What one source address is doing at one domain or provider. */
struct limiter_view {
    struct span kind, source, name;
    int64_t connections;
    double slow_gap_ms; /* 0 unless a reply has slowed it down. */
    bool holds_mail;
};

/* The connections from one zone and source address to one site. */
struct site_view {
    const char *zone, *provider, *site, *source;
    int64_t connections, window, level; /* The level is 0 until the site has refused one. */
    int64_t round_trip_ms;
    double messages_per_connection;
    enum sched_bound bound;
};

struct wait_view {
    enum sched_bound bound;
    int64_t until_ms; /* 0 if it is not a matter of time. */
    size_t max_attempts;
    struct limiter_view limiter; /* For a limiter's bound. */
    struct site_view site;       /* Its names are NULL if the mail has no route yet. */
};

struct zone_view {
    size_t flows, claiming, routing, sending, connections, unrecorded;
    size_t lined_up; /* Flows and providers that wait only for a look-up, a claim or a slot. */
    bool full;
    int64_t throttled_ms;
};

struct zone_view sched_view_zone(const struct sched_zone *zone, int64_t now_ms);
/* For the flow of that name. `mail` may be NULL, or mail that the scheduler does not have. */
struct wait_view sched_view_wait(const struct sched_zone *zone, const char *domain,
                                 const char *name, const struct sched_mail *mail);
/* NULL unless the domain has mail that is due, and its provider is known. */
const char *sched_view_provider(const struct sched_zone *zone, const char *domain);

/* Those of domains and providers that are under a limit or a slowdown. */
void sched_each_limiter(const struct sched *sched,
                        void (*visit)(void *arg, const struct limiter_view *limiter), void *arg);
/* Those that have a connection, or mail that waits for one. */
void sched_each_site(const struct sched *sched,
                     void (*visit)(void *arg, const struct site_view *site), void *arg);
/* Those that have all the deliveries at once that they may have. */
void sched_each_full_domain(const struct sched_zone *zone,
                            void (*visit)(void *arg, const char *domain), void *arg);

/* How many flows, domains, providers, paths, slots, limiters and the like there are. */
size_t sched_object_count(const struct sched *sched);

#endif
