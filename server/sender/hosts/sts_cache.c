#include "server/sender/hosts/sts_cache.h"

#include <string.h>

#include "base/clock.h"
#include "base/index.h"
#include "base/log.h"
#include "base/loop.h"
#include "server/net/http_client.h"

enum { POLICY_LIMIT = 64 * 1024, CACHE_LIMIT = 8 * 1024 * 1024, HTTP_OK = 200 };

#define FETCH_TIMEOUT_MS MINUTE_MS
#define FETCH_RETRY_MS (5 * MINUTE_MS)
#define REFRESH_MS DAY_MS
/* How long mail waits for news of a domain that has a policy, or whose look-ups have been failing.
 */
#define PATIENCE_MS (2 * SECOND_MS)

enum { REFRESHES_AFTER_USE = 30 }; /* For most policies, that is a month. */

/* It is busy while it is being checked, and otherwise cached, if there is anything to remember. */
struct sts_domain {
    struct sts_cache *cache;
    struct index_entry entry;
    TAILQ_ENTRY(sts_domain) link;
    size_t weight; /* As counted in the cache's. */

    char id[STS_ID_SIZE]; /* The policy's; "" if there is none. */
    struct sts_policy policy;
    int64_t fetched_ms;
    int64_t used_ms; /* 0 if only other senders have used it. */
    struct timer refresh;
    char tried_id[STS_ID_SIZE]; /* It is not fetched again until retry_ms. */
    int64_t retry_ms;
    enum tlsrpt_result fault; /* Of the last fetch. */
    struct sts_doubt doubt;

    bool busy;
    bool overdue; /* This check has kept mail waiting long enough. */
    struct address_rules rules;
    struct lookup *lookup;
    struct http_call *call;
    struct timer patience;
    TAILQ_HEAD(, sts_waiter) waiters;
    char name[];
};

struct sts_cache {
    const struct config *config;
    const struct zone_config *zone;
    struct resolver *resolver;
    X509_STORE *trusted;
    struct channel *queue;
    struct http_client *http; /* NULL until the first fetch. */
    struct index domains;
    TAILQ_HEAD(, sts_domain) cached; /* Least recently used first. */
    size_t weight;
};

static void leave_cache(struct sts_domain *domain)
{
    TAILQ_REMOVE(&domain->cache->cached, domain, link);
    domain->cache->weight -= domain->weight;
    domain->busy = true;
    timer_stop(&domain->refresh);
}

static void domain_free(struct sts_domain *domain)
{
    if (!domain->busy)
        leave_cache(domain);
    index_remove(&domain->cache->domains, &domain->entry);
    lookup_cancel(&domain->lookup);
    http_cancel(&domain->call);
    timer_stop(&domain->patience);
    sts_policy_free(&domain->policy);
    free(domain);
}

/* Refreshing well before the end leaves time to ride out failures. */
static int64_t refresh_interval_ms(const struct sts_domain *domain)
{
    return lesser(REFRESH_MS, domain->policy.max_age_ms / 2);
}

static void plan_refresh(struct sts_domain *domain)
{
    if (domain->id[0] == '\0' || domain->used_ms == 0)
        return;
    int64_t now = elapsed_ms();
    int64_t interval_ms = refresh_interval_ms(domain);
    int64_t due_ms = domain->fetched_ms + interval_ms;
    if (due_ms <= now)
        due_ms = now + lesser(FETCH_RETRY_MS, interval_ms / 2);
    if (due_ms < domain->fetched_ms + domain->policy.max_age_ms &&
        due_ms - domain->used_ms < REFRESHES_AFTER_USE * interval_ms)
        timer_start(&domain->refresh, due_ms - now);
}

static void enter_cache(struct sts_domain *domain)
{
    struct sts_cache *cache = domain->cache;
    domain->weight = sizeof *domain + domain->entry.key.len + domain->policy.hosts.capacity;
    struct sts_domain *next = TAILQ_FIRST(&cache->cached);
    for (struct sts_domain *oldest;
         cache->weight + domain->weight > CACHE_LIMIT && (oldest = next) != NULL;) {
        next = TAILQ_NEXT(oldest, link);
        domain_free(oldest);
    }
    TAILQ_INSERT_TAIL(&cache->cached, domain, link);
    cache->weight += domain->weight;
    domain->busy = false;
    plan_refresh(domain);
}

