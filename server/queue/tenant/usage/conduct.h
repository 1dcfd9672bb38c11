/* server/queue/tenant/usage/conduct.h - judges a tenant by what becomes of its mail. It reads no
 * clock, settings or store.
 *
 * Two things stop a tenant. One is its recent mail as a whole: over 10% of it has bounced, even if
 * all that still waits is delivered, or 0.5% has drawn complaints. The other is a bad run, however
 * good the mail before it was: a stretch with a hundred bounces more than 10% would be.
 *
 * The allowance bounds what is tried before that is known. It grows with deliveries, and shrinks
 * during a bad run as fast as the run uses recipients up. */
#ifndef GODWIT_SERVER_QUEUE_TENANT_USAGE_CONDUCT_H
#define GODWIT_SERVER_QUEUE_TENANT_USAGE_CONDUCT_H

#include <stdbool.h>
#include <stdint.h>

enum { CONDUCT_FIRST_ALLOWANCE = 60, CONDUCT_FULL_ALLOWANCE = 240 };

/* Zeroed, it is a new tenant's. The counts are of recipients, and fade by an eighth each day. */
struct conduct {
    int64_t day; /* Since 1970, up to which they have faded. */
    int64_t waiting, outcomes, bounces, complaints;
    int64_t run; /* The bounces beyond 10% in the worst stretch that ends now, in tenths. */
};

enum conduct_fact {
    CONDUCT_ACCEPTED,
    CONDUCT_DELIVERED,
    CONDUCT_BOUNCED,
    CONDUCT_ENDED,       /* In a way that says nothing of the tenant, such as a full mailbox. */
    CONDUCT_LATE_BOUNCE, /* These two are about mail that was delivered. */
    CONDUCT_COMPLAINT,
};

/* Any number of facts, in their order. Zeroed, it has none. */
struct conduct_news {
    struct conduct sum; /* Its run is the one that began within the news. */
    int64_t drift;      /* What they add to a run that began before. */
};

void conduct_note(struct conduct_news *news, enum conduct_fact fact, int64_t count);
struct conduct conduct_after(struct conduct conduct, const struct conduct_news *news,
                             int64_t now_ms);

enum conduct_verdict { CONDUCT_GOOD, CONDUCT_BOUNCES, CONDUCT_BAD_RUN, CONDUCT_COMPLAINTS };

enum conduct_verdict conduct_verdict(const struct conduct *conduct);
/* How many recipients one of so many nodes may be sending to at once. The bounces that it has not
 * yet shared count as such, since the others cannot allow for them. */
int64_t conduct_allowance(const struct conduct *conduct, int64_t nodes, int64_t unshared_bounces);

#endif
