/* server/config/policy/open_relay.c - refuses an SMTP interface on which a list of networks lets
 * clients send without a password, and is too wide to be a site's own. */
#include <endian.h>
#include <string.h>

#include "base/endpoint.h"
#include "server/config/stages.h"

/* Addresses, by their first 64 bits. */
struct range {
    uint64_t first, last;
};

static const struct range all_ipv4 = { 0, UINT64_MAX };
static const struct range public_ipv6 = { UINT64_C(1) << 61,
                                          (UINT64_C(1) << 62) - 1 }; /* 2000::/3 */

static struct range range_of(const struct network *network)
{
    uint64_t bits = 0;
    if (network->base.any.sa_family == AF_INET)
        memcpy(&bits, &network->base.v4.sin_addr, sizeof network->base.v4.sin_addr);
    else
        memcpy(&bits, &network->base.v6.sin6_addr, sizeof bits);
    uint64_t hosts = network->prefix_length < 64 ? UINT64_MAX >> network->prefix_length : 0;
    return (struct range){ be64toh(bits) & ~hosts, be64toh(bits) | hosts };
}

static int compare_ranges(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return (a->first > b->first) - (a->first < b->first);
}

/* No site has a quarter of all addresses, so that also catches the internet in pieces or with
 * holes. Addresses that several networks hold count once. */
static bool covers_a_quarter(const struct toml *list, int family, struct range space)
{
    struct range *ranges = xcalloc(toml_count(list) + 1, sizeof *ranges);
    size_t count = 0;
    struct network network;
    for (const struct toml *item = toml_first(list); item != NULL; item = toml_next(item))
        if (network_parse(item->text, &network) && network.base.any.sa_family == family)
            ranges[count++] = range_of(&network);
    qsort(ranges, count, sizeof *ranges, compare_ranges);
    uint64_t missing = (space.last - space.first) / 4 + 1, next = space.first;
    for (size_t i = 0; i < count && missing > 0; i++) {
        uint64_t first = ranges[i].first > next ? ranges[i].first : next;
        uint64_t last = ranges[i].last < space.last ? ranges[i].last : space.last;
        if (first > last)
            continue;
        missing -= last - first < missing ? last - first + 1 : missing;
        if (last == space.last)
            break;
        next = last + 1;
    }
    free(ranges);
    return missing == 0;
}

static bool is_on(const struct toml *interface, const char *key)
{
    return node_is_on(node_at(interface, key));
}

static void check_list(const struct toml *interface, const char *key, const char *effect,
                       struct report *report)
{
    const struct toml *list = node_at(interface, key);
    if (!covers_a_quarter(list, AF_INET, all_ipv4) &&
        !covers_a_quarter(list, AF_INET6, public_ipv6))
        return;
    if (is_on(interface, "openRelay"))
        report_warning(report, list, "this is an open relay, as openRelay allows");
    else
        report_error(report, list,
                     "covers much or all of the internet, so %s without a login; list only your "
                     "own networks, or set openRelay = true if an open relay is meant",
                     effect);
}

/* A stranger reaches an interface on loopback only through a proxy. XCLIENT can claim a login too,
 * and PROXY the address of a peer that may send XCLIENT. XFORWARD earns no rights. */
static void check_interface(const struct toml *interface, struct report *report)
{
    static const char posing[] = "anyone could pose as an allowed client and send mail";
    bool is_exposed = !host_is_loopback(span_of(node_text(node_at(interface, "host"))));
    bool trusts_addresses = !is_on(interface, "authentication") || is_on(interface, "authOptional");
    if (is_exposed && (trusts_addresses || is_on(interface, "useXClient")))
        check_list(interface, "useProxy", posing, report);
    if (is_exposed || is_on(interface, "useProxy"))
        check_list(interface, "useXClient", posing, report);
    if (trusts_addresses &&
        (is_exposed || is_on(interface, "useProxy") || is_on(interface, "useXClient")))
        check_list(interface, "allowedNetworks", "anyone could send mail", report);
}

void open_relay_check(const struct toml *root, struct report *report)
{
    const struct toml *each = toml_first(node_at(root, "smtpInterfaces"));
    for (; each != NULL; each = toml_next(each))
        if (is_on(each, "enabled") && !is_on(each, "reports"))
            check_interface(each, report);
}
