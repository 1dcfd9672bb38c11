#include "server/queue/dispatch/traffic.h"

#include <string.h>

#include "server/config/policy/proxies.h"
#include "server/queue/dispatch/domain_providers.h"
#include "server/queue/dispatch/schedule.h"
#include "server/queue/mail/classify.h"

/* A table keeps its least recently used entry first. */
struct table {
    struct index by_name;
    struct traffic_list list;
    size_t count, limit;
};

#define TABLE(name, most)                                                                          \
    static struct table name = { .list = TAILQ_HEAD_INITIALIZER((name).list), .limit = (most) }

TABLE(zone_table, 1000);
TABLE(provider_table, 1000);

static void forget(struct table *table, struct traffic *traffic)
{
    index_remove(&table->by_name, &traffic->entry);
    TAILQ_REMOVE(&table->list, traffic, link);
    table->count--;
    buf_free(&traffic->last_failure);
    free(traffic);
}

static struct traffic *traffic_get(struct table *table, const char *name)
{
    struct span key = span_of(name);
    struct traffic *traffic = index_find(&table->by_name, key);
    if (traffic != NULL) {
        TAILQ_REMOVE(&table->list, traffic, link);
    } else {
        if (table->count == table->limit)
            forget(table, TAILQ_FIRST(&table->list));
        traffic = xcalloc(1, sizeof *traffic + key.len + 1);
        memcpy(traffic->name, name, key.len + 1);
        index_add(&table->by_name, &traffic->entry, span_of(traffic->name), traffic);
        table->count++;
    }
    TAILQ_INSERT_TAIL(&table->list, traffic, link);
    return traffic;
}

void traffic_note_arrival(const struct delivery *delivery)
{
    traffic_get(&zone_table, delivery->row.zone)->counters.received++;
}

static void count(struct traffic *traffic, const struct delivery *delivery,
                  const struct outcome *outcome)
{
    const struct store_row *row = &delivery->row;
    if (outcome->verdict == VERDICT_DELIVERED) {
        traffic->counters.delivered++;
        traffic->failed_in_a_row = 0;
        return;
    }
    traffic->counters.deferred += outcome->verdict == VERDICT_DEFERRED;
    traffic->failed_in_a_row++;
    traffic->counters.rejected += outcome->verdict == VERDICT_REJECTED;
    buf_clear(&traffic->last_failure);
    wire_put_int(&traffic->last_failure, context_now_ms(delivery->context));
    wire_put_text(&traffic->last_failure, row->id);
    wire_put_text(&traffic->last_failure, row->domain);
    wire_put_text(&traffic->last_failure, outcome->reply.cause);
}

void traffic_note_outcome(const struct delivery *delivery, const char *provider,
                          const struct outcome *outcome)
{
    enum verdict verdict = outcome->verdict;
    if (verdict != VERDICT_DELIVERED && verdict != VERDICT_DEFERRED && verdict != VERDICT_REJECTED)
        return;
    count(traffic_get(&zone_table, delivery->row.zone), delivery, outcome);
    if (span_is(span_of(outcome->category), CATEGORY_PROXY))
        return;
    count(traffic_get(&provider_table, provider), delivery, outcome);
    const struct zone_config *zone = delivery->zone->settings;
    if (verdict == VERDICT_DEFERRED && zone != NULL && zone->host == NULL &&
        classify_relay(delivery->row.flow) == NULL)
        domain_provider_note(delivery->row.domain, provider);
}

const struct traffic_list *traffic_by_zone(void)
{
    return &zone_table.list;
}

const struct traffic_list *traffic_by_provider(void)
{
    return &provider_table.list;
}

struct counters traffic_of_zone(const char *zone)
{
    struct counters sum = { 0 };
    const struct traffic *traffic;
    TAILQ_FOREACH (traffic, &zone_table.list, link)
        if (zone == NULL || strcmp(traffic->name, zone) == 0)
            counters_add(&sum, traffic->counters, 1);
    return sum;
}

void counters_add(struct counters *sum, struct counters more, int sign)
{
    sum->received += sign * more.received;
    sum->delivered += sign * more.delivered;
    sum->deferred += sign * more.deferred;
    sum->rejected += sign * more.rejected;
}
