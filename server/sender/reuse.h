/* server/sender/reuse.h - decides whether an open connection may carry a route's mail. Its host
 * must be the one that a dial for that route would have reached, by name and never by address
 * alone, and what was checked of its TLS must satisfy the route's MTA-STS and DANE policies. */
#ifndef GODWIT_SERVER_SENDER_REUSE_H
#define GODWIT_SERVER_SENDER_REUSE_H

#include "server/sender/hosts/tls_policy.h"
#include "server/sender/sender.h"

/* A zeroed one is idle. Its fields are private. */
struct reuse {
    char host[DNS_NAME_SIZE];
    struct tls_policy policy;
};

/* Looks up what DANE asks of that connection's host. It borrows the route, which has its MX records
 * and MTA-STS policy, and not the connection. done runs once, perhaps before this returns, unless
 * reuse_clear() comes first. */
void reuse_check(struct reuse *reuse, const struct sender_process *sender,
                 const struct route *route, const struct connection *connection, loop_fn *done,
                 void *arg);
bool reuse_allows(const struct reuse *reuse, const struct connection *connection); /* After done. */
void reuse_clear(struct reuse *reuse); /* Leaves it idle. */

#endif
