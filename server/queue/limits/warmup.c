#include "server/queue/limits/warmup.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/queue.h>

#include "base/endpoint.h"
#include "base/index.h"
#include "server/queue/client/records.h"
#include "server/queue/limits/leased_limit.h"

#define SHELF "warmup" /* Each value is the day and the count, in decimal. */

enum { STEPS = 20, LARGEST_STEP = 100 }; /* A node draws on a day's cap in steps. */

struct warmup_count {
    struct index_entry entry;
    LIST_ENTRY(warmup_count) link;
    int64_t day;
    struct leased_limit recipients; /* The uncertain ones are still under way. */
    bool writing, changed;
    char key[]; /* The address, a space and the provider. */
};

static const struct queue_context *context;
static struct index by_key;
static LIST_HEAD(, warmup_count) counts = LIST_HEAD_INITIALIZER(counts);

/* The first call of a day forgets the day before. */
static int64_t today(void)
{
    static int64_t known;
    int64_t day = context_now_ms(context) / DAY_MS;
    for (struct warmup_count *next, *count = LIST_FIRST(&counts); day != known && count != NULL;
         count = next) {
        next = LIST_NEXT(count, link);
        if (count->day < day && count->recipients.uncertain == 0 && !count->writing) {
            leased_limit_free(&count->recipients);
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

/* What is still under way counts for the new day. */
static void begin_day(struct warmup_count *count, int64_t day)
{
    int64_t under_way = count->recipients.uncertain;
    char *name = xasprintf("%" PRId64 " %s", day, count->key);
    leased_limit_free(&count->recipients);
    leased_limit_init(&count->recipients, "warmup", span_of(name));
    count->recipients.spent_for_ms = 2 * DAY_MS;
    leased_limit_set_used(&count->recipients, under_way, under_way);
    count->day = day;
    free(name);
}

static int64_t cap_on(const struct warmup_config *warmup, int64_t day)
{
    double cap = day >= warmup->start_day ? (double)warmup->first_cap : 0;
    for (int64_t each = warmup->start_day; each < day && cap < INT32_MAX; each++)
        cap += cap * (double)warmup->growth_percent / 100;
    return cap < INT32_MAX ? (int64_t)cap : INT32_MAX;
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
        begin_day(count, day);
    int64_t cap = count->recipients.limit = cap_on(&source->warmup, day);
    count->recipients.step = cap / STEPS < LARGEST_STEP ? cap / STEPS + 1 : LARGEST_STEP;
    return count;
}

bool warmup_is_capped(const struct pool_entry *source, const char *provider)
{
    const struct warmup_count *count = count_of(source, provider);
    return count != NULL && leased_limit_is_exhausted(&count->recipients);
}

bool warmup_is_granted(const struct pool_entry *source, const char *provider)
{
    struct warmup_count *count = count_of(source, provider);
    return count == NULL || leased_limit_admits(&count->recipients);
}

bool warmup_is_unsettled(const struct pool_entry *source, const char *provider)
{
    const struct warmup_count *count = count_of(source, provider);
    return count != NULL && count->recipients.uncertain > 0;
}

/* Nodes that share a store share its shelves, so the key names the node. The caller frees it. */
static char *stored_key(const char *key)
{
    return xasprintf("%s\n%s", context->config->queue.instance_id, key);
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
    snprintf(value, sizeof value, "%" PRId64 " %" PRId64, count->day, count->recipients.used);
    char *key = stored_key(count->key);
    record_put(context->writer, SHELF,
               &(struct store_record){ key, (count->day + 2) * DAY_MS, span_of(value) },
               REQUEST_PATIENT, on_stored, count);
    free(key);
}

struct warmup_count *warmup_charge(const struct pool_entry *source, const char *provider)
{
    struct warmup_count *count = count_of(source, provider);
    if (count != NULL) {
        struct leased_limit *recipients = &count->recipients;
        leased_limit_set_used(recipients, recipients->used + 1, recipients->uncertain + 1);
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
    struct leased_limit *recipients = &count->recipients;
    bool refunded = !counts_address(count, delivered_from);
    leased_limit_set_used(recipients, recipients->used - refunded, recipients->uncertain - 1);
    if (refunded)
        store(count);
}

static void restore(const char *key, struct span value)
{
    uint64_t day, recipients;
    if (!span_to_u64(span_cut(&value, ' '), &day) || !span_to_u64(value, &recipients) ||
        (int64_t)day != today())
        return;
    struct warmup_count *count = count_named(key);
    if (count->day != (int64_t)day)
        begin_day(count, (int64_t)day);
    struct leased_limit *own = &count->recipients;
    leased_limit_set_used(own, own->used + (int64_t)recipients, own->uncertain);
}

static bool on_record(const struct store_record *record)
{
    char *prefix = stored_key("");
    size_t length = strlen(prefix);
    bool own = strncmp(record->key, prefix, length) == 0;
    if (own)
        restore(record->key + length, record->value);
    free(prefix);
    return own;
}

void warmup_start(const struct queue_context *queue)
{
    context = queue;
    static struct recall recall = { .shelf = SHELF, .each = on_record };
    char *prefix = stored_key("");
    records_recall(context->writer, &recall, prefix);
    free(prefix);
}
