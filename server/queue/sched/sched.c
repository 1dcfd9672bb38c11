#include <assert.h>
#include <string.h>

#include "server/queue/sched/model.h"

struct pending_action {
    STAILQ_ENTRY(pending_action) link;
    struct sched_action action;
    char texts[];
};

void sched_emit(struct sched *sched, struct sched_action action)
{
    size_t domain_size = action.domain != NULL ? strlen(action.domain) + 1 : 0;
    size_t name_size = action.name != NULL ? strlen(action.name) + 1 : 0;
    struct pending_action *pending = xmalloc(sizeof *pending + domain_size + name_size);
    if (action.domain != NULL)
        action.domain = memcpy(pending->texts, action.domain, domain_size);
    if (action.name != NULL)
        action.name = memcpy(pending->texts + domain_size, action.name, name_size);
    pending->action = action;
    STAILQ_INSERT_TAIL(&sched->actions, pending, link);
}

void *sched_allocate(struct sched *sched, size_t size)
{
    sched->object_count++;
    return xcalloc(1, size);
}

void sched_deallocate(struct sched *sched, void *object)
{
    sched->object_count--;
    free(object);
}

struct sched *sched_new(void)
{
    struct sched *sched = xcalloc(1, sizeof *sched);
    STAILQ_INIT(&sched->actions);
    TAILQ_INIT(&sched->with_work);
    TAILQ_INIT(&sched->flows_to_review);
    TAILQ_INIT(&sched->providers_to_review);
    TAILQ_INIT(&sched->tenants_to_wake);
    return sched;
}

void sched_free(struct sched **handle)
{
    struct sched *sched = *handle;
    *handle = NULL;
    for (struct limiter *limiter; (limiter = index_any(&sched->limiters)) != NULL;)
        limiter_free(sched, limiter);
    assert(sched->object_count == 0 && STAILQ_EMPTY(&sched->actions));
    for (struct sched_zone *next, *zone = LIST_FIRST(&sched->zones); zone != NULL; zone = next) {
        next = LIST_NEXT(zone, link);
        free((char *)zone->settings.relay);
        free(zone);
    }
    free(sched->last_action);
    alarms_free(&sched->alarms);
    buf_free(&sched->key);
    free(sched);
}

void zone_note_work(struct sched_zone *zone)
{
    if (!zone->has_work)
        TAILQ_INSERT_TAIL(&zone->sched->with_work, zone, work_link);
    zone->has_work = true;
}

static void on_zone_alarm(struct sched *sched, struct alarm *alarm)
{
    zone_note_work(CONTAINER_OF(alarm, struct sched_zone, alarm));
}

void zone_wake_at(struct sched_zone *zone, int64_t at_ms)
{
    if (zone->alarm.place == 0 || at_ms < zone->alarm.at_ms)
        alarm_set(&zone->sched->alarms, &zone->alarm, at_ms);
}

struct sched_zone *sched_add_zone(struct sched *sched, const char *name, void *owner)
{
    size_t name_size = strlen(name) + 1;
    struct sched_zone *zone = xcalloc(1, sizeof *zone + name_size);
    memcpy(zone->name, name, name_size);
    zone->sched = sched;
    zone->owner = owner;
    zone->alarm.ring = on_zone_alarm;
    zone->first_woken = UINT64_MAX;
    for (int rank = 0; rank < FLOW_CLASSES; rank++)
        TAILQ_INIT(&zone->turns[rank]);
    TAILQ_INIT(&zone->standing_back);
    TAILQ_INIT(&zone->slots);
    TAILQ_INIT(&zone->idle);
    TAILQ_INIT(&zone->just_idle);
    TAILQ_INIT(&zone->wanting_next);
    TAILQ_INIT(&zone->for_room);
    TAILQ_INIT(&zone->for_spare);
    LIST_INSERT_HEAD(&sched->zones, zone, link);
    return zone;
}

