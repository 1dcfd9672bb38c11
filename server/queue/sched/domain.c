/* server/queue/sched/domain.c - what is known of each domain that has mail in memory: its MX hosts,
 * and then its description, which is what the settings and pauses make of those. */
#include <string.h>

#include "server/queue/sched/model.h"

enum { REFRESH_MS = 10 * 60 * 1000, RETRY_MS = 5000 };

static struct hosts *hosts_hold(struct sched *sched, const char *names)
{
    struct hosts *hosts = index_find(&sched->hosts, span_of(names));
    if (hosts == NULL) {
        size_t size = strlen(names) + 1;
        hosts = sched_allocate(sched, sizeof *hosts + size);
        memcpy(hosts->names, names, size);
        index_add(&sched->hosts, &hosts->entry, span_of(hosts->names), hosts);
    }
    hosts->references++;
    return hosts;
}

void hosts_release(struct sched *sched, struct hosts *hosts)
{
    if (hosts == NULL || --hosts->references > 0)
        return;
    index_remove(&sched->hosts, &hosts->entry);
    sched_deallocate(sched, hosts);
}

struct domain *domain_get(struct sched_zone *zone, const char *name)
{
    struct domain *domain = index_find(&zone->domains, span_of(name));
    if (domain != NULL)
        return domain;
    size_t size = strlen(name) + 1;
    domain = sched_allocate(zone->sched, sizeof *domain + size);
    memcpy(domain->name, name, size);
    domain->zone = zone;
    TAILQ_INIT(&domain->for_attempt);
    index_add(&zone->domains, &domain->entry, span_of(domain->name), domain);
    LIST_INSERT_HEAD(&zone->all_domains, domain, link);
    return domain;
}

void domain_free_if_unused(struct domain *domain)
{
    struct sched_zone *zone = domain->zone;
    if (!LIST_EMPTY(&domain->all_flows))
        return;
    index_remove(&zone->domains, &domain->entry);
    LIST_REMOVE(domain, link);
    hosts_release(zone->sched, domain->hosts);
    provider_release(domain->provider);
    sched_deallocate(zone->sched, domain);
}

static bool is_old(const struct sched *sched, int64_t resolved_ms, int64_t good_for_ms)
{
    return resolved_ms < sched->reloaded_ms || sched->now_ms - resolved_ms >= good_for_ms;
}

void domain_inherit_hosts(struct domain *domain, struct hosts *hosts, int64_t resolved_ms)
{
    if (hosts == NULL || domain->hosts != NULL ||
        is_old(domain->zone->sched, resolved_ms, REFRESH_MS))
        return;
    hosts->references++;
    domain->hosts = hosts;
    domain->hosts_state = HOSTS_KNOWN;
    domain->resolved_ms = resolved_ms;
}

static bool needs_lookup(const struct domain *domain)
{
    int64_t good_for_ms = domain->hosts_state == HOSTS_KNOWN ? REFRESH_MS : RETRY_MS;
    return domain->hosts == NULL || is_old(domain->zone->sched, domain->resolved_ms, good_for_ms);
}

/* Mail goes on by the old hosts while they are looked up again. */
static void look_up_if_due(struct domain *domain, bool hurry)
{
    hurry &= domain->hosts == NULL;
    if (!needs_lookup(domain) || domain->lookup >= (hurry ? LOOKUP_HURRIED : LOOKUP_PATIENT))
        return;
    domain->lookup = hurry ? LOOKUP_HURRIED : LOOKUP_PATIENT;
    sched_emit(
        domain->zone->sched,
        (struct sched_action){ .kind = SCHED_RESOLVE, .domain = domain->name, .hurry = hurry });
}

bool domain_is_described(struct domain *domain, bool hurry)
{
    struct sched_zone *zone = domain->zone;
    const char *hosts = zone->settings.relay;
    if (hosts == NULL) {
        look_up_if_due(domain, hurry);
        hosts = domain->hosts != NULL ? domain->hosts->names : NULL;
    }
    if (hosts != NULL && domain->description == UNDESCRIBED) {
        domain->description = DESCRIBING;
        sched_emit(zone->sched, (struct sched_action){ .kind = SCHED_DESCRIBE,
                                                       .zone = zone,
                                                       .domain = domain->name,
                                                       .name = hosts });
    }
    return domain->description == DESCRIBED;
}

void domain_forget_description(struct domain *domain)
{
    domain->description = UNDESCRIBED;
    struct sched_flow *flow;
    LIST_FOREACH (flow, &domain->all_flows, link)
        flow_unroute(flow);
}

static void resolve(struct domain *domain, const char *names, enum sched_hosts state)
{
    struct sched *sched = domain->zone->sched;
    if (state != HOSTS_LATE)
        domain->lookup = LOOKUP_NONE;
    if (state != HOSTS_KNOWN && domain->hosts_state == HOSTS_KNOWN) {
        domain->resolved_ms = greater(sched->now_ms - REFRESH_MS + RETRY_MS, sched->reloaded_ms);
        return;
    }
    struct hosts *old = domain->hosts;
    domain->hosts = hosts_hold(sched, state == HOSTS_KNOWN ? names : domain->name);
    if (domain->hosts != old || domain->hosts_state != state)
        domain_forget_description(domain);
    domain->hosts_state = state;
    domain->resolved_ms = sched->now_ms;
    hosts_release(sched, old);
}

void domains_resolved(struct sched *sched, const struct sched_event *event)
{
    struct sched_zone *zone;
    LIST_FOREACH (zone, &sched->zones, link) {
        struct domain *domain = index_find(&zone->domains, span_of(event->resolved.domain));
        if (domain != NULL && domain->lookup != LOOKUP_NONE)
            resolve(domain, event->resolved.hosts, event->resolved.state);
    }
}

void domain_described(const struct sched_event *event)
{
    struct domain *domain = index_find(&event->zone->domains, span_of(event->described.domain));
    if (domain == NULL || domain->description != DESCRIBING)
        return;
    struct provider *old = domain->provider;
    domain->provider = provider_hold(event->zone, event->described.provider);
    provider_release(old);
    domain->provider->paused = event->described.provider_paused;
    domain->paused = event->described.domain_paused;
    domain->max_attempts = event->described.max_attempts;
    domain->description = DESCRIBED;
    struct sched_flow *flow;
    LIST_FOREACH (flow, &domain->all_flows, link)
        flow_touch(flow);
}
