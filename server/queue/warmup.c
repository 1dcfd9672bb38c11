#include "server/queue/warmup.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/queue.h>

#include "base/index.h"
#include "server/net/endpoint.h"
#include "server/queue/queue.h"
#include "server/queue/records.h"

#define SHELF "warmup" /* Each value is the day and the count, in decimal. */

struct warmup_count {
    struct index_entry entry;
    LIST_ENTRY(warmup_count) link;
    int64_t day, recipients;
    size_t unsettled;
    bool writing, changed;
    char key[]; /* The address, a space and the provider. */
};

static struct index by_key;
static LIST_HEAD(, warmup_count) counts = LIST_HEAD_INITIALIZER(counts);

/* The first call of a day forgets the day before. */
static int64_t today(void)
{
    static int64_t known;
    int64_t day = queue_now_ms() / DAY_MS;
    for (struct warmup_count *next, *count = LIST_FIRST(&counts); day != known && count != NULL;
         count = next) {
        next = LIST_NEXT(count, link);
        if (count->day < day && count->unsettled == 0 && !count->writing) {
            index_remove(&by_key, &count->entry);
            LIST_REMOVE(count, link);
            free(count);
        }
    }
    known = day;
    return day;
}

static struct warmup_count *count_named(const char *key)
{
    struct warmup_count *count = index_find(&by_key, span_of(key));
    if (count == NULL) {
        count = xcalloc(1, sizeof *count + strlen(key) + 1);
        memcpy(count->key, key, strlen(key) + 1);
        index_add(&by_key, &count->entry, span_of(count->key), count);
        LIST_INSERT_HEAD(&counts, count, link);
    }
    return count;
}

/* NULL if the address is warm. */
static struct warmup_count *count_of(const struct pool_entry *source, const char *provider)
{
    if (source == NULL || source->warmup.start_day == 0)
        return NULL;
    int64_t day = today();
    if (day >= source->warmup.start_day + source->warmup.days)
        return NULL;
    char key[INET6_ADDRSTRLEN + 256];
    snprintf(key, sizeof key, "%s %s", source->address, provider);
    utf8_scrub(key);
    struct warmup_count *count = count_named(key);
    if (count->day != day)
        count->recipients = 0;
    count->day = day;
    return count;
}

bool warmup_is_capped(const struct pool_entry *source, const char *provider)
{
    const struct warmup_count *count = count_of(source, provider);
    if (count == NULL)
        return false;
    double cap = count->day >= source->warmup.start_day ? (double)source->warmup.first_cap : 0;
    for (int64_t day = source->warmup.start_day; day < count->day; day++)
        cap += cap * (double)source->warmup.growth_percent / 100;
    return (double)count->recipients + 1 > cap;
}

bool warmup_is_unsettled(const struct pool_entry *source, const char *provider)
{
    const struct warmup_count *count = count_of(source, provider);
    return count != NULL && count->unsettled > 0;
}

static void store(struct warmup_count *count);

static void on_stored(void *arg, enum store_result result, struct wire *reply)
{
    struct warmup_count *count = arg;
    count->writing = false;
    if (count->changed)
        store(count);
}

static void store(struct warmup_count *count)
{
    count->changed = count->writing;
    if (count->writing)
        return;
    count->writing = true;
    char value[48];
    snprintf(value, sizeof value, "%" PRId64 " %" PRId64, count->day, count->recipients);
    record_put(SHELF,
               &(struct store_record){ count->key, (count->day + 2) * DAY_MS, span_of(value) },
               REQUEST_PATIENT, on_stored, count);
}

struct warmup_count *warmup_charge(const struct pool_entry *source, const char *provider)
{
    struct warmup_count *count = count_of(source, provider);
    if (count != NULL) {
        count->recipients++;
        count->unsettled++;
        store(count);
    }
    return count;
}

static bool counts_address(const struct warmup_count *count, const char *address)
{
    struct span key = span_of(count->key);
    struct endpoint counted, used;
    return endpoint_parse(span_cut(&key, ' '), 0, &counted) &&
           endpoint_parse(span_of(address), 0, &used) &&
           (endpoint_same_address(&counted, &used) ||
            (endpoint_is_unspecified(&counted) && counted.any.sa_family == used.any.sa_family));
}

void warmup_settle(struct warmup_count **handle, const char *delivered_from)
{
    struct warmup_count *count = *handle;
    if (count == NULL)
        return;
    *handle = NULL;
    count->unsettled--;
    if (count->recipients > 0 && !counts_address(count, delivered_from)) {
        count->recipients--;
        store(count);
    }
}

static void on_listed(void *arg, enum store_result result, struct wire *reply)
{
    for (struct store_record record; store_record_next(reply, &record);) {
        uint64_t day, recipients;
        if (!span_to_u64(span_cut(&record.value, ' '), &day) ||
            !span_to_u64(record.value, &recipients))
            continue;
        struct warmup_count *count = count_named(record.key);
        count->day = (int64_t)day;
        count->recipients = (int64_t)recipients;
    }
}

void warmup_start(void)
{
    struct store_op op = { .kind = STORE_LIST_RECORDS, .shelf = SHELF, .limit = INT32_MAX };
    lane_submit(queue.writer, &op, 0, on_listed, NULL);
}
