#include "server/net/address_class.h"

#include <ifaddrs.h>

#include "base/clock.h"

enum { MACHINE_ADDRESSES_TTL_MS = 10 * 1000 };

/* These come from IANA's special-purpose address registries. The first match wins. */
static const struct {
    const char *network;
    enum address_class class;
} special[] = {
    { "0.0.0.0/8", ADDRESS_NO_HOST },
    { "224.0.0.0/4", ADDRESS_NO_HOST },
    { "255.255.255.255/32", ADDRESS_NO_HOST },
    { "::/128", ADDRESS_NO_HOST },
    { "ff00::/8", ADDRESS_NO_HOST },
    { "10.0.0.0/8", ADDRESS_LOCAL },
    { "100.64.0.0/10", ADDRESS_LOCAL },
    { "127.0.0.0/8", ADDRESS_LOCAL },
    { "169.254.0.0/16", ADDRESS_LOCAL },
    { "172.16.0.0/12", ADDRESS_LOCAL },
    { "192.168.0.0/16", ADDRESS_LOCAL },
    { "::1/128", ADDRESS_LOCAL },
    { "fc00::/7", ADDRESS_LOCAL },
    { "fe80::/10", ADDRESS_LOCAL },
    { "fec0::/10", ADDRESS_LOCAL },
    { "192.0.0.0/24", ADDRESS_RESERVED },
    { "192.0.2.0/24", ADDRESS_RESERVED },
    { "192.52.193.0/24", ADDRESS_RESERVED },
    { "192.88.99.0/24", ADDRESS_RESERVED },
    { "198.18.0.0/15", ADDRESS_RESERVED },
    { "198.51.100.0/24", ADDRESS_RESERVED },
    { "203.0.113.0/24", ADDRESS_RESERVED },
    { "240.0.0.0/4", ADDRESS_RESERVED },
    { "100::/64", ADDRESS_RESERVED },
    { "2001:2::/48", ADDRESS_RESERVED },
    { "2001:3::/32", ADDRESS_RESERVED },
    { "2001:db8::/32", ADDRESS_RESERVED },
    { "3fff::/20", ADDRESS_RESERVED },
};

enum address_class address_classify(const struct endpoint *address)
{
    static struct network networks[COUNT_OF(special)];
    for (size_t i = 0; i < COUNT_OF(special); i++) {
        if (networks[i].prefix_length == 0)
            network_parse(span_of(special[i].network), &networks[i]);
        if (network_contains(&networks[i], address))
            return special[i].class;
    }
    return ADDRESS_PUBLIC;
}

bool address_is_this_machine(const struct endpoint *address)
{
    static struct ifaddrs *interfaces;
    static int64_t stale_ms;
    if (endpoint_is_loopback(address))
        return true;
    struct ifaddrs *fresh;
    if (elapsed_ms() >= stale_ms && getifaddrs(&fresh) == 0) {
        if (interfaces != NULL)
            freeifaddrs(interfaces);
        interfaces = fresh;
        stale_ms = elapsed_ms() + MACHINE_ADDRESSES_TTL_MS;
    }
    for (const struct ifaddrs *next = interfaces; next != NULL; next = next->ifa_next) {
        struct endpoint own;
        if (next->ifa_addr != NULL && endpoint_from_sockaddr(next->ifa_addr, &own) &&
            endpoint_same_address(&own, address))
            return true;
    }
    return false;
}

static bool listens_at(const char *host, const struct endpoint *address)
{
    struct endpoint bound;
    if (host == NULL)
        return address_is_this_machine(address);
    if (!endpoint_parse(span_of(host), 0, &bound))
        return span_is(span_of(host), "localhost") && endpoint_is_loopback(address);
    if (!endpoint_is_unspecified(&bound))
        return endpoint_same_address(&bound, address);
    return (bound.any.sa_family == AF_INET6 || address->any.sa_family == AF_INET) &&
           address_is_this_machine(address);
}

bool address_is_this_relay(const struct config *config, const struct endpoint *address)
{
    for (size_t i = 0; i < config->interface_count; i++)
        if (!config->interfaces[i].takes_reports &&
            config->interfaces[i].port == endpoint_port(address) &&
            listens_at(config->interfaces[i].host, address))
            return true;
    return false;
}
