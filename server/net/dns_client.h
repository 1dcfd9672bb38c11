/* server/net/dns_client.h - c-ares, driven by the loop. Use it through server/net/resolver.h. */
#ifndef GODWIT_SERVER_NET_DNS_CLIENT_H
#define GODWIT_SERVER_NET_DNS_CLIENT_H

#include "server/config/config.h"
#include "server/net/dns_answer.h"

struct dns_client;

/* The callee owns the answer. */
typedef void dns_client_fn(void *arg, struct dns_answer answer);

struct dns_client *dns_client_new(const struct config *config, struct buf *error); /* Or NULL. */
void dns_client_free(struct dns_client *client); /* Open questions get no answer. */
/* Takes up a change of /etc/resolv.conf, at which it looks at most once a second. If it returns
 * true, it has done so, and open questions get no answer. Not from inside `done`. */
bool dns_client_follow_system(struct dns_client *client);

/* done runs once, perhaps before this returns. A local name is looked for as other programs on
 * this machine would: in the hosts file, then under the search domains. */
void dns_client_ask(struct dns_client *client, enum dns_type type, const char *name, bool local,
                    dns_client_fn *done, void *arg);
bool dns_client_lists(struct dns_client *client, const char *name); /* In the hosts file. */

#endif
