#include "server/sender/hosts/targets.h"

#include "base/random.h"
#include "server/net/address_class.h"

struct host;

/* The addresses of one host in one family. */
struct address_set {
    struct host *host;
    struct lookup *lookup;
    bool asked;
    struct endpoint *addresses;
    size_t count;
};

struct host {
    struct targets *targets;
    char *name;
    unsigned preference;
    struct endpoint given; /* Zeroed if the name has to be looked up. */
    struct address_set v4, v6;
};

struct targets {
    const struct config *config;
    struct resolver *resolver;
    const struct route *route;
    const struct target_events *events;
    void *arg;

    bool started, implicit_mx, names_are_proven;
    struct host *hosts; /* In the order to try them. */
    size_t host_count;
    size_t group_start, group_end; /* The hosts of the preference in hand. */
    size_t pending_lookups;

    struct target list[TARGET_LIMIT];
    size_t listed, handed_out;
    bool skipped_any, ignored_ipv6;
};

static void skip(struct targets *targets, struct result why)
{
    targets->skipped_any = true;
    targets->events->skipped(targets->arg, &why);
}

static void skip_dns_failure(struct targets *targets, const char *type, const char *name,
                             const struct dns_answer *answer)
{
    if (answer->shortage)
        skip(targets, result_of_shortage(answer->error));
    else
        skip(targets, result_local(FAILED_HOST, "dns", STATUS(4, 4, 3),
                                   "DNS Error: %s look-up for %s: %s", type, name, answer->error));
}

static struct result loop_result(const struct route *route, const char *host)
{
    if (route->kind == ROUTE_RELAY)
        return result_local(FAILED_HOST, "config", STATUS(4, 4, 6),
                            "The zone's host %s and port %u are this relay's own listener, so mail "
                            "would loop",
                            host, route->port);
    return result_local(FAILED_HOST, "dns", STATUS(5, 4, 6),
                        "DNS Error: mail for %s loops back to this relay",
                        route->kind == ROUTE_MX ? route->name : host);
}

/* Shuffled as they come in, then sorted stably, so that equal hosts share the load. */
static void set_hosts(struct targets *targets, const struct dns_record *records, size_t count)
{
    const struct dns_record *order[DNS_RECORD_LIMIT];
    size_t usable = 0;
    for (size_t i = 0; i < count; i++) {
        if (records[i].name[0] == '\0')
            continue;
        size_t place = random_below((uint32_t)usable + 1);
        order[usable++] = &records[i];
        order[usable - 1] = order[place];
        order[place] = &records[i];
    }
    for (size_t i = 1; i < usable; i++)
        for (size_t j = i; j > 0 && order[j - 1]->preference > order[j]->preference; j--) {
            const struct dns_record *moved = order[j];
            order[j] = order[j - 1];
            order[j - 1] = moved;
        }

    targets->host_count = usable < TARGET_LIMIT ? usable : TARGET_LIMIT;
    targets->hosts = xcalloc(targets->host_count + 1, sizeof *targets->hosts);
    for (size_t i = 0; i < targets->host_count; i++) {
        struct host *host = &targets->hosts[i];
        *host = (struct host){ .targets = targets,
                               .name = xstrdup(order[i]->name),
                               .preference = order[i]->preference,
                               .given = order[i]->address,
                               .v4.host = host,
                               .v6.host = host };
        struct endpoint literal;
        if (host->given.any.sa_family == AF_UNSPEC && endpoint_parse_literal(host->name, &literal))
            host->given = literal;
    }
}

static void set_only_host(struct targets *targets)
{
    set_hosts(targets, &(struct dns_record){ .name = (char *)targets->route->name }, 1);
}

static void set_mx_hosts(struct targets *targets)
{
    const struct dns_answer *answer = &targets->route->hosts;
    const char *domain = targets->route->name;
    targets->names_are_proven = answer->secure;
    if (answer->status == DNS_FAILED) {
        skip_dns_failure(targets, "MX", domain, answer);
    } else if (answer->status == DNS_NO_DOMAIN) {
        skip(targets, result_local(FAILED_RECIPIENT, "dns", STATUS(5, 1, 2),
                                   "DNS Error: the domain %s does not exist", domain));
    } else if (answer->status == DNS_NO_DATA) {
        targets->implicit_mx = true;
        set_only_host(targets);
    } else {
        set_hosts(targets, answer->records, answer->count);
        if (targets->host_count == 0) {
            struct result why = result_local(FAILED_RECIPIENT, "dns", STATUS(5, 1, 10),
                                             "DNS Error: %s accepts no mail (null MX)", domain);
            why.reply.code = 556; /* RFC 7505. */
            skip(targets, why);
        }
    }
}

static void add_address(struct address_set *set, struct endpoint address)
{
    endpoint_set_port(&address, set->host->targets->route->port);
    set->addresses = xreallocarray(set->addresses, set->count + 1, sizeof address);
    set->addresses[set->count++] = address;
}

