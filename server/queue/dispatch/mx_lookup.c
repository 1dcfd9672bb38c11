#include "server/queue/dispatch/mx_lookup.h"

#include <string.h>

#include "proto/address.h"
#include "server/ipc/link.h"
#include "server/net/resolver.h"
#include "server/queue/dispatch/schedule.h"

enum {
    PATIENCE_MS = 2000, /* Then the mail may go on without, and its sender says what is wrong. */
    /* More would flood the name server. One that is slower than this makes way for the next. */
    LOOKUPS_AT_ONCE = 16,
    PROMPT_MS = 100,
};

struct mx_lookup {
    struct index_entry entry;
    TAILQ_ENTRY(mx_lookup) link;
    enum { MX_WAITING, MX_PROMPT, MX_SLOW } stage;
    struct lookup *lookup;
    struct timer patience;
    char domain[];
};

TAILQ_HEAD(mx_lookups, mx_lookup);

static const struct queue_context *context;
static struct resolver *resolver;
static struct index by_domain;
static struct mx_lookups waiting = TAILQ_HEAD_INITIALIZER(waiting);
static struct mx_lookups under_way = TAILQ_HEAD_INITIALIZER(under_way);
static size_t prompt_count;
static struct task start_waiting;
static const struct mx_watcher *watcher;

static void tell(const char *domain, const char *hosts, enum sched_hosts state)
{
    if (watcher != NULL)
        watcher->answered(domain, state == HOSTS_KNOWN ? hosts : NULL);
    schedule_tell(
        &(struct sched_event){ .kind = SCHED_RESOLVED, .resolved = { domain, hosts, state } });
}

static void make_way(struct mx_lookup *mx)
{
    prompt_count -= mx->stage == MX_PROMPT;
    mx->stage = MX_SLOW;
    if (!TAILQ_EMPTY(&waiting))
        task_schedule(&start_waiting);
}

static void stop(struct mx_lookup *mx)
{
    lookup_cancel(&mx->lookup);
    timer_stop(&mx->patience);
    TAILQ_REMOVE(&under_way, mx, link);
    make_way(mx);
}

static void finish(struct mx_lookup *mx, const char *hosts, enum sched_hosts state)
{
    stop(mx);
    tell(mx->domain, hosts, state);
    index_remove(&by_domain, &mx->entry);
    free(mx);
}

static void on_patience_over(void *arg)
{
    struct mx_lookup *mx = arg;
    if (mx->stage == MX_PROMPT)
        timer_start(&mx->patience, PATIENCE_MS - PROMPT_MS);
    else
        tell(mx->domain, NULL, HOSTS_LATE);
    make_way(mx);
}

/* A domain with no MX records is its own host. */
static void on_answer(void *arg, const struct dns_answer *answer)
{
    struct mx_lookup *mx = arg;
    char *hosts = answer->status == DNS_FOUND ? dns_answer_site(answer) : xstrdup(mx->domain);
    finish(mx, hosts, answer->status == DNS_FAILED ? HOSTS_FAILED : HOSTS_KNOWN);
    free(hosts);
}

static void begin(struct mx_lookup *mx)
{
    struct buf text = { 0 };
    struct endpoint literal;
    TAILQ_REMOVE(&waiting, mx, link);
    TAILQ_INSERT_TAIL(&under_way, mx, link);
    mx->stage = MX_PROMPT;
    prompt_count++;
    if (resolver == NULL)
        resolver = resolver_new(context->config, &text);
    buf_clear(&text);
    if (endpoint_parse(span_of(mx->domain), 0, &literal) ||
        !address_store_domain(span_of(mx->domain), &text)) {
        finish(mx, mx->domain, HOSTS_KNOWN);
    } else if (resolver == NULL) {
        finish(mx, NULL, HOSTS_FAILED);
    } else {
        resolver_find(resolver, &mx->lookup, DNS_MX, buf_text(&text), on_answer, mx);
        timer_start(&mx->patience, PROMPT_MS);
    }
    buf_free(&text);
}

static void on_start_waiting(void *arg)
{
    for (struct mx_lookup *next, *mx = TAILQ_FIRST(&waiting);
         mx != NULL && prompt_count < LOOKUPS_AT_ONCE; mx = next) {
        next = TAILQ_NEXT(mx, link);
        begin(mx);
    }
}

void mx_lookups_start(const struct queue_context *queue)
{
    context = queue;
    task_init(&start_waiting, on_start_waiting, NULL);
}

void mx_lookups_configure(void)
{
    for (struct mx_lookup *mx; (mx = TAILQ_LAST(&under_way, mx_lookups)) != NULL;) {
        stop(mx);
        mx->stage = MX_WAITING;
        TAILQ_INSERT_HEAD(&waiting, mx, link);
        task_schedule(&start_waiting);
    }
    resolver_free(&resolver);
    if (watcher != NULL)
        watcher->reloaded();
}

void mx_lookups_watch(const struct mx_watcher *given)
{
    watcher = given;
}

void mx_look_up(const char *domain, bool hurry)
{
    struct mx_lookup *mx = index_find(&by_domain, span_of(domain));
    if (mx == NULL) {
        size_t size = strlen(domain) + 1;
        mx = xcalloc(1, sizeof *mx + size);
        memcpy(mx->domain, domain, size);
        timer_init(&mx->patience, on_patience_over, mx);
        index_add(&by_domain, &mx->entry, span_of(mx->domain), mx);
        TAILQ_INSERT_TAIL(&waiting, mx, link);
        task_schedule(&start_waiting);
    }
    if (hurry && mx->stage == MX_WAITING) {
        TAILQ_REMOVE(&waiting, mx, link);
        TAILQ_INSERT_HEAD(&waiting, mx, link);
    }
}

bool mx_lookup_pack(const char *domain, struct buf *records)
{
    const struct dns_answer *answer =
        resolver != NULL ? resolver_cached(resolver, DNS_MX, domain) : NULL;
    for (size_t i = 0; answer != NULL && i < answer->count; i++)
        link_put_mx(records, answer->records[i].preference, answer->records[i].name);
    return answer != NULL && answer->secure;
}
