/* server/queue/sched/tenant.c - tenants, their shares, and the two waits that are theirs alone.
 *
 * A tenant's allowance bounds its recipients that are being sent. No path may have more of it than
 * is left, so a site that hangs takes half at most. In a full zone, a tenant that has more jobs
 * than the average stands back, and gets what the others leave. */
#include <string.h>

#include "server/queue/sched/model.h"

enum {
    DIAL_COUNTS_FOR_MS = 3000, /* Mail for hosts that stay silent is not being tried. */
    LOOK_AGAIN_MS = 1000,
};

static const struct obstacle none = { .bound = BOUND_NONE };

static void ask_about(struct sched *sched, const struct sched_tenant *tenant)
{
    sched_emit(sched, (struct sched_action){ .kind = SCHED_DESCRIBE_TENANT, .name = tenant->name });
}

struct sched_tenant *sched_tenant_find(const struct sched *sched, const char *name)
{
    return name != NULL ? index_find(&sched->tenants, span_of(name)) : NULL;
}

struct sched_tenant *sched_tenant_get(struct sched *sched, const char *name)
{
    struct sched_tenant *tenant = sched_tenant_find(sched, name);
    if (tenant != NULL || name == NULL)
        return tenant;
    size_t size = strlen(name) + 1;
    tenant = sched_allocate(sched, sizeof *tenant + size);
    memcpy(tenant->name, name, size);
    tenant->sched = sched;
    TAILQ_INIT(&tenant->for_allowance);
    index_add(&sched->tenants, &tenant->entry, span_of(tenant->name), tenant);
    LIST_INSERT_HEAD(&sched->all_tenants, tenant, link);
    ask_about(sched, tenant);
    return tenant;
}

static void tenant_free(struct sched_tenant *tenant)
{
    struct sched *sched = tenant->sched;
    if (tenant->to_wake)
        TAILQ_REMOVE(&sched->tenants_to_wake, tenant, wake_link);
    index_remove(&sched->tenants, &tenant->entry);
    LIST_REMOVE(tenant, link);
    sched_deallocate(sched, tenant);
}

void *share_find(const struct sched_tenant *tenant, const struct share *own)
{
    const void *key = own;
    return index_find(&tenant->shares, KEY_OF(key));
}

void *share_hold(struct sched_tenant *tenant, struct share *own, size_t size)
{
    if (tenant == NULL) {
        own->references++;
        return own;
    }
    struct share *share = share_find(tenant, own);
    if (share == NULL) {
        share = sched_allocate(tenant->sched, size);
        share->tenant = tenant;
        share->key = own;
        index_add(&tenant->shares, &share->entry, KEY_OF(share->key), share);
    }
    share->references++;
    return share;
}

void share_release(struct share *share)
{
    struct sched_tenant *tenant = share->tenant;
    if (--share->references > 0 || tenant == NULL)
        return;
    index_remove(&tenant->shares, &share->entry);
    sched_deallocate(tenant->sched, share);
    if (index_any(&tenant->shares) == NULL)
        tenant_free(tenant);
}

/* The allowance */

static size_t allowance_left(const struct sched_tenant *tenant)
{
    return tenant->allowance > tenant->sending ? tenant->allowance - tenant->sending : 0;
}

static void wake_later(struct sched_tenant *tenant)
{
    if (!tenant->to_wake)
        TAILQ_INSERT_TAIL(&tenant->sched->tenants_to_wake, tenant, wake_link);
    tenant->to_wake = true;
}

/* One queue at a time, as each may use up what is left, or may turn out to wait for its path. */
void tenant_wake_next(struct sched_tenant *tenant)
{
    struct waiter *waiter = TAILQ_FIRST(&tenant->for_allowance);
    TAILQ_REMOVE(&tenant->sched->tenants_to_wake, tenant, wake_link);
    tenant->to_wake = false;
    if (waiter == NULL || allowance_left(tenant) == 0)
        return;
    waiter->queue->waited_for_allowance = true;
    waiter_wake(waiter);
    wake_later(tenant);
}

void tenants_describe_again(struct sched *sched)
{
    const struct sched_tenant *tenant;
    LIST_FOREACH (tenant, &sched->all_tenants, link)
        ask_about(sched, tenant);
}

void tenant_described(struct sched *sched, const struct sched_event *event)
{
    struct sched_tenant *tenant = sched_tenant_find(sched, event->tenant.name);
    if (tenant == NULL)
        return;
    struct sched_flow *flow;
    if (event->tenant.paused && !tenant->paused)
        LIST_FOREACH (flow, &tenant->flows, tenant_link)
            flow_touch(flow);
    tenant->paused = event->tenant.paused;
    tenant->allowance = event->tenant.allowance;
    wake_later(tenant);
}

size_t allowance_for_job(const struct path_share *share)
{
    if (share->base.tenant == NULL)
        return SIZE_MAX;
    size_t left = allowance_left(share->base.tenant);
    return left > share->sending ? (left - share->sending - 1) / 2 + 1 : 0;
}

