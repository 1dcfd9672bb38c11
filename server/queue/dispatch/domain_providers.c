#include "server/queue/dispatch/domain_providers.h"

#include <string.h>

#include "server/queue/dispatch/schedule.h"

enum {
    DOMAINS_LIMIT = 20000,
    COUNTS_UNSEEN = 2, /* One count may miss a row that changes meanwhile. */
};

struct known {
    struct index_entry entry;
    TAILQ_ENTRY(known) link;
    int64_t seen_in;
    char *provider;
    char domain[];
};

static struct index by_domain;
static TAILQ_HEAD(, known) all = TAILQ_HEAD_INITIALIZER(all); /* Least recently seen first. */
static size_t size;
static int64_t current_count;

static void forget(struct known *known)
{
    index_remove(&by_domain, &known->entry);
    TAILQ_REMOVE(&all, known, link);
    size--;
    free(known->provider);
    free(known);
}

static void add_as_latest(struct known *known)
{
    known->seen_in = current_count;
    TAILQ_INSERT_TAIL(&all, known, link);
}

void domain_provider_note(const char *domain, const char *provider)
{
    struct span key = span_of(domain);
    struct known *known = index_find(&by_domain, key);
    if (known != NULL || size == DOMAINS_LIMIT)
        forget(known != NULL ? known : TAILQ_FIRST(&all));
    known = xcalloc(1, sizeof *known + key.len + 1);
    memcpy(known->domain, domain, key.len + 1);
    known->provider = xstrdup(provider);
    index_add(&by_domain, &known->entry, span_of(known->domain), known);
    add_as_latest(known);
    size++;
}

const char *domain_provider(const char *zone_name, const char *domain)
{
    const struct zone *zone = zone_find(zone_name);
    if (zone != NULL && zone->settings != NULL && zone->settings->host != NULL)
        return zone->settings->host;
    struct known *known = index_find(&by_domain, span_of(domain));
    if (known != NULL) {
        TAILQ_REMOVE(&all, known, link);
        add_as_latest(known);
    }
    const char *current = zone != NULL ? sched_view_provider(zone->sched, domain) : NULL;
    if (current != NULL)
        return current;
    return known != NULL ? known->provider : UNKNOWN_PROVIDER;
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
