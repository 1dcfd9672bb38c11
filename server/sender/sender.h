/* server/sender/sender.h - what the deliveries of one sender process share. */
#ifndef GODWIT_SERVER_SENDER_SENDER_H
#define GODWIT_SERVER_SENDER_SENDER_H

#include "base/memo.h"
#include "server/sender/pool.h"
#include "server/sender/sts_cache.h"

struct sender_process {
    const struct config *config;
    const struct zone_config *zone;
    SSL_CTX *tls;
    struct signer *signer;
    struct channel *queue;
    struct resolver *resolver;
    struct http_client *http; /* NULL until the first delivery by HTTP. */
    struct sts_cache *sts;
    X509_STORE *sts_trusted; /* From mtaSts.tlsCa, or NULL. */
    bool relay_is_in_dns;
    struct pool pool;
    struct slots slots;
    struct memo tls_sessions;
    struct memo silent_routes; /* By route key, the result of a dial that only met timeouts. */
    struct memo careful_hosts; /* By name, what each has stumbled over. */
    int64_t slow_dials;
    int64_t next_shortage_warning_ms;
    LIST_HEAD(, sender_delivery) deliveries;
    int64_t delivery_count, offered;
    int64_t most_connections; /* For which it has descriptors. */
    bool finishing, queue_lost;
    struct task stop_if_done;
};

/* Adds 1 or -1 to the dials that are taking too long to count against the zone's `connections`. */
void sender_count_slow_dial(struct sender_process *sender, int change);
/* Whether the route goes by a name in the DNS, where a TLS policy might be published. */
bool sender_can_have_policy(const struct sender_process *sender, const struct route *route);
/* A host that has stumbled over a faster form of transaction gets the careful one from then on. */
void sender_note_stumble(struct sender_process *sender, const char *host, const char *cause);
bool sender_is_careful_with(struct sender_process *sender, const char *host);
/* Adds 1 or -1 to the deliveries, and fits the pool's limit to them. */
void sender_count_delivery(struct sender_process *sender, int change);

#endif
