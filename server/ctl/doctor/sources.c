/* server/ctl/doctor/sources.c - the addresses that mail leaves from, and their names. */
#include <errno.h>
#include <ifaddrs.h>
#include <string.h>
#include <unistd.h>

#include "server/config/policy/proxies.h"
#include "server/ctl/doctor/doctor.h"
#include "server/net/address_class.h"

void source_add(struct doctor *doctor, struct source source)
{
    endpoint_address(&source.address, source.text);
    doctor->sources = xreallocarray(doctor->sources, doctor->source_count + 1, sizeof source);
    doctor->sources[doctor->source_count++] = source;
}

bool is_private(const struct endpoint *address)
{
    enum address_class class = address_classify(address);
    return class == ADDRESS_LOCAL || class == ADDRESS_NO_HOST;
}

bool is_full_host_name(const char *name)
{
    return strchr(name, '.') != NULL && name[0] != '[';
}

static bool is_used_by(const struct config *config, const struct zone_config *zone,
                       const struct endpoint *address)
{
    bool used = address->any.sa_family == AF_INET ||
                !config_address_rules(config, zone, &config->domain_default).ignore_ipv6;
    for (size_t i = 0; i < config->domain_count && !used; i++)
        used = !config_address_rules(config, zone, &config->domains[i]).ignore_ipv6;
    return used;
}

/* Any of this machine's public addresses in that family may be the one that the system picks. */
static void add_system_choices(struct doctor *doctor, const struct zone_config *zone, int family,
                               const char *name)
{
    struct ifaddrs *items = NULL;
    if (getifaddrs(&items) != 0)
        return;
    for (const struct ifaddrs *item = items; item != NULL; item = item->ifa_next) {
        struct source source = { .name = name, .zone = zone };
        if (item->ifa_addr != NULL && endpoint_from_sockaddr(item->ifa_addr, &source.address) &&
            source.address.any.sa_family == family && !is_private(&source.address) &&
            is_used_by(doctor->config, zone, &source.address))
            source_add(doctor, source);
    }
    freeifaddrs(items);
}

/* As a sender would find out, which allows for routes of type local and for ip_nonlocal_bind. */
static void check_binding(struct doctor *doctor, const struct endpoint *address)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, &address->any, endpoint_size(address)) == 0)
        found(doctor, VERDICT_OK, "is on this machine");
    else
        found(doctor, VERDICT_FAILURE,
              "is not on this machine (%s); add it to an interface, or take it out of the pool",
              strerror(errno));
    if (fd >= 0)
        close(fd);
}

static void check_proxy(struct doctor *doctor, const struct proxy *proxy)
{
    static const struct timeval patience = { .tv_sec = 5 };
    int fd = socket(proxy->server.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0 &&
        connect(fd, &proxy->server.any, endpoint_size(&proxy->server)) == 0)
        found(doctor, VERDICT_OK, "is left to the proxy %s, which takes connections", proxy->name);
    else
        found(doctor, VERDICT_FAILURE,
              "is left to the proxy %s, which cannot be reached (%s); check its host and port",
              proxy->name, strerror(errno == EINPROGRESS ? ETIMEDOUT : errno));
    if (fd >= 0)
        close(fd);
}

static void check_presence(struct doctor *doctor, const struct endpoint *address)
{
    struct proxy proxy = proxy_of_source(doctor->config, address);
    if (proxy.protocol != PROXY_NONE)
        check_proxy(doctor, &proxy);
    else
        check_binding(doctor, address);
}

static bool is_first_in_use(const struct config *config, const struct pool_entry *entry,
                            const struct endpoint *address)
{
    for (const struct zone_config *zone = config->zones; zone != config->zones + config->zone_count;
         zone++)
        for (size_t i = 0; i < zone->pool_count; i++)
            if (strcmp(zone->pool[i].address, entry->address) == 0 &&
                is_used_by(config, zone, address))
                return &zone->pool[i] == entry;
    return true;
}

static void check_pool_entry(struct doctor *doctor, const struct pool_entry *entry,
                             const struct source *source)
{
    doctor_turn_to(doctor, "bind", entry->address);
    if (!is_used_by(doctor->config, source->zone, &source->address))
        found(doctor, VERDICT_WARNING,
              "is never used, as ignoreIPv6 is on in the zone %s; set that to false, or take it "
              "out of the pool",
              source->zone->name);
    else if (is_first_in_use(doctor->config, entry, &source->address))
        check_presence(doctor, &source->address);
}