static void release_waiters(struct sts_domain *domain)
{
    struct sts_doubt doubt = domain->id[0] == '\0' ? domain->doubt : (struct sts_doubt){ 0 };
    if (domain->id[0] == '\0' && elapsed_ms() < domain->retry_ms)
        doubt.fault = domain->fault;
    for (struct sts_waiter *waiter; (waiter = TAILQ_FIRST(&domain->waiters)) != NULL;) {
        sts_cancel(waiter);
        waiter->done(waiter->arg, &domain->policy, &doubt);
    }
}

static void note_shortage(struct sts_domain *domain, const char *shortage)
{
    domain->doubt.cause = shortage;
    domain->doubt.shortage = true;
}

static void note_failed_lookup(struct sts_domain *domain, const char *cause)
{
    int64_t since_ms = domain->doubt.since_ms;
    if (since_ms == 0)
        log_event(LEVEL_WARN, "STS_LOOKUP_FAILED", FIELD_TEXT("domain", domain->name),
                  FIELD_TEXT("cause", cause));
    domain->doubt =
        (struct sts_doubt){ .cause = cause, .since_ms = since_ms != 0 ? since_ms : elapsed_ms() };
}

static void on_impatience(void *arg)
{
    struct sts_domain *domain = arg;
    domain->overdue = true;
    if (domain->lookup != NULL && domain->id[0] == '\0')
        note_failed_lookup(domain, "timed out");
    release_waiters(domain);
}

/* Only a domain that has withdrawn its policy is not worth a warning (RFC 8461 3.3). */
static void note_failed_fetch(struct sts_domain *domain, enum tlsrpt_result fault, long http_status,
                              const char *cause)
{
    bool withdrawn = domain->id[0] != '\0' && domain->policy.mode == STS_NONE;
    domain->retry_ms = elapsed_ms() + FETCH_RETRY_MS;
    domain->fault = fault;
    log_event(withdrawn ? LEVEL_INFO : LEVEL_WARN, "STS_FETCH_FAILED",
              FIELD_TEXT("domain", domain->name), FIELD_TEXT("policyId", domain->tried_id),
              FIELD_INT("httpStatus", http_status), FIELD_TEXT("cause", cause));
}

static void end_check(struct sts_domain *domain)
{
    release_waiters(domain);
    timer_stop(&domain->patience);
    if (domain->id[0] != '\0' || domain->retry_ms > elapsed_ms() || domain->doubt.since_ms != 0)
        enter_cache(domain);
    else
        domain_free(domain);
}

/* Returns NULL, or what is wrong. */
static const char *read_response(const struct http_response *response, struct sts_policy *policy)
{
    struct span type = span_of(response->content_type);
    if (response->error != NULL)
        return response->error;
    if (response->status != HTTP_OK)
        return "the HTTP status is not 200";
    if (!span_is(span_trim(span_cut(&type, ';')), "text/plain"))
        return "its media type is not text/plain";
    return sts_policy_read(response->body, policy);
}

static enum tlsrpt_result fault_of(const struct http_response *response)
{
    if (response->distrusted)
        return TLSRPT_STS_WEBPKI_INVALID;
    return response->error != NULL || response->status != HTTP_OK ? TLSRPT_STS_FETCH_ERROR
                                                                  : TLSRPT_STS_INVALID;
}

static void on_response(void *arg, const struct http_response *response)
{
    struct sts_domain *domain = arg;
    struct sts_policy policy = { 0 };
    const char *error = read_response(response, &policy);
    if (error == NULL) {
        sts_policy_free(&domain->policy);
        domain->policy = policy;
        domain->fetched_ms = elapsed_ms();
        domain->retry_ms = 0;
        memcpy(domain->id, domain->tried_id, sizeof domain->id);
        link_send_policy(domain->cache->queue,
                         &(struct fetched_policy){ .domain = domain->name,
                                                   .id = domain->id,
                                                   .fetched_ms = domain->fetched_ms,
                                                   .max_age_ms = policy.max_age_ms,
                                                   .mode = policy.mode,
                                                   .hosts = buf_peek(&policy.hosts) });
    } else if (response->shortage != NULL) {
        note_shortage(domain, response->shortage);
    } else {
        note_failed_fetch(domain, fault_of(response), response->status, error);
    }
    end_check(domain);
}

