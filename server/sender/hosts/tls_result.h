/* server/sender/hosts/tls_result.h - tells the queue process how a host has met its TLS policy, for
 * the daily reports (RFC 8460). Nothing is done for a route without `tls_results`. */
#ifndef GODWIT_SERVER_SENDER_HOSTS_TLS_RESULT_H
#define GODWIT_SERVER_SENDER_HOSTS_TLS_RESULT_H

#include "server/sender/hosts/tls_policy.h"

struct tls_ends {
    const char *local_address, *remote_address;
};

/* The connection's TLS is settled. If tls is NULL, the host has no STARTTLS, and no_tls says why.
 */
void tls_result_settled(const struct tls_policy *policy, struct tls_ends ends, const SSL *tls,
                        const char *no_tls);
void tls_result_broken(const struct tls_policy *policy, struct tls_ends ends, const char *cause);
/* tls_policy_admits() has refused the host. */
void tls_result_refused(const struct tls_policy *policy, const struct endpoint *address);

#endif
