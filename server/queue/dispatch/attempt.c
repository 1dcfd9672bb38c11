#include "server/queue/dispatch/attempt.h"

#include <stdio.h>
#include <string.h>
#include <zlib.h>

#include "server/config/relays.h"
#include "server/queue/dispatch/domain_providers.h"
#include "server/queue/dispatch/outage.h"
#include "server/queue/dispatch/provider.h"
#include "server/queue/dispatch/schedule.h"
#include "server/queue/dispatch/senders.h"
#include "server/queue/dispatch/sources.h"
#include "server/queue/dispatch/traffic.h"
#include "server/queue/limits/redis_sync.h"
#include "server/queue/mail/orphan.h"
#include "server/queue/mail/outcome.h"
#include "server/queue/mail/outcome_report.h"
#include "server/queue/mail/pause.h"
#include "server/queue/mail/return_path.h"
#include "server/queue/mail/suppression.h"
#include "storage/bson_json.h"
#include "storage/envelope.h"

enum {
    REFUND_WAIT_MS = 100, /* For an attempt to fail, and give back its part of a warm-up cap. */
    GRANT_WAIT_MS = 20,   /* For Redis to grant some of one. */
    LOOKUP_WAIT_MS = 1000,
    SECRET_WAIT_MS = 20,   /* For that of return paths to be read. */
    TENANTS_WAIT_MS = 100, /* For them to be read at a start. */
    SMTP_PORT = 25,
};

/* The way that a loaded delivery would go now. It points into the settings and the scheduler. */
struct way {
    struct sched_destination destination;
    struct sched_route route;
    struct sources sources;
    bool awaits_hosts; /* It may be a paused provider's, for all that DNS has told. */
    bool is_paused;    /* By its provider. The scheduler knows this only of a domain's usual one. */
    enum return_path_need return_path;
    char own_site[sizeof OWN_HOSTS + 16];
};

static struct sched_limits limits_of(const struct shaping_config *limits)
{
    return (struct sched_limits){ limits->connections, limits->messages_per_connection,
                                  limits->connection_gap_ms, limits->message_gap_ms };
}

static uLong add_to_hash(uLong hash, const bson_iter_t *value)
{
    bson_t copy = BSON_INITIALIZER;
    bson_append_iter(&copy, NULL, 0, value);
    hash = crc32_z(hash, bson_get_data(&copy), copy.len);
    bson_destroy(&copy);
    return hash;
}

/* Rows that say where they go share a site only with rows that say the same. */
static bool name_own_site(const struct delivery *delivery, struct way *way)
{
    static const char *const fields[] = { "mx", "mxPort", "mxSecure", "useLMTP", "http", "mxAuth" };
    uLong hash = 0;
    bson_iter_t value, user;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if (!delivery_field(delivery, fields[i], &value) || !bson_iter_as_bool(&value))
            continue;
        if (strcmp(fields[i], "http") == 0 && !delivery_field(delivery, "targetUrl", &value))
            continue;
        /* Operators see the name, so no password goes into it. */
        if (strcmp(fields[i], "mxAuth") == 0 && bson_member(&value, "user", &user))
            value = user;
        hash = add_to_hash(hash, &value);
    }
    if (hash == 0)
        return false;
    if (!delivery_sets(delivery, "mx") && !delivery_sets(delivery, "http"))
        hash = crc32_z(hash, (const unsigned char *)way->route.site, strlen(way->route.site));
    snprintf(way->own_site, sizeof way->own_site, OWN_HOSTS " %08lx", hash);
    return true;
}