static const char *objection(void *arg, const struct endpoint *address)
{
    const struct sts_domain *domain = arg;
    return route_objection(&domain->rules, address);
}

static int64_t bounded(const struct sts_domain *domain, int64_t wait_ms)
{
    return lesser(wait_ms, domain->cache->zone->connect_timeout_ms);
}

static void fetch(struct sts_domain *domain)
{
    struct sts_cache *cache = domain->cache;
    if (cache->http == NULL)
        cache->http = http_client_new(cache->resolver, cache->trusted);
    char *url = xasprintf("https://mta-sts.%s:%d/.well-known/mta-sts.txt", domain->name,
                          (int)cache->config->mta_sts_port);
    http_get(cache->http, &domain->call,
             &(struct http_request){ .url = url,
                                     .user_agent = PACKAGE_NAME "/" PACKAGE_VERSION,
                                     .timeout_ms = bounded(domain, FETCH_TIMEOUT_MS),
                                     .response_limit = POLICY_LIMIT,
                                     .ipv4_only = domain->rules.ignore_ipv6,
                                     .objection = objection,
                                     .done = on_response,
                                     .arg = domain });
    free(url);
}

/* Several records that are meant for MTA-STS count as a malformed one (RFC 8461 3.1). */
static enum sts_record_kind read_id(const struct dns_answer *answer, char id[STS_ID_SIZE])
{
    enum sts_record_kind found = STS_RECORD_UNRELATED;
    for (size_t i = 0; i < answer->count; i++) {
        enum sts_record_kind kind = sts_record_read(buf_peek(&answer->records[i].data), id);
        if (kind != STS_RECORD_UNRELATED)
            found = found == STS_RECORD_UNRELATED ? kind : STS_RECORD_MALFORMED;
    }
    return found;
}

static bool needs_fetch(const struct sts_domain *domain, const char *id)
{
    int64_t now = elapsed_ms();
    if (now < domain->retry_ms && strcmp(id, domain->tried_id) == 0)
        return false;
    return strcmp(id, domain->id) != 0 || now - domain->fetched_ms >= refresh_interval_ms(domain);
}

static void fetch_if_needed(struct sts_domain *domain, const char id[STS_ID_SIZE])
{
    if (id[0] == '\0' || !needs_fetch(domain, id)) {
        end_check(domain);
        return;
    }
    /* The new policy may protect mail that is not protected yet, so that mail waits for it. */
    if (domain->policy.mode != STS_ENFORCE && strcmp(id, domain->id) != 0) {
        timer_stop(&domain->patience);
        domain->overdue = false;
    }
    memcpy(domain->tried_id, id, STS_ID_SIZE);
    fetch(domain);
}

static void on_records(void *arg, const struct dns_answer *answer)
{
    struct sts_domain *domain = arg;
    if (answer->shortage) {
        note_shortage(domain, answer->error);
        end_check(domain);
        return;
    }
    if (answer->status == DNS_FAILED) {
        /* Whoever can block the look-up must not make the policy run out (RFC 8461 10.2). */
        note_failed_lookup(domain, answer->error);
        fetch_if_needed(domain, domain->id);
        return;
    }
    domain->doubt = (struct sts_doubt){ 0 };
    char id[STS_ID_SIZE] = "";
    enum sts_record_kind kind = read_id(answer, id);
    if (kind == STS_RECORD_MALFORMED && elapsed_ms() >= domain->retry_ms) {
        domain->tried_id[0] = '\0';
        note_failed_fetch(domain, TLSRPT_STS_INVALID, 0,
                          "the TXT record is malformed, or there are several");
    }
    if (kind == STS_RECORD_VALID)
        fetch_if_needed(domain, id);
    else
        end_check(domain);
}

static void start_check(struct sts_domain *domain)
{
    if (elapsed_ms() - domain->fetched_ms >= domain->policy.max_age_ms) {
        sts_policy_free(&domain->policy);
        domain->id[0] = '\0';
    }
    bool known = domain->id[0] != '\0' || domain->doubt.since_ms != 0;
    domain->overdue = false;
    timer_start(&domain->patience, bounded(domain, known ? PATIENCE_MS : INT64_MAX));

    char name[sizeof "_mta-sts." + DNS_NAME_SIZE];
    memcpy(stpcpy(name, "_mta-sts."), domain->name, domain->entry.key.len + 1);
    resolver_find(domain->cache->resolver, &domain->lookup, DNS_TXT, name, on_records, domain);
}

