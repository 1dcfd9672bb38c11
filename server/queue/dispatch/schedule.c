#include "server/queue/dispatch/schedule.h"

#include <string.h>

#include "server/ipc/fence.h"
#include "server/queue/cluster/cluster.h"
#include "server/queue/dispatch/attempt.h"
#include "server/queue/dispatch/levels.h"
#include "server/queue/dispatch/mx_lookup.h"
#include "server/queue/dispatch/outage.h"
#include "server/queue/dispatch/permits.h"
#include "server/queue/dispatch/provider.h"
#include "server/queue/dispatch/refresh_tokens.h"
#include "server/queue/dispatch/senders.h"
#include "server/queue/dispatch/sources.h"
#include "server/queue/dispatch/traffic.h"
#include "server/queue/limits/redis_sync.h"
#include "server/queue/mail/classify.h"
#include "server/queue/mail/pause.h"
#include "server/queue/mail/policing.h"
#include "shutdown/child.h"

#define LONGEST_PROBE_GAP_MS (30 * SECOND_MS)

static LIST_HEAD(, zone) zones = LIST_HEAD_INITIALIZER(zones);
static const struct queue_context *context;
static struct {
    struct sched *sched;
    struct task run;
    struct timer deadline;
    int64_t deadline_ms;
    bool running, halted;
} driver;

const struct sched *schedule_state(void)
{
    return driver.sched;
}

void schedule_wake(void)
{
    if (!driver.running)
        task_schedule(&driver.run);
}

void schedule_tell(const struct sched_event *event)
{
    sched_apply(driver.sched, elapsed_ms(), event);
    schedule_wake();
}

struct zone *zone_first(void)
{
    return LIST_FIRST(&zones);
}

struct zone *zone_find(const char *name)
{
    struct zone *zone;
    LIST_FOREACH (zone, &zones, link)
        if (strcmp(zone->name, name) == 0)
            break;
    return zone;
}

struct zone *zone_get(const char *name)
{
    struct zone *zone = zone_find(name);
    if (zone != NULL)
        return zone;
    size_t name_size = strlen(name) + 1;
    zone = xcalloc(1, sizeof *zone + name_size);
    memcpy(zone->name, name, name_size);
    zone->sched = sched_add_zone(driver.sched, name, zone);
    LIST_INSERT_HEAD(&zones, zone, link);
    return zone;
}

struct zone_view zone_view(const struct zone *zone)
{
    return sched_view_zone(zone->sched, elapsed_ms());
}

/* `throttling` is a rate for each connection that the zone may have. */
double zone_throttle_gap_ms(const struct zone *zone)
{
    const struct zone_config *own = zone->settings;
    int64_t count = own != NULL ? own->throttle_count * own->processes * own->connections : 0;
    return count > 0 ? (double)own->throttle_period_ms / (double)count : 0;
}

static size_t sources_of(const struct zone_config *zone)
{
    size_t ipv6 = 0;
    for (size_t i = 0; i < zone->pool_count; i++)
        ipv6 += strchr(zone->pool[i].address, ':') != NULL;
    return ipv6 > zone->pool_count - ipv6 ? ipv6 : zone->pool_count - ipv6;
}

static void tell_zone_settings(const struct zone *zone)
{
    const struct zone_config *own = zone->settings;
    const struct config *config = context->config;
    struct sched_zone_settings settings = { .runs = zone->runs,
                                            .shared = zone->shared,
                                            .capacity = zone->capacity,
                                            .max_recipients = 1,
                                            .throttle_gap_ms = zone_throttle_gap_ms(zone) };
    char *relay = own != NULL && own->host != NULL
                      ? xasprintf("%s:%u", own->host, own->relay.hosts[0].port)
                      : NULL;
    settings.relay = relay;
    settings.has_other_relays = own != NULL && own->relay_count > 0;
    settings.sources = own != NULL ? sources_of(own) : 0;
    /* An added To field would name the one recipient. */
    if (own != NULL &&
        !(config->headers.enabled && text_list_has(&config->headers.add_missing, SPAN("to"))))
        settings.max_recipients = (size_t)own->max_recipients;
    schedule_tell(&(struct sched_event){
        .kind = SCHED_ZONE_SETTINGS, .zone = zone->sched, .zone_settings = settings });
    free(relay);
}

void zone_note_capacity(struct zone *zone, size_t capacity)
{
    zone->capacity = capacity;
    tell_zone_settings(zone);
}

/* A site is probed so often that no message is deferred twice on the same evidence. */
static void tell_settings(void)
{
    const struct int_list *waits = &context->config->queue.defer_times_ms;
    int64_t gap_ms = waits->count > 0 ? waits->items[0] / 3 : 0;
    schedule_tell(&(struct sched_event){
        .kind = SCHED_SETTINGS,
        .settings = { .halted = driver.halted,
                      .shares_limits = redis_sync_state() != REDIS_SYNC_OFF,
                      .recovery_ms = context->config->recovery_time_ms,
                      .longest_probe_gap_ms = lesser(gap_ms, LONGEST_PROBE_GAP_MS) } });
}

