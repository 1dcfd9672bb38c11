/* server/config/policy/proxies.h - the table `proxies`, which says that some source addresses are
 * on another machine, and how to reach it. */
#ifndef GODWIT_SERVER_CONFIG_POLICY_PROXIES_H
#define GODWIT_SERVER_CONFIG_POLICY_PROXIES_H

#include "base/endpoint.h"
#include "server/config/settings.h"

#define CATEGORY_PROXY "proxy" /* Of a deferral that says nothing about the recipient's hosts. */

/* Borrows from the configuration. */
struct proxy {
    enum { PROXY_NONE, PROXY_SOCKS5, PROXY_HAPROXY } protocol;
    const char *name;
    struct endpoint server;
    const char *user, *pass; /* NULL for no login. */
};

struct proxy proxy_of_source(const struct config *config, const struct endpoint *source);
bool proxies_use_port(const struct config *config, int64_t port);

#endif
