/* server/sender/sender.h - what the deliveries of one sender process share. */
#ifndef GODWIT_SERVER_SENDER_SENDER_H
#define GODWIT_SERVER_SENDER_SENDER_H

#include "base/memo.h"
#include "server/ipc/setup.h"
#include "server/sender/hosts/sts_cache.h"
#include "server/sender/oauth/tokens.h"
#include "server/sender/pool.h"

struct sender_process {
    const struct config *config;
    const struct zone_config *zone;
    SSL_CTX *tls;
    struct signing_client *signing;
    struct channel *queue;
    struct resolver *resolver;
    struct http_client *http; /* NULL until the first delivery by HTTP. */
    struct sts_cache *sts;
    X509_STORE *sts_trusted; /* From mtaSts.tlsCa, or NULL. */
    struct memo relay_names; /* See sender_finds_in_dns(). */
    struct tokens *tokens;
    struct pool pool;
    struct slots slots;
    struct memo tls_sessions;
    struct memo stumbles;
    int64_t next_shortage_warning_ms;
    LIST_HEAD(, sender_delivery) deliveries;
    bool finishing, queue_lost;
    struct task stop_if_done;
};

/* Whether the route goes by a name in the DNS, where a TLS policy might be published. */
bool sender_can_have_policy(const struct sender_process *sender, const struct route *route);
bool sender_finds_in_dns(struct sender_process *sender, const char *relay); /* Not in /etc/hosts. */

role_main_fn sender_main;

#endif
