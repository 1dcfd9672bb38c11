#include "server/config/policy/proxies.h"

#include "proto/socks.h"
#include "server/config/stages.h"

static bool is_socks(const struct toml *entry)
{
    return span_is(span_of(node_text(node_at(entry, "protocol"))), "socks5");
}

static bool holds(const struct toml *entry, const struct endpoint *address)
{
    struct network network;
    const struct toml *item = toml_first(node_at(entry, "addresses"));
    for (; item != NULL; item = toml_next(item))
        if (network_parse(item->text, &network) && network_contains(&network, address))
            return true;
    return false;
}

static void check_login(const struct toml *entry, struct report *report)
{
    struct span user = span_of(node_text(node_at(entry, "user")));
    struct span pass = span_of(node_text(node_at(entry, "pass")));
    if ((user.len > 0) != (pass.len > 0))
        report_error(report, entry, "needs both user and pass");
    else if (user.len > 0 && !is_socks(entry))
        report_error(report, entry, "has a login, which only socks5 can send");
    else if (user.len > SOCKS_LOGIN_LIMIT || pass.len > SOCKS_LOGIN_LIMIT)
        report_error(report, entry, "SOCKS5 takes a user and a pass of at most %d bytes",
                     SOCKS_LOGIN_LIMIT);
}

static void check_addresses(const struct toml *entry, struct report *report)
{
    size_t in_family[2] = { 0 };
    struct network network;
    const struct toml *item = toml_first(node_at(entry, "addresses"));
    for (; item != NULL && network_parse(item->text, &network); item = toml_next(item)) {
        bool is_ipv6 = network.base.any.sa_family == AF_INET6;
        if (is_socks(entry) &&
            (in_family[is_ipv6]++ > 0 || network.prefix_length < (is_ipv6 ? 128U : 32U)))
            report_error(report, item,
                         "SOCKS5 cannot ask for an address, so a proxy has one of each family; "
                         "give each address a port and an entry of its own");
        else if (endpoint_is_unspecified(&network.base))
            report_error(report, item, "expected the address that mail leaves from");
        const struct toml *other = toml_first(entry->parent);
        for (; other != NULL; other = toml_next(other))
            if (other != entry && holds(other, &network.base))
                report_error(report, item, "is also an address of the proxy %s", other->key.ptr);
    }
}

void proxies_check(const struct toml *root, struct report *report)
{
    static const char *const required[] = { "protocol", "host", "port", "addresses" };
    const struct toml *entry = toml_first(node_at(root, "proxies"));
    for (; entry != NULL; entry = toml_next(entry)) {
        for (size_t i = 0; i < COUNT_OF(required); i++)
            if (!node_is_on(node_at(entry, required[i])))
                report_error(report, entry, "needs %s", required[i]);
        check_login(entry, report);
        check_addresses(entry, report);
    }
}

bool proxy_serves_zone(const struct toml *entry, const struct zone_config *zone)
{
    struct endpoint address;
    for (size_t i = 0; i < zone->pool_count; i++)
        if (endpoint_parse(span_of(zone->pool[i].address), 0, &address) && holds(entry, &address))
            return true;
    return false;
}

struct proxy proxy_of_source(const struct config *config, const struct endpoint *source)
{
    const struct toml *entry = toml_first(toml_get(config->tree, SPAN("proxies")));
    while (entry != NULL && !holds(entry, source))
        entry = toml_next(entry);
    if (entry == NULL)
        return (struct proxy){ PROXY_NONE };
    struct proxy proxy = { .protocol = is_socks(entry) ? PROXY_SOCKS5 : PROXY_HAPROXY,
                           .name = entry->key.ptr,
                           .user = node_text(node_at(entry, "user")),
                           .pass = node_text(node_at(entry, "pass")) };
    endpoint_parse(node_at(entry, "host")->text, (uint16_t)node_at(entry, "port")->integer,
                   &proxy.server);
    return proxy;
}

bool proxies_use_port(const struct config *config, int64_t port)
{
    const struct toml *entry = toml_first(toml_get(config->tree, SPAN("proxies")));
    while (entry != NULL && node_at(entry, "port")->integer != port)
        entry = toml_next(entry);
    return entry != NULL;
}
