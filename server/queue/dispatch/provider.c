#include "server/queue/dispatch/provider.h"

#include <string.h>
#include <strings.h>

#include "proto/address.h"
#include "server/net/resolver.h"
#include "server/queue/mail/pause.h"
#include "server/queue/queue.h"

#define REFRESH_MS (10 * MINUTE_MS)
#define RETRY_MS (5 * SECOND_MS)

enum {
    PATIENCE_MS = 2000, /* Then the mail goes on without, and its sender says what is wrong. */
    /* More would flood the name server. One that is slower than this makes way for the next. */
    LOOKUPS_AT_ONCE = 16,
    PROMPT_MS = 100,
};

static struct resolver *resolver;
static TAILQ_HEAD(, mx_set) pending = TAILQ_HEAD_INITIALIZER(pending);
static size_t prompt_lookups;
static struct task start_pending;

static void set_stage(struct mx_set *set, enum mx_stage stage)
{
    if (set->stage == MX_PENDING)
        TAILQ_REMOVE(&pending, set, link);
    if (stage == MX_PENDING)
        TAILQ_INSERT_TAIL(&pending, set, link);
    prompt_lookups += (size_t)(stage == MX_PROMPT) - (size_t)(set->stage == MX_PROMPT);
    set->stage = stage;
    if (!TAILQ_EMPTY(&pending))
        task_schedule(&start_pending);
}

static void settle(struct mx_set *set)
{
    if (set->hosts == NULL)
        set->hosts = xstrdup(set->domain);
    set->known(set);
}

/* While a provider is paused, mail that may be that provider's waits for an answer. */
static void go_on_without_answer(struct mx_set *set)
{
    if (set->hosts != NULL || !pause_has_provider()) {
        set->guessed |= set->hosts == NULL;
        settle(set);
    } else if (set->stage == MX_IDLE) {
        timer_start(&set->patience, PATIENCE_MS);
    }
}

static void on_patience_over(void *arg)
{
    struct mx_set *set = arg;
    if (set->stage == MX_IDLE) {
        set_stage(set, MX_PENDING);
        return;
    }
    if (set->stage != MX_PROMPT) {
        go_on_without_answer(set);
        return;
    }
    set_stage(set, MX_SLOW);
    timer_start(&set->patience, PATIENCE_MS - PROMPT_MS);
}

void mx_set_init(struct mx_set *set, const char *domain, void (*known)(struct mx_set *set))
{
    *set = (struct mx_set){ .domain = domain, .known = known };
    timer_init(&set->patience, on_patience_over, set);
}

void mx_set_cancel(struct mx_set *set)
{
    lookup_cancel(&set->lookup);
    timer_stop(&set->patience);
    set_stage(set, MX_IDLE);
    set->good_until_ms = 0;
    if (set->guessed) {
        free(set->hosts);
        set->hosts = NULL;
    }
    set->guessed = false;
}

void mx_set_free(struct mx_set *set)
{
    mx_set_cancel(set);
    free(set->hosts);
}

static int compare_names(const void *left, const void *right)
{
    return strcasecmp(*(const char *const *)left, *(const char *const *)right);
}

static char *join_hosts(const struct dns_answer *answer)
{
    const char *names[DNS_RECORD_LIMIT];
    for (size_t i = 0; i < answer->count; i++)
        names[i] = answer->records[i].name;
    qsort(names, answer->count, sizeof *names, compare_names);
    struct buf joined = { 0 };
    for (size_t i = 0; i < answer->count; i++)
        buf_printf(&joined, "%s%s", i > 0 ? " " : "", names[i]);
    char *hosts = xstrdup(buf_text(&joined));
    buf_free(&joined);
    lower_case(hosts);
    utf8_scrub(hosts);
    return hosts;
}

static void on_answer(void *arg, const struct dns_answer *answer)
{
    struct mx_set *set = arg;
    if (answer->status != DNS_FAILED) {
        free(set->hosts);
        set->hosts = answer->status == DNS_FOUND ? join_hosts(answer) : NULL;
        set->guessed = false;
        set->good_until_ms = elapsed_ms() + REFRESH_MS;
    }
    timer_stop(&set->patience);
    set_stage(set, MX_IDLE);
    if (answer->status == DNS_FAILED)
        go_on_without_answer(set);
    else
        settle(set);
}

static void look_up(struct mx_set *set)
{
    struct buf text = { 0 };
    struct endpoint literal;
    if (resolver == NULL)
        resolver = resolver_new(queue.config, &text);
    buf_clear(&text);
    set->good_until_ms = elapsed_ms() + RETRY_MS;
    if (resolver != NULL && !endpoint_parse(span_of(set->domain), 0, &literal) &&
        address_store_domain(span_of(set->domain), &text)) {
        resolver_find(resolver, &set->lookup, DNS_MX, buf_text(&text), on_answer, set);
        set_stage(set, MX_PROMPT);
        timer_start(&set->patience, PROMPT_MS);
    } else {
        set_stage(set, MX_IDLE);
        settle(set);
    }
    buf_free(&text);
}

static void on_start_pending(void *arg)
{
    while (prompt_lookups < LOOKUPS_AT_ONCE && !TAILQ_EMPTY(&pending))
        look_up(TAILQ_FIRST(&pending));
}

void providers_reconfigure(void)
{
    resolver_free(&resolver);
    if (start_pending.run == NULL)
        task_init(&start_pending, on_start_pending, NULL);
}

bool mx_set_is_known(struct mx_set *set)
{
    if (set->stage == MX_IDLE && elapsed_ms() >= set->good_until_ms)
        set_stage(set, MX_PENDING);
    return set->hosts != NULL;
}

void mx_set_hurry(struct mx_set *set)
{
    if (set->stage != MX_PENDING)
        return;
    TAILQ_REMOVE(&pending, set, link);
    TAILQ_INSERT_HEAD(&pending, set, link);
}

static bool is_within(struct span host, const char *suffix)
{
    size_t len = strlen(suffix);
    return host.len >= len && span_is(span_skip(host, host.len - len), suffix) &&
           (host.len == len || host.ptr[host.len - len - 1] == '.');
}

struct provider provider_of(const struct zone_config *zone, const struct mx_set *set)
{
    const struct config *config = queue.config;
    if (zone != NULL && zone->host != NULL)
        return (struct provider){ .name = zone->host };

    /* The longest suffix wins, so that one part of a provider can have limits of its own. */
    struct provider best = { set->hosts != NULL ? set->hosts : set->domain,
                             &config->provider_default.limits };
    size_t longest = 0;
    for (struct span hosts = span_of(set->hosts); hosts.len > 0;) {
        struct span host = span_cut(&hosts, ' ');
        for (size_t i = 0; i < config->provider_count; i++) {
            const struct provider_config *entry = &config->providers[i];
            for (size_t j = 0; j < entry->mx.count; j++) {
                if (strlen(entry->mx.items[j]) < longest || !is_within(host, entry->mx.items[j]))
                    continue;
                longest = strlen(entry->mx.items[j]);
                best = (struct provider){ entry->name, &entry->limits };
            }
        }
    }
    return best;
}