void *sched_zone_owner(const struct sched_zone *zone)
{
    return zone->owner;
}

/* A provider is paused again as soon as one of its domains has been described. */
static void reconsider_zone(struct sched_zone *zone)
{
    struct domain *domain;
    LIST_FOREACH (domain, &zone->all_domains, link)
        domain_forget_description(domain);
    struct provider *provider;
    LIST_FOREACH (provider, &zone->all_providers, link) {
        provider->paused = false;
        provider_touch(provider);
    }
}

static void reconsider(struct sched *sched)
{
    sched->generation++;
    tenants_describe_again(sched);
    struct sched_zone *zone;
    LIST_FOREACH (zone, &sched->zones, link)
        reconsider_zone(zone);
}

static void configure_zone(struct sched_zone *zone, const struct sched_zone_settings *settings)
{
    char *old_relay = (char *)zone->settings.relay;
    bool moved = !span_equal(span_of(old_relay), span_of(settings->relay));
    bool changed = moved || zone->settings.runs != settings->runs;
    zone->settings = *settings;
    zone->settings.relay = settings->relay != NULL ? xstrdup(settings->relay) : NULL;
    free(old_relay);
    if (changed)
        reconsider_zone(zone);
    waiters_wake(&zone->for_room);
    waiters_wake(&zone->for_spare);
    zone_note_work(zone);
}

static void configure(struct sched *sched, const struct sched_settings *settings)
{
    sched->settings = *settings;
    struct sched_zone *zone;
    LIST_FOREACH (zone, &sched->zones, link)
        zone_note_work(zone);
}

void sched_apply(struct sched *sched, int64_t now_ms, const struct sched_event *event)
{
    sched->now_ms = now_ms;
    switch (event->kind) {
    case SCHED_SETTINGS:
        configure(sched, &event->settings);
        break;
    case SCHED_ZONE_SETTINGS:
        configure_zone(event->zone, &event->zone_settings);
        break;
    case SCHED_RELOADED:
        sched->reloaded_ms = now_ms;
        reconsider(sched);
        break;
    case SCHED_PAUSES_CHANGED:
        reconsider(sched);
        break;
    case SCHED_ARRIVED:
        flow_mail_arrived(event);
        break;
    case SCHED_DUE:
        flow_rows_due(event);
        break;
    case SCHED_ROW:
        flow_add(event->claim.flow, event->mail);
        break;
    case SCHED_CLAIMED:
        flow_claim_ended(event->claim.flow, event->claim.more);
        break;
    case SCHED_WITHDRAWN:
        flow_mail_withdrawn(event->mail);
        break;
    case SCHED_RESOLVED:
        domains_resolved(sched, event);
        break;
    case SCHED_DESCRIBED:
        domain_described(event);
        break;
    case SCHED_TENANT_DESCRIBED:
        tenant_described(sched, event);
        break;
    case SCHED_ROUTED:
        flow_mail_routed(event->mail, &event->route);
        break;
    case SCHED_UNROUTABLE:
        flow_mail_unroutable(event->mail, event->unroutable.wait_ms, event->unroutable.capped);
        break;
    case SCHED_ENDED:
        slot_mail_ended(event);
        break;
    case SCHED_RECORDED:
        event->zone->unrecorded--;
        zone_note_work(event->zone);
        break;
    case SCHED_OPENED:
    case SCHED_REFUSED:
    case SCHED_CLOSING:
    case SCHED_RETIRED:
    case SCHED_CLOSED:
        slot_apply(sched, event);
        break;
    case SCHED_THROTTLED:
    case SCHED_SLOWDOWN_HEARD:
    case SCHED_ANSWERED:
        limiter_apply(sched, event);
        break;
    case SCHED_LEVEL_HEARD:
        window_hear_level(sched, event);
        break;
    }
}

