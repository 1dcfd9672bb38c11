/* server/queue/admin/status.c - the state of each zone and provider, and ZoneMTA's counters. */
#include <string.h>

#include "server/config/relays.h"
#include "server/queue/admin/census.h"
#include "server/queue/admin/routes.h"
#include "server/queue/admin/sites.h"
#include "server/queue/admin/view.h"
#include "server/queue/cluster/cluster.h"
#include "server/queue/dispatch/schedule.h"
#include "server/queue/dispatch/traffic.h"
#include "server/queue/events/metrics.h"
#include "server/queue/events/outbox.h"
#include "server/queue/limits/redis_sync.h"
#include "server/queue/mail/pause.h"

enum { LIMITERS_SHOWN = 1000 };

static json_t *per_minute(double gap_ms)
{
    return gap_ms > 0 ? json_real(MINUTE_MS / gap_ms) : json_null();
}

static json_t *unless_zero(int64_t number)
{
    return number > 0 ? json_integer(number) : json_null();
}

static json_t *view_limits(const struct shaping_config *limits)
{
    return json_pack("{sosososo}", "connections", unless_zero(limits->connections),
                     "messagesPerConnection", unless_zero(limits->messages_per_connection),
                     "messagesPerMinute", per_minute(limits->message_gap_ms),
                     "connectionsPerMinute", per_minute(limits->connection_gap_ms));
}

static const struct shaping_config *limits_of_provider(const char *name)
{
    static const struct shaping_config none;
    const struct config *config = admin_context()->config;
    for (size_t i = 0; i < config->provider_count; i++)
        if (strcmp(config->providers[i].name, name) == 0)
            return &config->providers[i].limits;
    for (size_t i = 0; i < config->zone_count; i++)
        if (config->zones[i].host != NULL && strcmp(config->zones[i].host, name) == 0)
            return &none;
    if (span_starts(span_of(name), RELAY_LABEL_PREFIX))
        return &none;
    /* A name in brackets, such as UNKNOWN_PROVIDER, stands for no one provider. */
    return name[0] == '(' ? &none : &config->provider_default.limits;
}

static void describe_zone(json_t *shown, const char *name)
{
    const struct zone *zone = zone_find(name);
    const struct zone_config *settings = config_zone(admin_context()->config, name);
    json_object_set_new(shown, "runsHere", json_boolean(settings != NULL));
    json_object_set_new(shown, "runs", json_boolean(cluster_zone_is_run(name)));
    json_set_int(shown, "sending", zone != NULL ? (int64_t)zone_view(zone).sending : 0);
    json_object_set_new(
        shown, "limits",
        json_pack("{soso}", "connections",
                  unless_zero(settings != NULL ? settings->processes * settings->connections : 0),
                  "messagesPerMinute", per_minute(zone != NULL ? zone_throttle_gap_ms(zone) : 0)));
}

/* Finds or adds the entry of a zone or provider. by_name owns it. */
static json_t *entry_for(json_t *by_name, const char *kind, const char *name)
{
    json_t *shown = json_object_get(by_name, name);
    if (shown != NULL)
        return shown;
    shown = json_pack("{sosososnsO?}", "name", json_of_text(name), "counters",
                      view_counters((struct counters){ 0 }), "backlog",
                      view_backlog(&(struct backlog){ 0 }), "lastFailure", "pause",
                      pause_find(kind, name));
    json_set_int(shown, "failedInARow", 0);
    if (strcmp(kind, "zone") == 0)
        describe_zone(shown, name);
    else
        json_object_set_new(shown, "limits", view_limits(limits_of_provider(name)));
    json_object_set_new_nocheck(by_name, name, shown);
    return shown;
}

static json_t *view_all(const char *kind, const struct census_entry *(*counted_at)(size_t index),
                        const struct traffic_list *traffics)
{
    json_t *by_name = json_object(), *list = json_array(), *shown;
    const struct census_entry *counted;
    for (size_t i = 0; (counted = counted_at(i)) != NULL; i++)
        json_object_set_new(entry_for(by_name, kind, counted->name), "backlog",
                            view_backlog(&counted->backlog));
    const struct traffic *traffic;
    TAILQ_FOREACH (traffic, traffics, link) {
        shown = entry_for(by_name, kind, traffic->name);
        json_object_set_new(shown, "counters", view_counters(traffic->counters));
        json_set_int(shown, "failedInARow", traffic->failed_in_a_row);
        json_object_set_new(shown, "lastFailure", view_last_failure(traffic));
    }
    const char *name;
    json_object_foreach (by_name, name, shown)
        json_array_append(list, shown);
    json_decref(by_name);
    return list;
}

