/* server/sender/hosts/sts_cache.h - finds, fetches and remembers MTA-STS policies (RFC 8461 3).
 * Those who ask about one domain share the work, which goes on when they stop waiting. A policy
 * that is in use is refreshed before it expires, whether or not mail asks for it just then. */
#ifndef GODWIT_SERVER_SENDER_HOSTS_STS_CACHE_H
#define GODWIT_SERVER_SENDER_HOSTS_STS_CACHE_H

#include <openssl/x509_vfy.h>
#include <sys/queue.h>

#include "proto/sts.h"
#include "server/net/resolver.h"
#include "server/sender/hosts/route.h"

struct sts_cache;

/* Why it is not known whether a domain has a policy. */
struct sts_doubt {
    const char *cause; /* Static text; NULL if the look-up has been answered. */
    bool shortage;     /* The cause is this machine's. Otherwise the TXT look-up has failed. */
    int64_t since_ms;  /* By elapsed_ms(): the first of the look-ups that have failed in a row. */
    enum tlsrpt_result fault; /* Why an announced policy is not to be had; else TLSRPT_SUCCESS. */
};

/* Neither is NULL, and both are valid during the call. */
typedef void sts_fn(void *arg, const struct sts_policy *policy, const struct sts_doubt *doubt);

/* A zeroed one is idle. */
struct sts_waiter {
    struct sts_domain *domain;
    sts_fn *done;
    void *arg;
    TAILQ_ENTRY(sts_waiter) link;
};

/* Borrows all it is given. With `trusted` NULL, the system's authorities are trusted. */
struct sts_cache *sts_cache_new(const struct config *config, const struct zone_config *zone,
                                struct resolver *resolver, X509_STORE *trusted);
void sts_cache_free(struct sts_cache **handle); /* Nobody may be waiting. Clears *handle. */

/* Call it before any sts_find(). Each policy that is fetched is sent to the queue. Borrows it. */
void sts_cache_share(struct sts_cache *cache, struct channel *queue);
/* For a LINK_POLICY frame, which is heeded if it is news. False if it is malformed. */
bool sts_cache_adopt(struct sts_cache *cache, struct wire *payload);

/* For the route's name. done runs once, from the loop, unless the wait is cancelled. */
void sts_find(struct sts_cache *cache, struct sts_waiter *waiter, const struct route *route,
              sts_fn *done, void *arg);
void sts_cancel(struct sts_waiter *waiter); /* Harmless if it is not waiting. */

#endif