/* An open connection may go on with its mail, but new ones are opened in the order of waiting. */
struct obstacle allowance_obstacle(const struct path_queue *queue, bool needs_slot)
{
    struct path_share *share = queue->share;
    struct sched_tenant *tenant = share->base.tenant;
    if (tenant == NULL)
        return none;
    struct obstacle overtaking = overtaking_obstacle(queue);
    if (overtaking.bound != BOUND_NONE)
        return overtaking;
    if (allowance_left(tenant) == 0 ||
        (needs_slot && !queue->waited_for_allowance && !TAILQ_EMPTY(&tenant->for_allowance))) {
        wake_later(tenant);
        return (struct obstacle){ .bound = BOUND_ALLOWANCE, .list = &tenant->for_allowance };
    }
    if (allowance_for_job(share) > 0)
        return none;
    return (struct obstacle){ .bound = BOUND_ALLOWANCE,
                              .list = &share->for_allowance,
                              .until_ms = tenant->sched->now_ms + LOOK_AGAIN_MS };
}

static void on_silent_dial(struct sched *sched, struct alarm *alarm)
{
    struct slot *slot = CONTAINER_OF(alarm, struct slot, dial_alarm);
    slot->uncounted = slot->mail;
    slot->dialer->sending -= slot->uncounted;
    wake_later(slot->dialer);
}

void allowance_charge(struct sched_mail *mail, struct path_share *share)
{
    struct sched_tenant *tenant = share->base.tenant;
    struct slot *slot = mail->slot;
    if (tenant == NULL)
        return;
    mail->share = share;
    share->base.references++;
    share->sending++;
    tenant->sending++;
    if (slot->connection == SLOT_DIALING && slot->dialer == NULL) {
        slot->dialer = tenant;
        slot->dial_alarm.ring = on_silent_dial;
        alarm_set(&tenant->sched->alarms, &slot->dial_alarm,
                  tenant->sched->now_ms + DIAL_COUNTS_FOR_MS);
    }
}

void allowance_end_dial(struct slot *slot)
{
    if (slot->dialer == NULL)
        return;
    alarm_clear(&slot->dialer->sched->alarms, &slot->dial_alarm);
    slot->dialer->sending += slot->uncounted;
    slot->uncounted = 0;
    slot->dialer = NULL;
}

void allowance_refund(struct sched_mail *mail)
{
    struct path_share *share = mail->share;
    if (share == NULL)
        return;
    allowance_end_dial(mail->slot);
    mail->share = NULL;
    share->sending--;
    share->base.tenant->sending--;
    waiters_wake(&share->for_allowance);
    wake_later(share->base.tenant);
    share_release(&share->base);
}

/* Shares of a full zone */

struct zone_share *zone_share_hold(struct sched_zone *zone, struct sched_tenant *tenant)
{
    struct zone_share *share = share_hold(tenant, &zone->own.base, sizeof *share);
    if (share->base.references == 1)
        TAILQ_INIT(&share->standing_back);
    return share;
}

static void set_standing_back(struct sched_zone *zone, struct zone_share *share, bool stands_back)
{
    if (share->stands_back)
        TAILQ_REMOVE(&zone->standing_back, share, link);
    if (stands_back)
        TAILQ_INSERT_TAIL(&zone->standing_back, share, link);
    share->stands_back = stands_back;
}

static bool has_more_than_its_share(const struct sched_zone *zone, const struct zone_share *share)
{
    return zone->contenders > 1 && share->jobs * zone->contenders > zone->jobs;
}

void zone_share_count(const struct sched_flow *flow, int queues, int jobs)
{
    struct sched_zone *zone = flow->domain->zone;
    struct zone_share *share = flow->share;
    zone->contenders -= share->queues + share->jobs > 0;
    share->queues += (size_t)queues;
    share->jobs += (size_t)jobs;
    zone->contenders += share->queues + share->jobs > 0;
    if (TAILQ_EMPTY(&share->standing_back))
        set_standing_back(zone, share, false);
    else if (jobs < 0 && !has_more_than_its_share(zone, share))
        waiter_wake(TAILQ_FIRST(&share->standing_back));
}

bool zone_share_stand_back(struct path_queue *queue)
{
    struct sched_zone *zone = queue->path->zone;
    struct zone_share *share = queue->flow->share;
    bool has_spare_turn = queue->has_spare_turn;
    queue->has_spare_turn = false;
    if (!has_more_than_its_share(zone, share) ||
        2 * (zone->busy + zone->closing) < zone->settings.capacity || has_spare_turn ||
        queue->flow->rank == FLOW_URGENT)
        return false;
    waiter_wait(&queue->waiter,
                (struct obstacle){ .bound = BOUND_SHARE, .list = &share->standing_back });
    LIST_INSERT_HEAD(&queue->path->standing_back, queue, standing_back_link);
    if (!share->stands_back)
        set_standing_back(zone, share, true);
    return true;
}

void zone_give_spare_turn(struct sched_zone *zone)
{
    struct zone_share *share = TAILQ_FIRST(&zone->standing_back);
    struct waiter *waiter = TAILQ_FIRST(&share->standing_back);
    set_standing_back(zone, share, waiter != NULL);
    if (waiter == NULL)
        return;
    waiter->queue->has_spare_turn = true;
    waiter_wake(waiter);
}