/* Once LIMITERS_SHOWN are listed, only slowdowns are still added, as they matter most. */
static void add_limiter(void *list, const struct limiter_view *limiter)
{
    if (json_array_size(list) >= (limiter->slow_gap_ms > 0 ? 2U : 1U) * LIMITERS_SHOWN)
        return;
    char *name = span_dup(limiter->name);
    const struct shaping_config *limits =
        span_is(limiter->kind, "domain") ? &config_domain(admin_context()->config, name)->limits
                                         : limits_of_provider(name);
    json_array_append_new(
        list, json_pack("{sosososIsbsoso}", "kind", json_of_span(limiter->kind), "name",
                        json_of_text(name), "source",
                        limiter->source.len > 0 ? json_of_span(limiter->source) : json_null(),
                        "connections", (json_int_t)limiter->connections, "holdsMail",
                        limiter->holds_mail, "slowedToPerMinute", per_minute(limiter->slow_gap_ms),
                        "limits", view_limits(limits)));
    free(name);
}

static json_t *view_failing_webhooks(void)
{
    json_t *list = json_array();
    for (const struct outbox *each = NULL; (each = outbox_next(each)) != NULL;)
        if (each->settings.url != NULL && each->backlog > 0 && each->failure != NULL)
            json_array_append_new(list, json_pack("{sosIsoso}", "name", json_of_text(each->name),
                                                  "backlog", (json_int_t)each->backlog, "oldest",
                                                  json_of_time(each->oldest_ms), "failure",
                                                  json_of_text(each->failure)));
    return list;
}

static void answer_status(void *question)
{
    json_t *status = json_object(), *limiters = json_array();
    sched_each_limiter(schedule_state(), add_limiter, limiters);
    json_set_text(status, "node", admin_context()->config->queue.instance_id);
    json_object_set_new(status, "time", json_of_time(context_now_ms(admin_context())));
    json_object_set_new(status, "started", json_of_time(admin_context()->metrics->started_ms));
    json_object_set_new(status, "counted",
                        census_taken_ms() != 0 ? json_of_time(census_taken_ms()) : json_null());
    json_object_set_new(status, "storeAvailable",
                        json_boolean(admin_context()->opened &&
                                     store_client_is_well(admin_context()->writer) &&
                                     store_client_is_well(admin_context()->reader)));
    json_object_set_new(status, "shortage", json_pack("s?", node_shortage()));
    json_object_set_new(status, "redisAway", json_boolean(redis_sync_state() == REDIS_SYNC_AWAY));
    json_object_set_new(status, "failingWebhooks", view_failing_webhooks());
    json_object_set_new(status, "zones", view_all("zone", census_zone_at, traffic_by_zone()));
    json_object_set_new(status, "providers",
                        view_all("provider", census_provider_at, traffic_by_provider()));
    json_object_set_new(status, "shaping", limiters);
    json_object_set_new(status, "sites", view_sites());
    json_object_set_new(status, "pauses", pauses_view());
    json_object_set_new(status, "deadNodes", cluster_dead_nodes());
    answer_json(question, 200, status);
}

void route_status(struct question *question, json_t *parameters)
{
    census_want_providers();
    census_refresh(answer_status, question);
}

struct counting {
    struct question *question;
    const char *type, *zone;
};

static int64_t rows_in(const char *zone, bool deferred)
{
    const struct census_entry *entry;
    for (size_t i = 0; (entry = census_zone_at(i)) != NULL; i++)
        if (strcmp(entry->name, zone) == 0)
            return deferred ? entry->backlog.deferred + entry->backlog.held : entry->backlog.queued;
    return 0;
}

static json_t *view_counter(const char *only_zone, bool deferred)
{
    size_t count = only_zone[0] != '\0' ? 1 : admin_context()->config->routable_zone_count;
    const char **names = xcalloc(count, sizeof *names);
    for (size_t i = 0; i < count; i++)
        names[i] = only_zone[0] != '\0' ? only_zone : admin_context()->config->zones[i].name;
    qsort(names, count, sizeof *names, compare_texts);
    json_t *entries = json_array();
    json_int_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        json_int_t rows = rows_in(names[i], deferred);
        json_array_append_new(entries,
                              json_pack("{sosI}", "key", json_of_text(names[i]), "value", rows));
        sum += rows;
    }
    free(names);
    return json_pack("{sosI}", "entries", entries, "rows", sum);
}

static void answer_counter(void *arg)
{
    struct counting *counting = arg;
    if (store_client_failing(admin_context()->reader))
        answer_store_away(counting->question);
    else if (census_taken_ms() == 0)
        answer_error(counting->question, 503, "The queue has not been counted yet");
    else
        answer_json(counting->question, 200,
                    json_pack("{sssoso}", counting->type, "all", "active",
                              view_counter(counting->zone, false), "deferred",
                              view_counter(counting->zone, true)));
    free(counting);
}

void route_counter(struct question *question, json_t *parameters)
{
    struct counting *counting = xmalloc(sizeof *counting);
    *counting =
        (struct counting){ question, path_text(parameters, "type"), path_text(parameters, "zone") };
    census_refresh(answer_counter, counting);
}