/* Routing comes before sending, so that the recipients of one message are there together. */
static void work_in(struct sched_zone *zone)
{
    const struct sched_zone_settings *settings = &zone->settings;
    if (settings->runs && settings->capacity > 0 && !zone->sched->settings.halted &&
        (zone_route_next(zone) || zone_claim_next(zone) || zone_send_next(zone)))
        return;
    TAILQ_REMOVE(&zone->sched->with_work, zone, work_link);
    zone->has_work = false;
    zone->first_woken = UINT64_MAX;
}

/* Zones share limits. What one has just allowed goes to the zone that has waited longest for it. */
static struct sched_zone *next_zone(const struct sched *sched)
{
    struct sched_zone *next = TAILQ_FIRST(&sched->with_work), *each;
    TAILQ_FOREACH (each, &sched->with_work, work_link)
        if (each->first_woken < next->first_woken)
            next = each;
    return next;
}

static bool take_step(struct sched *sched)
{
    struct alarm *alarm = alarms_first(&sched->alarms);
    if (alarm != NULL && alarm->at_ms <= sched->now_ms) {
        alarm_clear(&sched->alarms, alarm);
        alarm->ring(sched, alarm);
    } else if (!TAILQ_EMPTY(&sched->flows_to_review)) {
        flow_review(TAILQ_FIRST(&sched->flows_to_review));
    } else if (!TAILQ_EMPTY(&sched->providers_to_review)) {
        provider_review(TAILQ_FIRST(&sched->providers_to_review));
    } else if (!TAILQ_EMPTY(&sched->with_work)) {
        work_in(next_zone(sched));
    } else if (!TAILQ_EMPTY(&sched->tenants_to_wake)) {
        tenant_wake_next(TAILQ_FIRST(&sched->tenants_to_wake));
    } else {
        return false;
    }
    return true;
}

bool sched_next(struct sched *sched, int64_t now_ms, struct sched_action *action)
{
    sched->now_ms = now_ms;
    free(sched->last_action);
    sched->last_action = NULL;
    while (STAILQ_EMPTY(&sched->actions))
        if (!take_step(sched))
            return false;
    sched->last_action = STAILQ_FIRST(&sched->actions);
    STAILQ_REMOVE_HEAD(&sched->actions, link);
    *action = sched->last_action->action;
    return true;
}

int64_t sched_deadline(const struct sched *sched)
{
    const struct alarm *alarm = alarms_first(&sched->alarms);
    return alarm != NULL ? alarm->at_ms : SCHED_NEVER;
}

bool sched_destination_of(const struct sched_mail *mail, struct sched_destination *destination)
{
    const struct domain *domain = mail->flow->domain;
    const char *relay = domain->zone->settings.relay;
    if (domain->description != DESCRIBED || !domain->zone->settings.runs)
        return false;
    *destination = (struct sched_destination){
        .provider = domain->provider->name,
        .hosts = relay != NULL ? relay : domain->hosts->names,
        .state = relay != NULL ? HOSTS_KNOWN : domain->hosts_state,
        .capped = mail->flow->capped,
    };
    return true;
}

bool sched_still_allows(const struct sched_mail *mail, const struct sched_route *route)
{
    const struct domain *domain = mail->flow->domain;
    if (mail->share != NULL && mail->share->base.tenant->paused)
        return false;
    return domain->description == DESCRIBED && domain->zone->settings.runs && !domain->paused &&
           (mail->flow->relay != NULL || !domain->provider->paused) && !mail->slot->retired &&
           !mail->slot->closed && path_is_for(mail->slot->path, domain, route);
}

const char *sched_site_of(const struct sched_mail *mail)
{
    return mail->slot->path->scopes[SCOPE_SITE].limiter->key;
}

const char *sched_provider_of(const struct sched_mail *mail)
{
    return mail->slot->path->provider->name;
}

bool sched_site_is_down(const struct sched_mail *mail)
{
    return mail->slot->path->scopes[SCOPE_SITE].limiter->window.down_since_ms != 0;
}

bool sched_excuses(const struct sched_mail *mail)
{
    return mail->slot->excused;
}
