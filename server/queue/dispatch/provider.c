#include "server/queue/dispatch/provider.h"

#include <string.h>

#include "server/queue/sched/sched.h"

enum { RESERVE_DIVISOR = 5 };

static bool is_within(struct span host, const char *suffix)
{
    size_t len = strlen(suffix);
    return host.len >= len && span_is(span_skip(host, host.len - len), suffix) &&
           (host.len == len || host.ptr[host.len - len - 1] == '.');
}

struct provider_match provider_of(const struct config *config, const struct zone_config *zone,
                                  const char *hosts)
{
    static const struct shaping_config unlimited;
    if (zone != NULL && zone->host != NULL)
        return (struct provider_match){ zone->host, &unlimited };

    /* The longest suffix wins, so that one part of a provider can have limits of its own. */
    struct provider_match best = { hosts, &config->provider_default.limits };
    size_t longest = 0;
    for (struct span rest = span_of(hosts); rest.len > 0;) {
        struct span host = span_cut(&rest, ' ');
        for (size_t i = 0; i < config->provider_count; i++) {
            const struct provider_config *entry = &config->providers[i];
            for (size_t j = 0; j < entry->mx.count; j++) {
                if (strlen(entry->mx.items[j]) < longest || !is_within(host, entry->mx.items[j]))
                    continue;
                longest = strlen(entry->mx.items[j]);
                best = (struct provider_match){ entry->name, &entry->limits };
            }
        }
    }
    return best;
}

/* An operator who sets a higher number knows that the site takes it. */
int64_t provider_widest_window(const struct zone_config *zone,
                               const struct provider_match *provider,
                               const struct domain_config *domain)
{
    if (zone->host != NULL && zone->connections_are_set)
        return INT32_MAX; /* The zone's own limit binds. */
    int64_t of_domain = greater(domain->limits.connections, domain->max_connections);
    return greater(greater(provider->limits->connections, of_domain), SCHED_POLITE_WINDOW);
}

/* All of a zone's mail goes through its relay, so a domain that hangs there must leave the others
 * some connections. */
int64_t provider_most_attempts(const struct zone_config *zone, const struct domain_config *domain)
{
    if (domain->max_connections > 0 || zone == NULL || zone->host == NULL ||
        domain->limits.connections > 0)
        return domain->max_connections;
    int64_t all = zone->connections_are_set || zone->relay_count > 0
                      ? zone->processes * zone->connections
                      : SCHED_POLITE_WINDOW;
    return all >= RESERVE_DIVISOR ? all - all / RESERVE_DIVISOR : 0;
}