static void refresh(void *arg)
{
    leave_cache(arg);
    start_check(arg);
}

static struct sts_domain *domain_new(struct sts_cache *cache, struct span name)
{
    struct sts_domain *domain = xcalloc(1, sizeof *domain + name.len + 1);
    span_copy(domain->name, name.len + 1, name);
    domain->cache = cache;
    domain->busy = true;
    timer_init(&domain->patience, on_impatience, domain);
    timer_init(&domain->refresh, refresh, domain);
    TAILQ_INIT(&domain->waiters);
    index_add(&cache->domains, &domain->entry, span_of(domain->name), domain);
    return domain;
}

static void adopt(struct sts_domain *domain, const struct fetched_policy *news)
{
    /* Senders whose DNS caches disagree on the id would otherwise take turns to fetch. */
    if (domain->call == NULL && domain->id[0] != '\0' && strcmp(domain->id, news->id) != 0) {
        int64_t fresh_ms = news->max_age_ms / 2;
        memcpy(domain->tried_id, domain->id, sizeof domain->id);
        domain->retry_ms =
            news->fetched_ms + (fresh_ms < FETCH_RETRY_MS ? fresh_ms : FETCH_RETRY_MS);
    }
    sts_policy_free(&domain->policy);
    domain->policy = (struct sts_policy){ .mode = news->mode, .max_age_ms = news->max_age_ms };
    buf_append(&domain->policy.hosts, news->hosts);
    domain->fetched_ms = news->fetched_ms;
    span_copy(domain->id, sizeof domain->id, span_of(news->id));
}

bool sts_cache_adopt(struct sts_cache *cache, struct wire *payload)
{
    struct fetched_policy news;
    if (!link_read_policy(payload, &news))
        return false;
    struct sts_domain *domain = index_find(&cache->domains, span_of(news.domain));
    if (domain != NULL && domain->fetched_ms >= news.fetched_ms)
        return true;
    bool being_checked = domain != NULL && domain->busy;
    if (domain == NULL)
        domain = domain_new(cache, span_of(news.domain));
    else if (!being_checked)
        leave_cache(domain);
    adopt(domain, &news);
    if (!being_checked)
        enter_cache(domain);
    return true;
}

void sts_cache_share(struct sts_cache *cache, struct channel *queue)
{
    cache->queue = queue;
}

void sts_find(struct sts_cache *cache, struct sts_waiter *waiter, const struct route *route,
              sts_fn *done, void *arg)
{
    char lower[DNS_NAME_SIZE];
    span_copy(lower, sizeof lower, sts_undotted(span_of(route->name)));
    lower_case(lower);
    struct span name = span_of(lower);

    struct sts_domain *domain = index_find(&cache->domains, name);
    if (domain == NULL) {
        domain = domain_new(cache, name);
        start_check(domain);
    } else if (!domain->busy) {
        refresh(domain);
    } else if (domain->overdue) {
        timer_start(&domain->patience, 0);
    }
    domain->used_ms = elapsed_ms();
    domain->rules = route->rules;
    if (route->kind == ROUTE_RELAY)
        domain->rules.block_local = domain->rules.block_reserved = false;
    *waiter = (struct sts_waiter){ .domain = domain, .done = done, .arg = arg };
    TAILQ_INSERT_TAIL(&domain->waiters, waiter, link);
}

void sts_cancel(struct sts_waiter *waiter)
{
    if (waiter->domain != NULL)
        TAILQ_REMOVE(&waiter->domain->waiters, waiter, link);
    waiter->domain = NULL;
}

struct sts_cache *sts_cache_new(const struct config *config, const struct zone_config *zone,
                                struct resolver *resolver, X509_STORE *trusted)
{
    struct sts_cache *cache = xmalloc(sizeof *cache);
    *cache = (struct sts_cache){
        .config = config, .zone = zone, .resolver = resolver, .trusted = trusted
    };
    TAILQ_INIT(&cache->cached);
    return cache;
}

void sts_cache_free(struct sts_cache **handle)
{
    struct sts_cache *cache = *handle;
    for (struct sts_domain *domain; (domain = index_any(&cache->domains)) != NULL;)
        domain_free(domain);
    http_client_free(&cache->http);
    free(cache);
    *handle = NULL;
}
