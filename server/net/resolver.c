#include "server/net/resolver.h"

#include <assert.h>
#include <search.h>
#include <strings.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/loop.h"
#include "server/net/dns_client.h"

enum {
    CACHE_LIMIT = 4096,
    QUERY_LIMIT = 2048, /* A cancelled look-up's query lives on, so owners cannot bound them. */
    ABSENCE_TTL_MS = 30 * 1000,
    FAILURE_TTL_MS = 1000,
};

struct lookup {
    struct lookup **handle;
    lookup_fn *done;
    void *arg;
    struct cache_entry *entry;
    TAILQ_ENTRY(lookup) link;
};

struct entry_key {
    enum dns_type type;
    bool local;
    const char *name;
};

/* One question. It is busy from being asked until its look-ups are answered, and cached after. */
struct cache_entry {
    struct entry_key key; /* First, as the tree holds pointers to it. */
    struct resolver *resolver;
    bool busy;
    struct dns_answer answer;
    int64_t expires_ms;
    struct task announce;
    TAILQ_HEAD(, lookup) lookups;
    TAILQ_ENTRY(cache_entry) link; /* In the cache, or among those asked, or in neither. */
    char name[];
};

struct resolver {
    struct dns_client *client;
    int64_t ttl_limit_ms;
    void *entries;                   /* A tsearch() tree. */
    TAILQ_HEAD(, cache_entry) cache; /* Least recently used first. */
    TAILQ_HEAD(, cache_entry) asked; /* Those that wait for the client. */
    size_t cache_size, queries;
};

static int compare_keys(const void *left, const void *right)
{
    const struct entry_key *a = left;
    const struct entry_key *b = right;
    if (a->type != b->type)
        return (int)a->type - (int)b->type;
    return a->local != b->local ? a->local - b->local : strcasecmp(a->name, b->name);
}

static struct lookup take_lookup(struct cache_entry *entry, struct lookup *lookup)
{
    struct lookup taken = *lookup;
    TAILQ_REMOVE(&entry->lookups, lookup, link);
    *lookup->handle = NULL;
    free(lookup);
    return taken;
}

static void entry_free(void *arg)
{
    struct cache_entry *entry = arg;
    for (struct lookup *next = TAILQ_FIRST(&entry->lookups), *lookup; (lookup = next) != NULL;) {
        next = TAILQ_NEXT(lookup, link);
        take_lookup(entry, lookup);
    }
    task_cancel(&entry->announce);
    dns_answer_free(&entry->answer);
    free(entry);
}

static void forget(struct cache_entry *entry)
{
    tdelete(&entry->key, &entry->resolver->entries, compare_keys);
    entry_free(entry);
}

static void leave_cache(struct cache_entry *entry)
{
    TAILQ_REMOVE(&entry->resolver->cache, entry, link);
    entry->resolver->cache_size--;
    entry->busy = true;
}

static void forget_oldest(struct resolver *resolver)
{
    struct cache_entry *oldest = TAILQ_FIRST(&resolver->cache);
    leave_cache(oldest);
    forget(oldest);
}

static void enter_cache(struct cache_entry *entry)
{
    struct resolver *resolver = entry->resolver;
    if (resolver->cache_size == CACHE_LIMIT)
        forget_oldest(resolver);
    TAILQ_INSERT_TAIL(&resolver->cache, entry, link);
    resolver->cache_size++;
    entry->busy = false;
}

static void announce(void *arg)
{
    struct cache_entry *entry = arg;
    while (!TAILQ_EMPTY(&entry->lookups)) {
        struct lookup lookup = take_lookup(entry, TAILQ_FIRST(&entry->lookups));
        lookup.done(lookup.arg, &entry->answer);
    }
    if (entry->expires_ms > elapsed_ms())
        enter_cache(entry);
    else
        forget(entry);
}

static void on_answer(void *arg, struct dns_answer answer)
{
    struct cache_entry *entry = arg;
    int64_t ttl_ms = answer.status == DNS_FOUND    ? answer.ttl_ms
                     : answer.status == DNS_FAILED ? FAILURE_TTL_MS
                                                   : lesser(answer.ttl_ms, ABSENCE_TTL_MS);
    entry->resolver->queries--;
    TAILQ_REMOVE(&entry->resolver->asked, entry, link);
    entry->answer = answer;
    entry->expires_ms = elapsed_ms() + lesser(ttl_ms, entry->resolver->ttl_limit_ms);
    task_schedule(&entry->announce);
}

static void ask(struct cache_entry *entry)
{
    struct resolver *resolver = entry->resolver;
    dns_answer_free(&entry->answer);
    TAILQ_INSERT_TAIL(&resolver->asked, entry, link);
    if (resolver->queries++ < QUERY_LIMIT)
        dns_client_ask(resolver->client, entry->key.type, entry->name, entry->key.local, on_answer,
                       entry);
    else
        on_answer(entry, (struct dns_answer){ .status = DNS_FAILED,
                                              .error = "too many look-ups are waiting",
                                              .shortage = true });
}