/* False while the scheduler does not know the delivery's provider. */
static bool find_way(const struct delivery *delivery, struct way *way)
{
    static const struct shaping_config unlimited;
    if (!sched_destination_of(&delivery->mail, &way->destination))
        return false;
    const struct zone_config *zone = delivery->zone->settings;
    const struct domain_config *domain =
        config_domain(delivery->context->config, delivery->row.domain);
    bool by_http = delivery_sets(delivery, "http");
    bool names_hosts = by_http || delivery_sets(delivery, "mx");
    const struct relay_config *relay =
        names_hosts ? NULL : relays_choose(zone, &delivery->message->envelope);
    struct provider_match provider =
        names_hosts     ? (struct provider_match){ OWN_HOSTS, &unlimited }
        : relay != NULL ? (struct provider_match){ relay->label, &unlimited }
                        : provider_of(delivery->context->config, zone, way->destination.hosts);
    way->awaits_hosts = !names_hosts && relay == NULL && way->destination.state != HOSTS_KNOWN &&
                        pause_has_provider();
    way->is_paused = pause_has_provider() && pause_find("provider", provider.name) != NULL;
    way->return_path = return_path_need(delivery, zone);
    way->sources = sources_choose(zone, delivery, provider.name);
    way->route = (struct sched_route){
        .provider = provider.name,
        .site = way->destination.hosts,
        .port = zone->port != SMTP_PORT ? (int)zone->port : 0,
        .source = way->sources.counted,
        .other_source = way->sources.other,
        .domain_limits = limits_of(&domain->limits),
        .provider_limits = limits_of(provider.limits),
        .first_window = by_http ? SCHED_POLITE_WINDOW : provider.limits->connections,
        .widest_window = provider_widest_window(zone, &provider, domain),
        .messages_per_connection = by_http ? 1 : zone->cache_reuse_count,
    };
    if (relay != NULL) {
        way->route.site = relay->path;
        way->route.port = 0;
        way->route.widest_window = SCHED_POLITE_WINDOW; /* No one relay may fill the zone. */
    }
    if (name_own_site(delivery, way))
        way->route.site = way->own_site;
    return true;
}

static void postpone_unscreened(struct delivery *delivery)
{
    delivery_postpone(delivery, context_now_ms(delivery->context) + MINUTE_MS,
                      "The suppression list is damaged");
}

static void postpone_unsigned(struct delivery *delivery)
{
    static const char why[] = "Its DKIM keys cannot be reached for the moment";
    report_postponed(delivery, why);
    delivery_postpone(delivery, context_now_ms(delivery->context) + MINUTE_MS, why);
}

static void defer_without_hosts(struct delivery *delivery)
{
    outcome_apply(delivery, &(struct outcome){
                                .verdict = VERDICT_DEFERRED,
                                .reply = failure_local(FAILED_HOST, 451, STATUS(4, 4, 3),
                                                       "DNS Error: the MX look-up for %s failed",
                                                       delivery->row.domain),
                                .category = "dns" });
}

/* What takes over a loaded delivery that is not to be sent; or NULL. */
static delivery_fn *other_ending(const struct delivery *delivery)
{
    if (delivery->message->stored.envelope.len == 0)
        return outcome_without_message;
    if (envelope_damage(delivery->message->envelope.extras) != NULL)
        return outcome_damaged;
    if (orphan_ending(delivery) != NULL)
        return orphan_ending(delivery);
    if (delivery->suppressed == SUPPRESSION_UNKNOWN)
        return postpone_unscreened;
    if (delivery->suppressed != NOT_SUPPRESSED)
        return suppression_drop;
    if (delivery->cannot_be_signed)
        return postpone_unsigned;
    return pause_stops_delivery(delivery) ? pause_put_off : NULL;
}

static void withdraw_to(struct delivery *delivery, delivery_fn *end)
{
    schedule_tell(&(struct sched_event){ .kind = SCHED_WITHDRAWN, .mail = &delivery->mail });
    end(delivery);
}

static void tell_unroutable(struct delivery *delivery, int64_t wait_ms, bool capped)
{
    delivery_unpin(delivery);
    schedule_tell(&(struct sched_event){
        .kind = SCHED_UNROUTABLE, .mail = &delivery->mail, .unroutable = { wait_ms, capped } });
}

/* No row is rewritten. A reload ends the wait too, and Redis may come back with more of the cap. */
static void wait_for_tomorrow(struct delivery *delivery, const struct way *way)
{
    int64_t wait_ms = DAY_MS - context_now_ms(delivery->context) % DAY_MS;
    if (redis_sync_state() == REDIS_SYNC_AWAY && wait_ms > MINUTE_MS)
        wait_ms = MINUTE_MS;
    if (!way->destination.capped)
        report_postponed(delivery, "Every source address has reached its warm-up cap for today");
    tell_unroutable(delivery, wait_ms, true);
}