/* The lease and the other nodes' zones change with time, and nobody announces that. */
static void follow_cluster(void)
{
    if (driver.halted == fence_allows_delivery()) {
        driver.halted = !driver.halted;
        tell_settings();
    }
    struct zone *zone;
    LIST_FOREACH (zone, &zones, link) {
        if (zone->shared != cluster_zone_is_run_elsewhere(zone->name)) {
            zone->shared = !zone->shared;
            tell_zone_settings(zone);
        }
    }
}

static void configure_zones(void)
{
    struct zone *zone;
    LIST_FOREACH (zone, &zones, link) {
        zone->settings = config_zone(context->config, zone->name);
        zone->runs = !child_closing() && zone->settings != NULL && !pause_stops_zone(zone->name);
        tell_zone_settings(zone);
    }
}

void schedule_configure(void)
{
    for (size_t i = 0; i < context->config->zone_count; i++)
        zone_get(context->config->zones[i].name);
    tell_settings();
    configure_zones();
    mx_lookups_configure();
    schedule_tell(&(struct sched_event){ .kind = SCHED_RELOADED });
}

void schedule_follow_pauses(void)
{
    configure_zones();
    schedule_tell(&(struct sched_event){ .kind = SCHED_PAUSES_CHANGED });
}

void schedule_follow_tenant(const char *name)
{
    if (name == NULL)
        schedule_follow_pauses();
    else
        schedule_tell(&(struct sched_event){
            .kind = SCHED_TENANT_DESCRIBED,
            .tenant = { name, policing_allowance(name), pause_of_tenant(name) != NULL } });
}

void schedule_note_due(struct zone *zone, const char *domain, const char *flow, bool in_backlog)
{
    if (pause_of_tenant(classify_tenant(flow)) != NULL)
        return;
    schedule_tell(&(struct sched_event){ .kind = SCHED_DUE,
                                         .zone = zone->sched,
                                         .flow = { domain, flow, classify_flow(flow), in_backlog,
                                                   classify_tenant(flow), classify_relay(flow) } });
}

static bool is_due(const struct delivery *delivery)
{
    return delivery->row.due_ms <= context_now_ms(context);
}

static void on_released(struct delivery *delivery)
{
    struct zone *zone = zone_find(delivery->row.zone);
    if (zone != NULL && is_due(delivery) && zone_view(zone).lined_up < SCHED_FLOWS_LIMIT)
        schedule_note_due(zone, delivery->row.domain, delivery->row.flow, false);
}

void schedule_release(struct delivery *delivery)
{
    delivery->recorded = on_released;
    delivery_release(delivery);
}

void schedule_make_due(struct delivery *delivery, const char *why)
{
    delivery->row.due_ms = context_now_ms(context);
    delivery->recorded = on_released;
    delivery_postpone(delivery, delivery->row.due_ms, why);
}

static struct sched_mail *mail_of(struct delivery *delivery, struct zone *zone, int64_t due_ms)
{
    delivery->zone = zone;
    delivery->mail = (struct sched_mail){ .message = delivery->message, .due_ms = due_ms };
    return &delivery->mail;
}

void schedule_add_early(struct delivery *delivery)
{
    const struct store_row *row = &delivery->row;
    struct zone *zone = zone_find(row->zone);
    if (zone == NULL || deliveries_in_memory() > 4 * (size_t)SCHED_MAIL_LIMIT)
        schedule_release(delivery);
    else
        schedule_tell(&(struct sched_event){
            .kind = SCHED_ARRIVED,
            .zone = zone->sched,
            .mail = mail_of(delivery, zone, elapsed_ms()),
            .flow = { row->domain, row->flow, classify_flow(row->flow), false,
                      classify_tenant(row->flow), classify_relay(row->flow) } });
}

void schedule_add(struct delivery *delivery)
{
    traffic_note_arrival(delivery);
    follow_cluster();
    if (is_due(delivery))
        schedule_add_early(delivery);
    else
        schedule_release(delivery);
}

bool schedule_withdraw(struct delivery *delivery)
{
    if (delivery->mail.state != MAIL_UNROUTED && delivery->mail.state != MAIL_ROUTED)
        return false;
    schedule_tell(&(struct sched_event){ .kind = SCHED_WITHDRAWN, .mail = &delivery->mail });
    return true;
}

struct claim {
    struct zone *zone;
    struct sched_flow *flow;
};