static void add_pool(struct doctor *doctor, const struct zone_config *zone)
{
    const char *hostname = doctor->config->hostname;
    bool has_ipv4 = false, has_ipv6 = false, is_direct = zone->host == NULL;
    bool is_proxied = zone->pool_count > 0; /* Then the system chooses in neither family. */
    for (const struct pool_entry *entry = zone->pool; entry != zone->pool + zone->pool_count;
         entry++) {
        struct source source = { .name = entry->name != NULL ? entry->name : hostname,
                                 .zone = zone };
        endpoint_parse(span_of(entry->address), 0, &source.address);
        int family = source.address.any.sa_family;
        bool is_open = endpoint_is_unspecified(&source.address);
        has_ipv4 |= family == AF_INET;
        has_ipv6 |= family == AF_INET6;
        is_proxied &= proxy_of_source(doctor->config, &source.address).protocol != PROXY_NONE;
        if (!is_open)
            check_pool_entry(doctor, entry, &source);
        if (is_direct && is_open)
            add_system_choices(doctor, zone, family, source.name);
        else if (is_direct && is_used_by(doctor->config, zone, &source.address))
            source_add(doctor, source);
    }
    if (is_direct && !is_proxied && !has_ipv4)
        add_system_choices(doctor, zone, AF_INET, hostname);
    if (is_direct && !is_proxied && !has_ipv6)
        add_system_choices(doctor, zone, AF_INET6, hostname);
}

static void check_zone(struct doctor *doctor, const struct zone_config *zone, bool any_given)
{
    size_t before = doctor->source_count;
    add_pool(doctor, zone);
    doctor_turn_to(doctor, "zone", zone->name);
    if (zone->host != NULL)
        found(doctor, VERDICT_OK, "relays through %s, whose addresses are not checked", zone->host);
    else if (doctor->source_count == before && !any_given)
        found(doctor, VERDICT_WARNING,
              "cannot tell where its mail comes from, as this machine has no public address for "
              "it; " ADDRESS_ADVICE);
}

static void check_ptr(struct doctor *doctor, const struct source *source,
                      const struct dns_answer *names)
{
    doctor_turn_to(doctor, "ptr", source->text);
    if (found_dns_outage(doctor, names, "its PTR record"))
        return;
    if (names->count == 0)
        found(doctor, VERDICT_FAILURE,
              "has no PTR record; ask the address's owner to point one to %s", source->name);
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->records[i].name;
        const struct dns_answer *back = inquire_addresses(doctor->inquiry, name, &source->address);
        if (answer_has_address(back, &source->address))
            found(doctor, VERDICT_OK, "is named %s, which leads back to it", name);
        else if (!found_dns_outage(doctor, back, name))
            found(doctor, VERDICT_FAILURE,
                  "is named %s, which does not lead back to it; give that name this address", name);
    }
}

static void check_ehlo(struct doctor *doctor, const struct source *source,
                       const struct dns_answer *names)
{
    const char *name = source->name;
    doctor_turn_to(doctor, "ehlo", source->text);
    if (!is_full_host_name(name)) {
        found(doctor, VERDICT_FAILURE,
              "greets as %s, which is no full host name; set hostname, or name in the pool", name);
        return;
    }
    const struct dns_answer *answer = inquire_addresses(doctor->inquiry, name, &source->address);
    if (found_dns_outage(doctor, answer, name))
        return;
    bool agrees = names->count == 0;
    for (size_t i = 0; i < names->count; i++)
        agrees |= span_is(span_of(names->records[i].name), name);
    if (!answer_has_address(answer, &source->address))
        found(doctor, answer->count == 0 ? VERDICT_FAILURE : VERDICT_WARNING,
              "greets as %s, which does not lead to it; give that name this address", name);
    else if (!agrees)
        found(doctor, VERDICT_WARNING, "greets as %s, but is named %s; make the two agree", name,
              names->records[0].name);
    else
        found(doctor, VERDICT_OK, "greets as %s, which leads to it", name);
}

static void report_private(struct doctor *doctor, const struct source *source, bool any_given)
{
    doctor_turn_to(doctor, "ptr", source->text);
    if (any_given)
        found(doctor, VERDICT_OK, "is private, so what --address gives stands for it");
    else
        found(doctor, VERDICT_WARNING,
              "cannot tell PTR or SPF for a private address; " ADDRESS_ADVICE);
}

static void check_source(struct doctor *doctor, const struct source *source, bool any_given)
{
    bool is_new = true;
    for (const struct source *other = doctor->sources; other != source; other++) {
        if (!endpoint_same_address(&other->address, &source->address))
            continue;
        if (strcmp(other->name, source->name) == 0)
            return;
        is_new = false;
    }
    if (is_private(&source->address)) {
        if (is_new)
            report_private(doctor, source, any_given);
        return;
    }
    const struct dns_answer *names = inquire_name(doctor->inquiry, &source->address);
    size_t passed = doctor->counts[VERDICT_OK];
    if (is_new)
        check_ptr(doctor, source, names);
    doctor->lacks_ptr |= is_new && doctor->counts[VERDICT_OK] == passed;
    check_ehlo(doctor, source, names);
}

void check_sources(struct doctor *doctor)
{
    bool any_given = doctor->source_count > 0;
    for (size_t i = 0; i < doctor->config->zone_count; i++)
        check_zone(doctor, &doctor->config->zones[i], any_given);
    for (size_t i = 0; i < doctor->source_count; i++)
        check_source(doctor, &doctor->sources[i], any_given);
    size_t kept = 0;
    for (size_t i = 0; i < doctor->source_count; i++)
        if (!is_private(&doctor->sources[i].address))
            doctor->sources[kept++] = doctor->sources[i];
    doctor->source_count = kept;
}
