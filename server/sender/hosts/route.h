/* server/sender/hosts/route.h - where a job goes and on what terms: its own fields laid over its
 * zone's settings. Reading one looks nothing up. */
#ifndef GODWIT_SERVER_SENDER_HOSTS_ROUTE_H
#define GODWIT_SERVER_SENDER_HOSTS_ROUTE_H

#include "proto/sts.h"
#include "server/config/policy/proxies.h"
#include "server/net/dns_answer.h"
#include "server/sender/hosts/result.h"
#include "storage/envelope.h"

enum route_kind {
    ROUTE_MX,    /* To the recipient domain's MX hosts. */
    ROUTE_RELAY, /* To the hosts of the zone's relay, or of an entry of its `relays`. */
    ROUTE_ROW,   /* To the hosts that the row names. */
    ROUTE_HTTP,  /* To the row's URL. */
};

/* Where connections of one address family come from. */
struct source {
    struct endpoint address; /* Zeroed if the system is to choose. */
    char name[DNS_NAME_SIZE];
    struct proxy proxy; /* Where the address is, if not on this machine. */
};

/* Borrows from the job and the configuration. */
struct route {
    enum route_kind kind;
    char name[DNS_NAME_SIZE]; /* The domain or the relay, in ASCII; otherwise "". */
    /* Owned. The domain's MX records, once they are set. For ROUTE_ROW, the row's hosts in the same
     * form; one with an address needs no look-up. */
    struct dns_answer hosts;
    const char *url; /* For ROUTE_HTTP. */
    uint16_t port;
    const struct relay_config *relay;
    size_t relay_host;    /* Which of its hosts `name`, `port` and `secure` are for. */
    bool relay_is_in_dns; /* Set by the caller, for each host. */
    bool port_is_fixed, secure_is_fixed; /* By the row, for every host. */
    const char *user, *pass; /* NULL for no AUTH. A user without a password needs a token. */
    bool secure, lmtp;
    struct source ipv4, ipv6;
    struct address_rules rules;
    bool skip_sts;
    enum tls_demand tls_demand;
    bool is_notice; /* Its sender is null. */
    /* The caller sets these three. The first two say why `sts` may be empty wrongly. */
    bool sts_unknown;
    enum tlsrpt_result sts_fault;
    struct channel *tls_results; /* Borrowed. NULL unless its sessions are counted for reports. */
    struct sender_slot *slot;    /* Set by the caller, and borrowed. */
    struct sts_policy sts;       /* Owned. */
    struct buf key;              /* Owned. Only routes with equal keys may share a connection. */
};

/* `entry` is from relays_choose(). On false, *why says what is wrong with the job. Call
 * route_free() either way. */
bool route_read(struct route *route, const struct config *config, const struct zone_config *zone,
                const struct relay_config *entry, const struct job *job,
                const struct envelope *envelope, struct result *why);
bool route_has_next_host(const struct route *route);
void route_use_host(struct route *route, size_t index); /* Of its relay. It forgets the policy. */
void route_set_sts(struct route *route, const struct sts_policy *policy); /* Copies it. */
/* Once, and only if it goes by MX. Copies the answer, whatever its status. */
void route_set_mx(struct route *route, const struct dns_answer *answer);
bool route_take_mx(struct route *route, const struct job *job); /* Instead; false if it has none. */
void route_free(struct route *route);

bool route_goes_by_mx(const struct route *route); /* And not to an address literal. */

const struct source *route_source(const struct route *route, const struct endpoint *target);

/* Why the address must not be used, or NULL. The text ends "an address that ...". */
const char *route_objection(const struct address_rules *rules, const struct endpoint *address);

#endif
