/* server/queue/sched/provider.c - bounds the memory that one provider's backlog takes. Only so many
 * of each tenant's flows are active. Of the others just the names are kept, in the order in which
 * they will become active, and their mail stays in the store: they are dormant. */
#include <string.h>

#include "server/queue/sched/model.h"

enum {
    ACTIVE_FLOWS = 256,     /* Of each class, and one more for each slot that is busy. */
    SHARED_PER_SLOT = 2,    /* In a zone that other nodes run too, this many instead. */
    SHARED_FIRST_SLOTS = 4, /* As if so many were busy. */
    DORMANT_LIMIT = 100000, /* For a zone. The store is searched for any more. */
};

struct dormant_flow {
    struct index_entry entry;
    struct index_entry domain_entry; /* Used by one flow of the domain, to name its provider. */
    STAILQ_ENTRY(dormant_flow) link;
    struct hosts *hosts; /* NULL if they are not known. */
    int64_t resolved_ms;
    char key[]; /* The domain and the flow's name, each with its NUL. */
};

struct provider *provider_hold(struct sched_zone *zone, const char *name)
{
    struct provider *provider = index_find(&zone->providers, span_of(name));
    if (provider == NULL) {
        size_t size = strlen(name) + 1;
        provider = sched_allocate(zone->sched, sizeof *provider + size);
        memcpy(provider->name, name, size);
        provider->zone = zone;
        for (int i = 0; i < FLOW_CLASSES; i++)
            TAILQ_INIT(&provider->classes[i].turns);
        index_add(&zone->providers, &provider->entry, span_of(provider->name), provider);
        LIST_INSERT_HEAD(&zone->all_providers, provider, link);
    }
    provider->references++;
    return provider;
}

void provider_release(struct provider *provider)
{
    if (provider == NULL || --provider->references > 0)
        return;
    index_remove(&provider->zone->providers, &provider->entry);
    LIST_REMOVE(provider, link);
    sched_deallocate(provider->zone->sched, provider);
}

void provider_add_flow(struct provider *provider, struct sched_flow *flow)
{
    struct provider_share *share =
        share_hold(flow->share->base.tenant, &provider->own.base, sizeof *share);
    for (int i = 0; i < FLOW_CLASSES && share->base.references == 1; i++) {
        TAILQ_INIT(&share->classes[i].held_up);
        STAILQ_INIT(&share->classes[i].dormant);
    }
    provider->references++;
    provider->zone->undescribed_flows--;
    flow->provider = provider;
    flow->provider_share = share;
}

void provider_remove_flow(struct sched_flow *flow)
{
    if (flow->provider == NULL)
        return;
    provider_deactivate(flow);
    flow->provider->zone->undescribed_flows++;
    share_release(&flow->provider_share->base);
    provider_release(flow->provider);
    flow->provider = NULL;
    flow->provider_share = NULL;
}

static struct share_class *class_of(const struct sched_flow *flow)
{
    return &flow->provider_share->classes[flow->rank];
}

void provider_touch(struct provider *provider)
{
    if (provider->to_review || provider->zone->dormant_count == 0)
        return;
    provider->to_review = true;
    provider->references++;
    TAILQ_INSERT_TAIL(&provider->zone->sched->providers_to_review, provider, review_link);
}

static size_t active_limit(const struct provider *provider)
{
    const struct sched_zone *zone = provider->zone;
    if (provider->paused)
        return 0;
    if (zone->flow_count >= SCHED_FLOWS_LIMIT / 2)
        return 1 + provider->busy;
    if (zone->settings.shared)
        return (1 + SHARED_PER_SLOT) *
               (size_t)greater(lesser(SHARED_FIRST_SLOTS, (int64_t)zone->settings.capacity),
                               greater((int64_t)provider->busy, 1));
    return ACTIVE_FLOWS + provider->busy;
}

/* A flow that only its own domain holds up makes way, and sleeps until it could go. */
static bool make_room(struct provider *provider, struct share_class *rank)
{
    while (rank->active >= active_limit(provider)) {
        struct sched_flow *flow = TAILQ_FIRST(&rank->held_up);
        if (flow == NULL)
            return false;
        alarm_set(&provider->zone->sched->alarms, &flow->alarm, flow->held_until_ms);
        provider_deactivate(flow);
        flow->state = FLOW_ASLEEP;
        flow_touch(flow);
    }
    return true;
}

static void activate(struct sched_flow *flow)
{
    flow->state = FLOW_ACTIVE;
    flow->intake = flow->unrouted_count;
    flow->provider->classes[flow->rank].active++;
    class_of(flow)->active++;
}

bool provider_activate(struct sched_flow *flow)
{
    if (provider_has_dormant(flow) || !make_room(flow->provider, class_of(flow)))
        return false;
    activate(flow);
    return true;
}

void provider_deactivate(struct sched_flow *flow)
{
    provider_note_held_up(flow, 0);
    if (flow->state != FLOW_ACTIVE)
        return;
    flow->state = FLOW_INACTIVE;
    flow->provider->classes[flow->rank].active--;
    class_of(flow)->active--;
    provider_touch(flow->provider);
}