static struct cache_entry *entry_new(struct resolver *resolver, struct entry_key key)
{
    struct span name = span_of(key.name);
    struct cache_entry *entry = xcalloc(1, sizeof *entry + name.len + 1);
    span_copy(entry->name, name.len + 1, name);
    entry->key = (struct entry_key){ key.type, key.local, entry->name };
    entry->resolver = resolver;
    entry->busy = true;
    task_init(&entry->announce, announce, entry);
    TAILQ_INIT(&entry->lookups);
    must_allocate(tsearch(&entry->key, &resolver->entries, compare_keys));
    return entry;
}

/* The client is new, and what the last one learnt or was asked came from other servers. */
static void start_over(struct resolver *resolver)
{
    for (struct cache_entry *next = TAILQ_FIRST(&resolver->cache), *entry;
         (entry = next) != NULL;) {
        next = TAILQ_NEXT(entry, link);
        leave_cache(entry);
        forget(entry);
    }
    for (size_t left = resolver->queries; left > 0; left--) {
        struct cache_entry *entry = TAILQ_FIRST(&resolver->asked);
        TAILQ_REMOVE(&resolver->asked, entry, link);
        resolver->queries--;
        ask(entry);
    }
}

static void find(struct resolver *resolver, struct lookup **handle, struct entry_key key,
                 lookup_fn *done, void *arg)
{
    assert(*handle == NULL);
    if (dns_client_follow_system(resolver->client))
        start_over(resolver);
    struct cache_entry **known = tfind(&key, &resolver->entries, compare_keys);
    struct cache_entry *entry = known != NULL ? *known : entry_new(resolver, key);
    struct lookup *lookup = *handle = xmalloc(sizeof *lookup);
    *lookup = (struct lookup){ .handle = handle, .done = done, .arg = arg, .entry = entry };
    TAILQ_INSERT_TAIL(&entry->lookups, lookup, link);
    if (known != NULL && entry->busy)
        return;
    if (known != NULL)
        leave_cache(entry);
    if (entry->expires_ms > elapsed_ms())
        task_schedule(&entry->announce);
    else
        ask(entry);
}

void resolver_find(struct resolver *resolver, struct lookup **handle, enum dns_type type,
                   const char *name, lookup_fn *done, void *arg)
{
    find(resolver, handle, (struct entry_key){ type, false, name }, done, arg);
}

const struct dns_answer *resolver_cached(struct resolver *resolver, enum dns_type type,
                                         const char *name)
{
    struct cache_entry **known =
        tfind(&(struct entry_key){ type, false, name }, &resolver->entries, compare_keys);
    return known != NULL && (*known)->expires_ms > elapsed_ms() ? &(*known)->answer : NULL;
}

void resolver_find_host(struct resolver *resolver, struct lookup **handle, enum dns_type type,
                        const char *name, lookup_fn *done, void *arg)
{
    find(resolver, handle, (struct entry_key){ type, true, name }, done, arg);
}

bool resolver_lists_host(struct resolver *resolver, const char *name)
{
    return dns_client_lists(resolver->client, name);
}

void resolver_find_name(struct resolver *resolver, struct lookup **handle,
                        const struct endpoint *address, lookup_fn *done, void *arg)
{
    struct buf name = { 0 };
    if (address->any.sa_family == AF_INET) {
        const unsigned char *bytes = (const unsigned char *)&address->v4.sin_addr;
        buf_printf(&name, "%u.%u.%u.%u.in-addr.arpa", bytes[3], bytes[2], bytes[1], bytes[0]);
    } else {
        const unsigned char *bytes = address->v6.sin6_addr.s6_addr;
        for (size_t i = sizeof address->v6.sin6_addr; i-- > 0;)
            buf_printf(&name, "%x.%x.", bytes[i] & 0xfU, (unsigned)bytes[i] >> 4);
        buf_append_text(&name, "ip6.arpa");
    }
    resolver_find(resolver, handle, DNS_PTR, buf_text(&name), done, arg);
    buf_free(&name);
}

void lookup_cancel(struct lookup **handle)
{
    if (*handle != NULL)
        take_lookup((*handle)->entry, *handle);
}

bool resolver_configure(struct resolver *resolver, const struct config *config, struct buf *error)
{
    struct dns_client *client = dns_client_new(config, error);
    if (client == NULL)
        return false;
    if (resolver->client != NULL)
        dns_client_free(resolver->client);
    resolver->client = client;
    resolver->ttl_limit_ms = config->dns_caching ? config->dns_cache_ttl_ms : 0;
    start_over(resolver);
    return true;
}

struct resolver *resolver_new(const struct config *config, struct buf *error)
{
    struct resolver *resolver = xcalloc(1, sizeof *resolver);
    TAILQ_INIT(&resolver->cache);
    TAILQ_INIT(&resolver->asked);
    if (resolver_configure(resolver, config, error))
        return resolver;
    free(resolver);
    return NULL;
}

void resolver_free(struct resolver **resolver)
{
    if (*resolver == NULL)
        return;
    dns_client_free((*resolver)->client);
    tdestroy((*resolver)->entries, entry_free);
    free(*resolver);
    *resolver = NULL;
}
