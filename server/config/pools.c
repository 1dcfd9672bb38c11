/* server/config/pools.c - a zone's source addresses: inline, from named pools and from a network
 * interface. */
#include <errno.h>
#include <ifaddrs.h>
#include <string.h>

#include "base/endpoint.h"
#include "server/config/formats.h"
#include "server/config/stages.h"

/* A pool is an array of entries, or one entry that is a table. */
static const struct toml *first_entry(const struct toml *pool)
{
    return pool != NULL && pool->type == TOML_TABLE ? pool : toml_first(pool);
}

static const struct toml *next_entry(const struct toml *entry)
{
    return entry->parent->type == TOML_ARRAY ? toml_next(entry) : NULL;
}

static bool names_pool(const struct toml *entry)
{
    return entry->type == TOML_STRING && check_ip_address(entry->text.ptr) != NULL;
}

/* A link-local address reaches no other network. */
static bool is_usable(const struct ifaddrs *item, const char *interface, struct endpoint *address)
{
    return strcmp(item->ifa_name, interface) == 0 && item->ifa_addr != NULL &&
           endpoint_from_sockaddr(item->ifa_addr, address) &&
           (address->any.sa_family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr));
}

static void find_interface_addresses(struct toml *zone, struct report *report)
{
    const struct toml *interface = node_at(zone, "interface");
    if (node_text(interface) == NULL || node_is_on(node_at(zone, "interfaceAddresses")))
        return;
    struct ifaddrs *items = NULL;
    if (getifaddrs(&items) != 0) {
        report_error(report, interface, "cannot list network interfaces: %s", strerror(errno));
        return;
    }
    struct toml *found =
        toml_put(zone, SPAN("interfaceAddresses"), toml_new(TOML_ARRAY, interface->place));
    for (const struct ifaddrs *item = items; item != NULL; item = item->ifa_next) {
        struct endpoint address;
        char text[INET6_ADDRSTRLEN];
        if (is_usable(item, node_text(interface), &address)) {
            endpoint_address(&address, text);
            toml_append(found, toml_new_string(span_of(text), interface->place));
        }
    }
    freeifaddrs(items);
    if (!node_is_on(found))
        report_error(report, interface, "no network interface of that name has an address");
}

void pools_check(const struct toml *root, struct toml *zone, struct report *report)
{
    const struct toml *entry = first_entry(node_at(zone, "pool"));
    for (; entry != NULL; entry = next_entry(entry)) {
        if (names_pool(entry) && !span_equal(entry->text, SPAN("default")) &&
            toml_get(node_at(root, "pools"), entry->text) == NULL)
            report_error(report, entry, "there is no pool \"%s\"", entry->text.ptr);
    }
    find_interface_addresses(zone, report);
}

static int64_t number_or(const struct toml *entry, const char *key, int64_t fallback)
{
    return node_at(entry, key) != NULL ? node_at(entry, key)->integer : fallback;
}

static struct warmup_config read_warmup(const struct toml *entry)
{
    struct warmup_config warmup = { .first_cap = number_or(entry, "warmupCap", 50),
                                    .growth_percent = number_or(entry, "warmupGrowth", 40),
                                    .days = number_or(entry, "warmupDays", 30) };
    if (node_text(node_at(entry, "warmupStart")) != NULL)
        day_parse(node_text(node_at(entry, "warmupStart")), &warmup.start_day);
    return warmup;
}

static struct pool_entry read_entry(const struct toml *node)
{
    const struct toml *ratio = node_at(node, "ratio");
    return (struct pool_entry){
        .address = node_text(node->type == TOML_TABLE ? node_at(node, "address") : node),
        .name = node_text(node_at(node, "name")),
        .ratio = ratio != NULL ? ratio->real + (double)ratio->integer : 0,
        .warmup = read_warmup(node),
    };
}

static size_t list_pool(const struct toml *root, const struct toml *pool,
                        struct pool_entry *entries, size_t count)
{
    for (const struct toml *entry = first_entry(pool); entry != NULL; entry = next_entry(entry)) {
        if (names_pool(entry))
            count = list_pool(root, toml_get(node_at(root, "pools"), entry->text), entries, count);
        else if (entries != NULL)
            entries[count++] = read_entry(entry);
        else
            count++;
    }
    return count;
}

size_t pools_list(const struct toml *root, const struct toml *zone, struct pool_entry *entries)
{
    size_t count = list_pool(root, node_at(zone, "pool"), entries, 0);
    return list_pool(root, node_at(zone, "interfaceAddresses"), entries, count);
}