static void on_loaded_to_route(void *arg)
{
    struct delivery *delivery = arg;
    delivery_fn *end = other_ending(delivery);
    struct way way;
    if (orphan_is_undecided(delivery)) {
        tell_unroutable(delivery, TENANTS_WAIT_MS, false);
    } else if (end != NULL) {
        withdraw_to(delivery, end);
    } else if (!find_way(delivery, &way)) {
        tell_unroutable(delivery, 0, false);
    } else if (way.awaits_hosts && way.destination.state == HOSTS_FAILED) {
        withdraw_to(delivery, defer_without_hosts);
    } else if (way.awaits_hosts) {
        tell_unroutable(delivery, LOOKUP_WAIT_MS, false);
    } else if (way.is_paused) {
        tell_unroutable(delivery, DAY_MS, true); /* Any change of the pauses ends this wait. */
    } else if (way.return_path == RETURN_PATH_AWAITED) {
        tell_unroutable(delivery, SECRET_WAIT_MS, false);
    } else if (way.sources.capped &&
               !sources_may_free_up(delivery->zone->settings, way.route.provider)) {
        wait_for_tomorrow(delivery, &way);
    } else if (way.sources.capped || !sources_are_granted(&way.sources, way.route.provider)) {
        tell_unroutable(delivery, way.sources.capped ? REFUND_WAIT_MS : GRANT_WAIT_MS, false);
    } else {
        /* To the scheduler, a delivery with a return path is a message of its own. */
        if (way.return_path == RETURN_PATH_READY)
            delivery->mail.message = delivery;
        schedule_tell(&(struct sched_event){
            .kind = SCHED_ROUTED, .mail = &delivery->mail, .route = way.route });
        delivery_unpin(delivery);
    }
}

void attempt_route(struct delivery *delivery)
{
    suppression_screen(delivery, on_loaded_to_route);
}

/* A row with fields of its own may go elsewhere, or be signed differently. */
static bool is_plain(struct span fields)
{
    bson_iter_t each;
    if (!bson_open(fields, &each))
        return fields.len == 0;
    while (bson_iter_next(&each))
        if (strcmp(bson_iter_key(&each), "dsn") != 0 &&
            strcmp(bson_iter_key(&each), ROW_EARLY_KEY) != 0)
            return false;
    return true;
}

static bool same_fields(struct span a, struct span b)
{
    return span_equal(a, b) || (is_plain(a) && is_plain(b));
}

static void tell_returned(struct delivery *delivery, enum sched_ending how, size_t most_recipients)
{
    delivery_unpin(delivery);
    schedule_tell(
        &(struct sched_event){ .kind = SCHED_ENDED,
                               .mail = &delivery->mail,
                               .ended = { .how = how, .most_recipients = most_recipients } });
}

static void already_loaded(void *delivery)
{
}

static void note_departure(struct delivery *delivery, const struct way *way, int64_t position)
{
    delivery->began_ms = elapsed_ms();
    delivery->position = position;
    span_copy(delivery->source, sizeof delivery->source, span_of(way->sources.counted));
    sources_charge(delivery, &way->sources, way->route.provider);
}

static bool can_join(const struct delivery *companion, const struct delivery *leader,
                     const struct way *way)
{
    if (way->return_path != RETURN_PATH_NONE || !suppression_is_clear(companion) ||
        !same_fields(leader->row.fields, companion->row.fields))
        return false;
    struct sources own = sources_choose(leader->zone->settings, companion, way->route.provider);
    return !own.capped && own.ipv4 == way->sources.ipv4 && own.ipv6 == way->sources.ipv6 &&
           sources_are_granted(&own, way->route.provider);
}

/* Those that cannot go with the leader go back, as all do without a way. */
static void gather_companions(struct delivery *leader, const struct way *way,
                              struct deliveries *batch)
{
    int64_t position = 0;
    for (struct delivery *next, *each = delivery_of(leader->mail.companion); each != NULL;
         each = next) {
        next = delivery_of(each->mail.companion);
        if (way == NULL || !can_join(each, leader, way)) {
            tell_returned(each, ENDED_UNSENT, 0);
            continue;
        }
        delivery_load(each, already_loaded);
        each->slot = leader->slot;
        note_departure(each, way, ++position);
        TAILQ_INSERT_TAIL(batch, each, link);
    }
}

static bool may_go(const struct delivery *leader, struct way *way)
{
    return other_ending(leader) == NULL && find_way(leader, way) && !way->awaits_hosts &&
           !way->is_paused && way->return_path != RETURN_PATH_AWAITED && !way->sources.capped &&
           sources_are_granted(&way->sources, way->route.provider) &&
           sched_still_allows(&leader->mail, &way->route) && leader->zone->capacity > 0;
}

static void on_loaded_to_send(void *arg)
{
    struct delivery *leader = arg;
    struct deliveries batch = TAILQ_HEAD_INITIALIZER(batch);
    struct way way;
    if (!may_go(leader, &way)) {
        gather_companions(leader, NULL, &batch);
        tell_returned(leader, ENDED_UNSENT, 0);
        return;
    }
    note_departure(leader, &way, 0);
    gather_companions(leader, &way, &batch);
    senders_give(leader, &batch, &way.sources);
}