static void on_addresses(void *arg, const struct dns_answer *answer)
{
    struct address_set *set = arg;
    struct targets *targets = set->host->targets;
    bool ipv6 = set == &set->host->v6;
    if (answer->status == DNS_FAILED)
        skip_dns_failure(targets, ipv6 ? "AAAA" : "A", set->host->name, answer);
    for (size_t i = 0; i < answer->count; i++)
        add_address(set, answer->records[i].address);
    if (--targets->pending_lookups == 0)
        targets_next(targets);
}

static void look_up(struct targets *targets, struct address_set *set, enum dns_type type)
{
    const struct host *host = set->host;
    if (set->asked)
        return;
    set->asked = true;
    if (host->given.any.sa_family != AF_UNSPEC) {
        if ((host->given.any.sa_family == AF_INET) == (type == DNS_A))
            add_address(set, host->given);
        return;
    }
    targets->pending_lookups++;
    if (targets->route->kind == ROUTE_MX)
        resolver_find(targets->resolver, &set->lookup, type, host->name, on_addresses, set);
    else
        resolver_find_host(targets->resolver, &set->lookup, type, host->name, on_addresses, set);
}

/* True if answers are awaited. Ignored IPv6 is only looked up to explain a lack of IPv4. */
static bool look_up_group(struct targets *targets)
{
    bool any_ipv4 = targets->listed > 0;
    for (size_t i = targets->group_start; i < targets->group_end; i++) {
        look_up(targets, &targets->hosts[i].v4, DNS_A);
        any_ipv4 |= targets->hosts[i].v4.count > 0;
    }
    if (!targets->route->rules.ignore_ipv6 || (targets->pending_lookups == 0 && !any_ipv4))
        for (size_t i = targets->group_start; i < targets->group_end; i++)
            look_up(targets, &targets->hosts[i].v6, DNS_AAAA);
    return targets->pending_lookups > 0;
}

/* Through a proxy elsewhere, a relay on loopback is on the proxy's machine. */
static bool is_on_proxys_machine(const struct route *route, const struct endpoint *address)
{
    const struct proxy *proxy = &route_source(route, address)->proxy;
    return proxy->protocol != PROXY_NONE && route->kind == ROUTE_RELAY &&
           endpoint_is_loopback(address) && !address_is_this_machine(&proxy->server);
}

static bool holds_this_relay(const struct address_set *set)
{
    const struct targets *targets = set->host->targets;
    for (size_t i = 0; i < set->count; i++)
        if (address_is_this_relay(targets->config, &set->addresses[i]) &&
            !is_on_proxys_machine(targets->route, &set->addresses[i]))
            return true;
    return false;
}

static void list_address(struct targets *targets, const char *name, const struct endpoint *address)
{
    const struct route *route = targets->route;
    const char *reason =
        route->kind != ROUTE_RELAY ? route_objection(&route->rules, address) : NULL;
    if (route->kind != ROUTE_RELAY && route->rules.block_local &&
        proxy_of_source(targets->config, address).protocol != PROXY_NONE)
        reason = "blockLocalAddresses forbids";
    if (reason != NULL) {
        char text[INET6_ADDRSTRLEN];
        skip(targets, result_local(FAILED_HOST, "dns", STATUS(5, 4, 4),
                                   "DNS Error: %s is at %s, an address that %s", name,
                                   endpoint_address(address, text), reason));
        return;
    }
    /* Under a TLS policy, an address may pass by one name and fail by another. */
    bool names_matter = targets->names_are_proven || route->sts.mode == STS_ENFORCE;
    for (size_t i = 0; i < targets->listed; i++)
        if (endpoint_same_address(&targets->list[i].address, address) &&
            (!names_matter || span_is(span_of(name), targets->list[i].name)))
            return;
    targets->list[targets->listed++] = (struct target){ name, *address, targets->names_are_proven };
}

static const struct address_set *set_of(const struct host *host, bool ipv6)
{
    return ipv6 ? &host->v6 : &host->v4;
}

static size_t count_family(const struct targets *targets, bool ipv6)
{
    size_t count = 0;
    for (size_t i = targets->group_start; i < targets->group_end; i++)
        count += set_of(&targets->hosts[i], ipv6)->count;
    return count;
}

static void list_family(struct targets *targets, bool ipv6, size_t limit)
{
    for (size_t i = targets->group_start; i < targets->group_end; i++) {
        const struct address_set *set = set_of(&targets->hosts[i], ipv6);
        for (size_t j = 0; j < set->count && targets->listed < limit; j++)
            list_address(targets, set->host->name, &set->addresses[j]);
    }
}

/* An address that the system chooses has no SPF record, name or warm-up. Unless the operator asks
 * for it, it is only for mail that the pool's address has no way to reach. */
static bool ipv6_leaves_the_pool(const struct route *route)
{
    return route->ipv4.address.any.sa_family != AF_UNSPEC &&
           route->ipv6.address.any.sa_family == AF_UNSPEC && !route->rules.prefer_ipv6;
}