void provider_note_held_up(struct sched_flow *flow, int64_t until_ms)
{
    if (flow->state == FLOW_HELD_UP && until_ms == 0) {
        TAILQ_REMOVE(&class_of(flow)->held_up, flow, held_up_link);
        flow->state = FLOW_ACTIVE;
    } else if (flow->state == FLOW_ACTIVE && until_ms != 0) {
        TAILQ_INSERT_TAIL(&class_of(flow)->held_up, flow, held_up_link);
        flow->state = FLOW_HELD_UP;
        provider_touch(flow->provider);
    }
    flow->held_until_ms = until_ms;
}

bool provider_has_dormant(const struct sched_flow *flow)
{
    return flow->provider != NULL && !STAILQ_EMPTY(&class_of(flow)->dormant);
}

static struct span dormant_key(struct sched *sched, const char *domain, const char *name)
{
    buf_clear(&sched->key);
    buf_append(&sched->key, (struct span){ domain, strlen(domain) + 1 });
    buf_append(&sched->key, (struct span){ name, strlen(name) + 1 });
    return buf_peek(&sched->key);
}

bool zone_has_dormant(struct sched_zone *zone, const char *domain, const char *flow)
{
    return zone->dormant_count > 0 &&
           index_find(&zone->dormant, dormant_key(zone->sched, domain, flow)) != NULL;
}

const struct provider *zone_dormant_provider(const struct sched_zone *zone, const char *domain)
{
    return index_find(&zone->dormant_domains, span_of(domain));
}

bool provider_keep_dormant(const struct sched_flow *flow)
{
    const struct domain *domain = flow->domain;
    struct sched_zone *zone = domain->zone;
    if (zone->dormant_count >= DORMANT_LIMIT)
        return false;
    struct span key = dormant_key(zone->sched, domain->name, flow->name);
    struct dormant_flow *dormant = sched_allocate(zone->sched, sizeof *dormant + key.len);
    key.ptr = memcpy(dormant->key, key.ptr, key.len);
    if (domain->hosts_state == HOSTS_KNOWN) {
        dormant->hosts = domain->hosts;
        dormant->hosts->references++;
        dormant->resolved_ms = domain->resolved_ms;
    }
    index_add(&zone->dormant, &dormant->entry, key, dormant);
    if (flow->relay == NULL && zone_dormant_provider(zone, domain->name) == NULL)
        index_add(&zone->dormant_domains, &dormant->domain_entry, span_of(dormant->key),
                  flow->provider);
    STAILQ_INSERT_TAIL(&class_of(flow)->dormant, dormant, link);
    if (flow->provider_share->dormant_count++ == 0)
        LIST_INSERT_HEAD(&flow->provider->with_dormant, flow->provider_share, link);
    flow->provider_share->base.references++;
    zone->dormant_count++;
    flow->provider->references++;
    provider_touch(flow->provider);
    return true;
}

static void revive(struct provider *provider, struct sched_tenant *tenant, enum flow_class rank,
                   const struct dormant_flow *dormant)
{
    struct sched_zone *zone = provider->zone;
    const char *name = dormant->key + strlen(dormant->key) + 1;
    struct sched_flow *flow = flow_get(zone, dormant->key, name, rank, tenant);
    domain_inherit_hosts(flow->domain, dormant->hosts, dormant->resolved_ms);
    if (provider->is_relay)
        flow_set_relay(flow, provider->name);
    provider_add_flow(provider, flow);
    flow->in_store = flow->behind = flow->in_backlog = true;
    activate(flow);
}

static void review_class(struct provider *provider, struct provider_share *share,
                         enum flow_class index)
{
    struct sched_zone *zone = provider->zone;
    struct share_class *rank = &share->classes[index];
    while (!STAILQ_EMPTY(&rank->dormant) && (!zone->settings.runs || make_room(provider, rank))) {
        struct dormant_flow *dormant = STAILQ_FIRST(&rank->dormant);
        STAILQ_REMOVE_HEAD(&rank->dormant, link);
        index_remove(&zone->dormant, &dormant->entry);
        if (dormant->domain_entry.object != NULL)
            index_remove(&zone->dormant_domains, &dormant->domain_entry);
        zone->dormant_count--;
        if (zone->settings.runs)
            revive(provider, share->base.tenant, index, dormant);
        if (--share->dormant_count == 0)
            LIST_REMOVE(share, link);
        share->base.references--;
        provider->references--;
        hosts_release(zone->sched, dormant->hosts);
        sched_deallocate(zone->sched, dormant);
    }
}

static void review_shares(struct provider *provider)
{
    for (struct provider_share *next, *share = LIST_FIRST(&provider->with_dormant); share != NULL;
         share = next) {
        next = LIST_NEXT(share, link);
        share->base.references++;
        for (int rank = 0; rank < FLOW_CLASSES; rank++)
            review_class(provider, share, (enum flow_class)rank);
        share_release(&share->base);
    }
}

void provider_review(struct provider *provider)
{
    if (!provider->paused || !provider->zone->settings.runs)
        review_shares(provider);
    TAILQ_REMOVE(&provider->zone->sched->providers_to_review, provider, review_link);
    provider->to_review = false;
    provider_release(provider);
}
