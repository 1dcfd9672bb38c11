/* server/sender/hosts/tls_policy.h - what MTA-STS, DANE and the message's REQUIRETLS together ask
 * of one host. Usable TLSA records take the place of an MTA-STS policy (RFC 8461 2). A failure
 * defers, unless the host is known not to meet REQUIRETLS. */
#ifndef GODWIT_SERVER_SENDER_HOSTS_TLS_POLICY_H
#define GODWIT_SERVER_SENDER_HOSTS_TLS_POLICY_H

#include "proto/capabilities.h"
#include "server/sender/hosts/dane.h"
#include "server/sender/hosts/route.h"

/* Borrows all but `dane`. */
struct tls_policy {
    const struct route *route; /* Holds the MTA-STS policy. */
    const char *host;
    struct dane dane;
    X509_STORE *sts_trusted; /* NULL for the authorities of the zone. */
};

/* What a connection has shown of its host, for judging it by the policy of another domain. */
struct tls_proof {
    bool encrypted;
    bool verified;          /* The certificate is the host's, and TLS is at least 1.2. */
    bool strong;            /* Weak keys and ciphers would have been refused. */
    enum sts_mode sts;      /* The mode under whose checks the certificate has passed. */
    struct buf dane;        /* Owned. The base and the records that it has matched. */
    bool dane_needs_domain; /* It may have matched only by bearing the domain's name. */
    bool tested;            /* Under the domain's policy in testing mode, whatever came of it. */
    char domain[DNS_NAME_SIZE];
};

/* False, with *why, if the host must not even be tried. */
bool tls_policy_admits(const struct tls_policy *policy, struct result *why);
bool tls_policy_needs_tls(const struct tls_policy *policy);

/* As tls_client_new(). With `verify`, tls_distrust() tells whether the host is proven. */
SSL *tls_policy_client_new(const struct tls_policy *policy, SSL_CTX *context, bool verify);
/* Appends what tells such clients apart, as far as their checks go. */
void tls_policy_describe(const struct tls_policy *policy, bool verify, struct buf *out);

/* For a connection whose TLS is settled. If tls is NULL, no_tls says why. False, with *why, for a
 * violation; one of a policy that is only being tested is logged instead. `for_now` if the host has
 * only put STARTTLS off. */
bool tls_policy_accepts(const struct tls_policy *policy, const SSL *tls, const char *no_tls,
                        bool for_now, struct result *why);
/* For a connection that the policy accepts. *proof must be zeroed, and tls may be NULL. */
void tls_policy_prove(const struct tls_policy *policy, const SSL *tls, struct tls_proof *proof);
/* For a connection to the policy's host. */
bool tls_policy_is_met(const struct tls_policy *policy, const struct tls_proof *proof);

/* For a connection that the policy accepts. False, with *why, if it may not have the message. */
bool tls_policy_accepts_offers(const struct tls_policy *policy, const struct capabilities *offers,
                               struct result *why);
/* Whether MAIL is to say REQUIRETLS, if that is offered on a connection to this host. */
bool tls_policy_passes_demand_on(const struct route *route, const char *host,
                                 const struct tls_proof *proof);

/* Only if it needs TLS. */
struct result tls_policy_violation(const struct tls_policy *policy, const char *cause);
/* Only if the route's policy is enforced. */
struct result tls_policy_sts_violation(const struct route *route, const char *host,
                                       const char *cause);

#endif