void attempt_begin(struct delivery *leader, int64_t slot, bool slot_is_open)
{
    leader->slot = slot;
    leader->slot_is_open = slot_is_open;
    suppression_screen(leader, on_loaded_to_send);
}

/* 0 if it is not known. A 452 may also be one full mailbox, which says nothing about that. */
static size_t recipient_limit(const struct delivery *delivery, const struct failure *reply)
{
    bool too_many = (reply->status.subject == 5 && reply->status.detail == 3) ||
                    strcasestr(reply->cause, "too many recipients") != NULL;
    return too_many ? (size_t)delivery->position : 0;
}

/* The connection may have used the other family's address than the one that was counted. */
static void learn_from_source(struct delivery *delivery, const struct outcome *outcome)
{
    const struct zone_config *zone = delivery->zone->settings;
    const char *provider = sched_provider_of(&delivery->mail), *source = delivery->source;
    if (zone != NULL && zone->pool_count > 0 && span_of(outcome->local_address).len > 0)
        source = sources_note_used(zone, provider, outcome->local_address);
    /* A refused connection is the window's business, whatever its reply says about rates. */
    if (outcome->slow_down && outcome->dial == DIAL_NO_FAILURE)
        schedule_tell(&(struct sched_event){ .kind = SCHED_THROTTLED,
                                             .mail = &delivery->mail,
                                             .throttled = { source, delivery->began_ms } });
}

/* True if the delivery is to go again at no cost, because its site does take connections. */
static bool is_excused(struct delivery *delivery, const struct outcome *outcome)
{
    if (outcome->dial == DIAL_NO_FAILURE)
        return false;
    schedule_tell(&(struct sched_event){ .kind = SCHED_REFUSED,
                                         .slot = delivery->slot,
                                         .refused = { outcome->dial == DIAL_REFUSED } });
    return sched_excuses(&delivery->mail);
}

static void on_recorded(struct delivery *delivery)
{
    schedule_tell(&(struct sched_event){ .kind = SCHED_RECORDED, .zone = delivery->zone->sched });
}

static void settle(struct delivery *delivery, const struct outcome *outcome)
{
    bool unchanged = delivery->is_probe &&
                     (outcome->dial != DIAL_NO_FAILURE || outcome->verdict == VERDICT_DEFERRED);
    if (outcome->dial != DIAL_NO_FAILURE)
        outage_note_failure(delivery, outcome);
    if (!unchanged)
        traffic_note_outcome(delivery, sched_provider_of(&delivery->mail), outcome);
    if (outcome->verdict != VERDICT_DELIVERED && span_is(span_of(outcome->category), "blacklist") &&
        span_of(outcome->local_address).len > 0)
        sources_note_listing(&delivery->row, outcome->local_address, outcome->reply.cause);
    if (delivery->mail.leads)
        delivery->recorded = on_recorded;
    schedule_tell(&(struct sched_event){
        .kind = SCHED_ENDED,
        .mail = &delivery->mail,
        .ended = { .how = ENDED_SETTLED, .bounced = outcome->verdict == VERDICT_REJECTED } });
    if (unchanged)
        delivery_release(delivery);
    else
        outcome_apply(delivery, outcome);
}

void attempt_end(struct delivery *delivery, const struct outcome *outcome)
{
    static const enum sched_ending returns[] = { [RETURN_NO_CAUSE] = ENDED_RETURNED,
                                                 [RETURN_UNFIT] = ENDED_UNFIT,
                                                 [RETURN_SLOT_BUSY] = ENDED_BLOCKED };
    sources_settle(delivery, outcome->verdict == VERDICT_DELIVERED ? outcome->local_address : NULL);
    if (outcome->slot_ends)
        schedule_tell(&(struct sched_event){ .kind = SCHED_CLOSING, .slot = delivery->slot });
    if (is_excused(delivery, outcome)) {
        tell_returned(delivery, ENDED_RETURNED, 0);
        return;
    }
    struct outcome own; /* A refusal by a site that is not down is this mail's own failure. */
    if (outcome->dial != DIAL_NO_FAILURE && !sched_site_is_down(&delivery->mail)) {
        own = *outcome;
        own.dial = DIAL_NO_FAILURE;
        outcome = &own;
    }
    learn_from_source(delivery, outcome);
    if (outcome->verdict == VERDICT_RETURNED)
        tell_returned(delivery, returns[outcome->cause],
                      recipient_limit(delivery, &outcome->reply));
    else
        settle(delivery, outcome);
}
