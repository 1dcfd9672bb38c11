#include "server/queue/dispatch/domain_providers.h"

#include <string.h>

#include "server/config/relays.h"
#include "server/queue/dispatch/mx_lookup.h"
#include "server/queue/dispatch/provider.h"
#include "server/queue/dispatch/schedule.h"
#include "storage/bson_json.h"

#define TRUSTED_MS HOUR_MS
#define TRY_AGAIN_MS MINUTE_MS

enum {
    LOOKUPS_AT_ONCE = 32, /* So few that the look-ups for deliveries hardly wait behind them. */
    COUNTS_UNSEEN = 2,    /* One count may miss a row that changes meanwhile. */
};

struct known {
    struct index_entry entry;
    TAILQ_ENTRY(known) link, waiting_link;
    enum { IDLE, WAITING, ASKED } stage;
    bool failed; /* The last look-up. */
    int64_t seen_in, stale_from_ms;
    char *provider; /* May be NULL. */
    char domain[];
};

static const struct queue_context *context;
static struct index by_domain;
static TAILQ_HEAD(, known) all = TAILQ_HEAD_INITIALIZER(all); /* Least recently seen first. */
static TAILQ_HEAD(, known) waiting = TAILQ_HEAD_INITIALIZER(waiting);
static size_t size, asked;
static int64_t current_count;
static struct task ask_more;
static bool running;

static void end_lookup(struct known *known)
{
    if (known->stage == WAITING)
        TAILQ_REMOVE(&waiting, known, waiting_link);
    if (known->stage == ASKED) {
        asked--;
        task_schedule(&ask_more);
    }
    known->stage = IDLE;
}

static void forget(struct known *known)
{
    end_lookup(known);
    index_remove(&by_domain, &known->entry);
    TAILQ_REMOVE(&all, known, link);
    size--;
    free(known->provider);
    free(known);
}

/* Finds the domain, or adds it if `wanted`, and makes it the latest. */
static struct known *see(const char *domain, bool wanted)
{
    struct span key = span_of(domain);
    struct known *known = index_find(&by_domain, key);
    if (known != NULL) {
        TAILQ_REMOVE(&all, known, link);
    } else if (wanted) {
        if (size == DOMAIN_PROVIDERS_LIMIT)
            forget(TAILQ_FIRST(&all));
        known = xcalloc(1, sizeof *known + key.len + 1);
        memcpy(known->domain, domain, key.len + 1);
        index_add(&by_domain, &known->entry, span_of(known->domain), known);
        size++;
    } else {
        return NULL;
    }
    known->seen_in = current_count;
    TAILQ_INSERT_TAIL(&all, known, link);
    return known;
}

static void learn(struct known *known, const char *provider)
{
    end_lookup(known);
    known->failed = provider == NULL;
    known->stale_from_ms = elapsed_ms() + (known->failed ? TRY_AGAIN_MS : TRUSTED_MS);
    if (provider != NULL) {
        free(known->provider);
        known->provider = xstrdup(provider);
    }
}

void domain_provider_note(const char *domain, const char *provider)
{
    struct known *known = see(domain, true);
    if (known->provider == NULL)
        known->provider = xstrdup(provider);
}

static void on_hosts(const char *domain, const char *hosts)
{
    struct known *known = index_find(&by_domain, span_of(domain));
    if (known != NULL)
        learn(known, hosts != NULL ? provider_of(context->config, NULL, hosts).name : NULL);
}

/* The new settings may give the same hosts another name. */
static void on_reloaded(void)
{
    struct known *known;
    TAILQ_FOREACH (known, &all, link) {
        known->stale_from_ms = 0;
        known->failed = false;
    }
}

static void on_ask_more(void *arg)
{
    for (struct known *known;
         running && asked < LOOKUPS_AT_ONCE && (known = TAILQ_FIRST(&waiting)) != NULL; asked++) {
        end_lookup(known);
        known->stage = ASKED;
        mx_look_up(known->domain, false);
    }
}

static void look_up(struct known *known, bool first)
{
    if (known->stage == ASKED || (known->stage == WAITING && !first))
        return;
    end_lookup(known);
    known->stage = WAITING;
    if (first)
        TAILQ_INSERT_HEAD(&waiting, known, waiting_link);
    else
        TAILQ_INSERT_TAIL(&waiting, known, waiting_link);
    task_schedule(&ask_more);
}

const char *domain_provider(const char *zone_name, const char *domain, enum provider_need need)
{
    const struct zone_config *settings = config_routable_zone(context->config, zone_name);
    if (settings == NULL)
        return UNKNOWN_PROVIDER;
    if (settings->host != NULL)
        return settings->host;
    struct known *known = see(domain, need == PROVIDER_CURRENT ||
                                          (need == PROVIDER_SOON && size < DOMAIN_PROVIDERS_LIMIT));
    bool stale = known != NULL && elapsed_ms() >= known->stale_from_ms;
    if (stale && need != PROVIDER_IF_KNOWN)
        look_up(known, need == PROVIDER_CURRENT && !known->failed);
    /* Nobody waits twice for a domain that fails, or a search among many might never end. */
    if (need == PROVIDER_CURRENT)
        return known->failed || (stale && !running) ? UNKNOWN_PROVIDER
               : stale                              ? NULL
                                                    : known->provider;
    if (known != NULL && known->provider != NULL && !stale)
        return known->provider;
    const struct zone *zone = zone_find(zone_name);
    const char *current = zone != NULL ? sched_view_provider(zone->sched, domain) : NULL;
    if (current != NULL && (known == NULL || !known->failed))
        return current;
    return known != NULL && known->provider != NULL ? known->provider : UNKNOWN_PROVIDER;
}

const char *row_provider(const struct found_row *found, enum provider_need need)
{
    if (found->names_hosts || bson_sets(found->row.fields, "mx") ||
        bson_sets(found->row.fields, "http"))
        return OWN_HOSTS;
    struct envelope envelope = { .from = found->sender,
                                 .tenant = null_if_empty(found->tenant),
                                 .interface = found->interface };
    const struct relay_config *relay =
        relays_choose(config_routable_zone(context->config, found->row.zone), &envelope);
    return relay != NULL ? relay->label : domain_provider(found->row.zone, found->row.domain, need);
}

bool domain_providers_are_looked_up(void)
{
    return asked == 0 && TAILQ_EMPTY(&waiting);
}

void domain_providers_counted(void)
{
    for (struct known *next, *known = TAILQ_FIRST(&all);
         known != NULL && known->seen_in + COUNTS_UNSEEN <= current_count; known = next) {
        next = TAILQ_NEXT(known, link);
        forget(known);
    }
    current_count++;
}

void domain_providers_start(const struct queue_context *queue)
{
    static const struct mx_watcher watcher = { on_hosts, on_reloaded };
    context = queue;
    running = true;
    task_init(&ask_more, on_ask_more, NULL);
    mx_lookups_watch(&watcher);
}

void domain_providers_stop(void)
{
    running = false;
}