static void list_group(struct targets *targets)
{
    const struct route *route = targets->route;
    for (size_t i = targets->group_start; i < targets->group_end; i++) {
        const struct host *host = &targets->hosts[i];
        if (holds_this_relay(&host->v4) || holds_this_relay(&host->v6)) {
            skip(targets, loop_result(route, host->name));
            targets->group_end = targets->host_count; /* Worse hosts would send it back here. */
            return;
        }
    }
    /* A relay that the operator gave by its IPv6 address is meant. */
    bool meant = route->kind == ROUTE_RELAY && targets->hosts[0].given.any.sa_family == AF_INET6;
    if (route->rules.ignore_ipv6 && !meant) {
        targets->ignored_ipv6 |= count_family(targets, true) > 0;
        list_family(targets, false, TARGET_LIMIT);
        return;
    }
    if (ipv6_leaves_the_pool(route) && (targets->listed > 0 || count_family(targets, false) > 0)) {
        list_family(targets, false, TARGET_LIMIT);
        return;
    }
    /* The preferred family may be out of reach, so it leaves room for the other. */
    bool ipv6_first = route->rules.prefer_ipv6;
    size_t others = count_family(targets, !ipv6_first);
    size_t half = (TARGET_LIMIT - targets->listed) / 2;
    list_family(targets, ipv6_first, TARGET_LIMIT - (others < half ? others : half));
    list_family(targets, !ipv6_first, TARGET_LIMIT);
}

static bool open_next_group(struct targets *targets)
{
    size_t start = targets->group_start;
    if (start == targets->host_count || targets->listed == TARGET_LIMIT)
        return false;
    targets->group_end = start + 1;
    while (targets->group_end < targets->host_count &&
           targets->hosts[targets->group_end].preference == targets->hosts[start].preference)
        targets->group_end++;
    return true;
}

static void explain_empty_list(struct targets *targets)
{
    if (targets->ignored_ipv6) {
        skip(targets, result_local(FAILED_HOST, "dns", STATUS(4, 4, 4),
                                   "DNS Error: %s is only reachable by IPv6, and ignoreIPv6 is set",
                                   targets->hosts[0].name));
    } else if (targets->skipped_any) {
        return;
    } else if (targets->implicit_mx) {
        skip(targets,
             result_local(FAILED_RECIPIENT, "dns", STATUS(5, 1, 2),
                          "DNS Error: %s has no MX or address record", targets->route->name));
    } else {
        /* A host that the operator named is the operator's to mend. */
        unsigned short class = targets->route->kind == ROUTE_MX ? 5 : 4;
        skip(targets,
             result_local(FAILED_HOST, "dns", STATUS(class, 4, 4),
                          "DNS Error: the mail host %s has no address", targets->hosts[0].name));
    }
}

static void find_hosts(struct targets *targets)
{
    const struct route *route = targets->route;
    targets->started = true;
    targets->names_are_proven = route->kind == ROUTE_RELAY && targets->config->dane;
    if (route->kind == ROUTE_ROW)
        set_hosts(targets, route->hosts.records, route->hosts.count);
    else if (route_goes_by_mx(route))
        set_mx_hosts(targets);
    else
        set_only_host(targets);
}

/* Each answer from the resolver comes back here to go on where this left off. */
void targets_next(struct targets *targets)
{
    if (!targets->started)
        find_hosts(targets);
    while (targets->handed_out == targets->listed && open_next_group(targets)) {
        if (look_up_group(targets))
            return;
        list_group(targets);
        targets->group_start = targets->group_end;
    }
    if (targets->listed == 0)
        explain_empty_list(targets);
    bool more = targets->handed_out < targets->listed;
    targets->events->found(targets->arg, more ? &targets->list[targets->handed_out++] : NULL);
}

bool targets_remain(const struct targets *targets)
{
    return targets->handed_out < targets->listed ||
           (targets->group_start < targets->host_count && targets->listed < TARGET_LIMIT);
}

void targets_list_better(const struct targets *targets, const struct target *target,
                         struct buf *names)
{
    const struct host *own = targets->hosts;
    while (own->name != target->name)
        own++;
    for (const struct host *each = targets->hosts; each->preference < own->preference; each++)
        wire_put_text(names, each->name);
}

struct targets *targets_new(const struct config *config, struct resolver *resolver,
                            const struct route *route, const struct target_events *events,
                            void *arg)
{
    struct targets *targets = xmalloc(sizeof *targets);
    *targets = (struct targets){
        .config = config, .resolver = resolver, .route = route, .events = events, .arg = arg
    };
    return targets;
}

void targets_free(struct targets **handle)
{
    struct targets *targets = *handle;
    if (targets == NULL)
        return;
    *handle = NULL;
    for (size_t i = 0; i < targets->host_count; i++) {
        struct host *host = &targets->hosts[i];
        lookup_cancel(&host->v4.lookup);
        lookup_cancel(&host->v6.lookup);
        free(host->v4.addresses);
        free(host->v6.addresses);
        free(host->name);
    }
    free(targets->hosts);
    free(targets);
}