static void on_claimed(void *arg, enum store_result result, struct wire *rows)
{
    struct claim *claim = arg;
    struct sched_event event = { .kind = SCHED_ROW,
                                 .claim = { claim->flow, result == STORE_MORE } };
    int64_t offset_ms = elapsed_ms() - context_now_ms(context);
    for (struct store_row row; store_row_next(rows, &row);) {
        event.mail = mail_of(delivery_new(context, &row), claim->zone, row.due_ms + offset_ms);
        schedule_tell(&event);
    }
    event.kind = SCHED_CLAIMED;
    schedule_tell(&event);
    free(claim);
}

static void claim_rows(struct zone *zone, const struct sched_action *action)
{
    struct claim *claim = xmalloc(sizeof *claim);
    *claim = (struct claim){ zone, action->claim.flow };
    struct store_op op = { .kind = STORE_CLAIM,
                           .claim = { zone->name, action->domain, action->name,
                                      context_now_ms(context), (int64_t)action->claim.limit } };
    store_client_submit(context->writer, &op, 0, on_claimed, claim);
}

static void describe(const struct zone *zone, const char *domain, const char *hosts)
{
    const char *provider = provider_of(context->config, zone->settings, hosts).name;
    schedule_tell(&(struct sched_event){
        .kind = SCHED_DESCRIBED,
        .zone = zone->sched,
        .described = { .domain = domain,
                       .provider = provider,
                       .max_attempts = (size_t)provider_most_attempts(
                           zone->settings, config_domain(context->config, domain)),
                       .domain_paused = pause_find("domain", domain) != NULL,
                       .provider_paused = pause_find("provider", provider) != NULL } });
}

static void announce_slowdown(const char *limiter, double gap_ms)
{
    struct span name = span_of(limiter);
    span_cut(&name, ' ');
    char *source = span_dup(span_cut(&name, ' '));
    redis_sync_tell_slowdown(span_of(limiter), (int64_t)gap_ms);
    log_event(LEVEL_INFO, "SLOWDOWN", FIELD_TEXT("provider", name.ptr),
              FIELD_TEXT("ip", null_if_empty(source)), FIELD_INT("perMinute", MINUTE_MS / gap_ms));
    free(source);
}

void schedule_hear_slowdown(struct span limiter, double gap_ms, int64_t age_ms)
{
    char *key = span_dup(limiter);
    schedule_tell(
        &(struct sched_event){ .kind = SCHED_SLOWDOWN_HEARD, .slowdown = { key, gap_ms, age_ms } });
    free(key);
}

static void carry_out(const struct sched_action *action)
{
    struct delivery *delivery = delivery_of(action->mail);
    switch (action->kind) {
    case SCHED_CLAIM:
        claim_rows(sched_zone_owner(action->zone), action);
        break;
    case SCHED_RESOLVE:
        mx_look_up(action->domain, action->hurry);
        break;
    case SCHED_DESCRIBE:
        describe(sched_zone_owner(action->zone), action->domain, action->name);
        break;
    case SCHED_DESCRIBE_TENANT:
        schedule_follow_tenant(action->name);
        break;
    case SCHED_ROUTE:
        attempt_route(delivery);
        break;
    case SCHED_SEND:
        attempt_begin(delivery, action->slot, action->slot_is_open);
        break;
    case SCHED_CLOSE:
        senders_close_slot(action->slot);
        break;
    case SCHED_RELEASE:
        if (action->again)
            schedule_release(delivery);
        else
            delivery_release(delivery);
        break;
    case SCHED_POSTPONE:
        delivery_postpone(delivery, context_now_ms(context) + action->wait_ms, RESPONSE_AT_RATE);
        break;
    case SCHED_DEFER:
        outage_defer(action->name, delivery);
        break;
    case SCHED_ASK:
        permits_ask(action);
        break;
    case SCHED_SLOWED:
        announce_slowdown(action->name, action->gap_ms);
        break;
    case SCHED_LEVEL_FOUND:
        levels_keep(action->name, action->level.level, action->level.probe_gap_ms);
        break;
    case SCHED_SITE_DOWN:
        outage_probe_after(action->name, action->wait_ms);
        break;
    }
}

static void run(void *arg)
{
    driver.running = true;
    follow_cluster();
    for (struct sched_action action; sched_next(driver.sched, elapsed_ms(), &action);)
        carry_out(&action);
    driver.running = false;
    int64_t deadline_ms = sched_deadline(driver.sched), wait_ms = deadline_ms - elapsed_ms();
    if (deadline_ms == SCHED_NEVER)
        timer_stop(&driver.deadline);
    else if (deadline_ms != driver.deadline_ms || !timer_running(&driver.deadline))
        timer_start(&driver.deadline, wait_ms > 0 ? wait_ms : 0);
    driver.deadline_ms = deadline_ms;
}

void schedule_start(const struct queue_context *queue)
{
    context = queue;
    driver.sched = sched_new();
    task_init(&driver.run, run, NULL);
    timer_init(&driver.deadline, run, NULL);
    levels_start(queue);
    mx_lookups_start(queue);
    refresh_tokens_start(queue);
    sources_start(queue);
}
