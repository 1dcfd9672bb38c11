#include "server/queue/tlsrpt/counting.h"

#include "base/index.h"
#include "base/log.h"
#include "proto/tlsrpt/tally.h"
#include "server/ipc/link.h"
#include "server/queue/client/shared_record.h"
#include "server/queue/tlsrpt/day.h"

/* An item is a policy or a failure's detail, and takes one or two kilobytes. */
enum { ITEM_LIMIT = 10000, LOOKUP_LIMIT = 200 };

/* It exists while it has counts that are not stored. */
struct domain_day {
    struct shared_record record;
    struct index_entry entry;
    char *key;
    json_t *gathering, *storing; /* Tallies. */
    size_t items_gathering, items_storing;
    struct lookup *lookup;
    LIST_ENTRY(domain_day) link; /* While it has that. */
};

static struct index unstored;
static LIST_HEAD(, domain_day) looking_up;
static size_t items, lookups;
static bool hurried;

static void day_free(struct domain_day *day)
{
    items -= day->items_gathering;
    index_remove(&unstored, &day->entry);
    shared_record_end(&day->record);
    json_decref(day->gathering);
    free(day->key);
    free(day);
}

static void begin(struct shared_record *record)
{
    struct domain_day *day = CONTAINER_OF(record, struct domain_day, record);
    day->storing = day->gathering;
    day->gathering = json_array();
    day->items_storing = day->items_gathering;
    day->items_gathering = 0;
}

static void apply(struct shared_record *record, json_t *value)
{
    const struct domain_day *day = CONTAINER_OF(record, struct domain_day, record);
    if (!json_is_array(json_object_get(value, DAY_TALLY)))
        json_object_set_new(value, DAY_TALLY, json_array());
    tlsrpt_tally_add(json_object_get(value, DAY_TALLY), day->storing);
}

static void on_stored(struct shared_record *record, const json_t *value)
{
    struct domain_day *day = CONTAINER_OF(record, struct domain_day, record);
    json_decref(day->storing);
    items -= day->items_storing;
    if (shared_record_is_idle(record))
        day_free(day);
}

static void end_lookup(struct domain_day *day)
{
    lookup_cancel(&day->lookup);
    LIST_REMOVE(day, link);
    lookups--;
}

/* Where it is not known whether reports are wanted, that is settled when one is due. */
static void on_destinations(void *arg, const struct dns_answer *answer)
{
    struct domain_day *day = arg;
    json_t *destinations = day_destinations(answer);
    end_lookup(day);
    if (answer->status == DNS_FAILED || json_array_size(destinations) > 0)
        shared_record_store_soon(&day->record);
    else
        day_free(day);
    json_decref(destinations);
}

static struct domain_day *day_new(const struct queue_context *context, const char *key,
                                  const char *domain)
{
    static const struct shared_record_kind kind = { DAY_SHELF, begin, apply, on_stored };
    struct domain_day *day = xmalloc(sizeof *day);
    *day = (struct domain_day){ .key = xstrdup(key), .gathering = json_array() };
    day->record = (struct shared_record){
        .kind = &kind, .context = context, .key = day->key, .keep_ms = DAY_KEEP_MS
    };
    index_add(&unstored, &day->entry, span_of(day->key), day);
    if (!hurried && lookups < LOOKUP_LIMIT) {
        lookups++;
        LIST_INSERT_HEAD(&looking_up, day, link);
        day_find_destinations(domain, &day->lookup, on_destinations, day);
    }
    return day;
}

static void warn_of_loss(void)
{
    static int64_t next_ms;
    if (elapsed_ms() < next_ms)
        return;
    next_ms = elapsed_ms() + HOUR_MS;
    log_event(LEVEL_WARN, "TLS_SESSIONS_UNCOUNTED",
              FIELD_TEXT("cause", "too many counts are waiting to be stored"));
}

bool tls_sessions_count(const struct queue_context *context, struct span payload)
{
    struct tlsrpt_session session;
    if (!link_read_tls_session(&(struct wire){ .rest = payload }, &session) ||
        span_of(session.domain).len >= DNS_NAME_SIZE)
        return false;
    if (context->config->tls_reports.from == NULL)
        return true;
    if (items >= ITEM_LIMIT) {
        warn_of_loss();
        return true;
    }
    char *key = day_key(wall_ms(), session.domain);
    struct domain_day *day = index_find(&unstored, span_of(key));
    if (day == NULL)
        day = day_new(context, key, session.domain);
    free(key);
    json_t *one = tlsrpt_tally_of(&session);
    size_t gained = tlsrpt_tally_add(day->gathering, one);
    json_decref(one);
    day->items_gathering += gained;
    items += gained;
    if (day->lookup == NULL)
        shared_record_store_soon(&day->record);
    return true;
}

void tls_sessions_hurry(void)
{
    hurried = true;
    for (struct domain_day *day; (day = LIST_FIRST(&looking_up)) != NULL;) {
        end_lookup(day);
        shared_record_store_soon(&day->record);
    }
}
