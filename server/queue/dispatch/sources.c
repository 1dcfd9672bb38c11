#include "server/queue/dispatch/sources.h"

#include <string.h>
#include <zlib.h>

#include "base/endpoint.h"
#include "proto/source_pool.h"
#include "server/queue/limits/redis_sync.h"
#include "server/queue/limits/warmup.h"
#include "storage/bson_json.h"

enum {
    LISTINGS_LIMIT = 100000,
    TRACKED_PROVIDERS = 4096, /* By hash: one that collides starts again. */
};

struct listing {
    struct index_entry entry;
    TAILQ_ENTRY(listing) link;
    int64_t since_ms;
    struct buf cause; /* Packed: id, seq and reply. */
    char key[];
};

static const struct queue_context *context;
static struct index listings;
static TAILQ_HEAD(listing_queue, listing) by_age = TAILQ_HEAD_INITIALIZER(by_age);
static size_t listing_count;

/* How the last connection from a zone to a provider went. */
static struct last_family {
    uint32_t hash;
    bool ipv6;
} last_families[TRACKED_PROVIDERS];

void sources_start(const struct queue_context *queue)
{
    context = queue;
}

/* The address in its one spelling, then the domain. Valid until the next call. */
static struct span listing_key(const char *domain, const char *address)
{
    static struct buf key;
    struct endpoint endpoint;
    char spelled[INET6_ADDRSTRLEN];
    if (endpoint_parse(span_of(address), 0, &endpoint))
        address = endpoint_address(&endpoint, spelled);
    buf_clear(&key);
    buf_printf(&key, "%s %s", address, domain);
    return buf_peek(&key);
}

static void forget(struct listing *listing)
{
    index_remove(&listings, &listing->entry);
    TAILQ_REMOVE(&by_age, listing, link);
    listing_count--;
    buf_free(&listing->cause);
    free(listing);
}

static void forget_old_listings(void)
{
    for (struct listing *next, *oldest = TAILQ_FIRST(&by_age); oldest != NULL; oldest = next) {
        if (listing_count < LISTINGS_LIMIT &&
            elapsed_ms() - oldest->since_ms < context->config->blacklist_ttl_ms)
            return;
        next = TAILQ_NEXT(oldest, link);
        forget(oldest);
    }
}

/* False if the listing is known already. */
static bool add_listing(struct span key, int64_t age_ms)
{
    forget_old_listings();
    if (index_find(&listings, key) != NULL)
        return false;
    struct listing *listing = xcalloc(1, sizeof *listing + key.len);
    listing->since_ms = elapsed_ms() - age_ms;
    memcpy(listing->key, key.ptr, key.len);
    index_add(&listings, &listing->entry, (struct span){ listing->key, key.len }, listing);
    struct listing *older = TAILQ_LAST(&by_age, listing_queue);
    while (older != NULL && older->since_ms > listing->since_ms)
        older = TAILQ_PREV(older, listing_queue, link);
    if (older != NULL)
        TAILQ_INSERT_AFTER(&by_age, older, listing, link);
    else
        TAILQ_INSERT_HEAD(&by_age, listing, link);
    listing_count++;
    return true;
}

void sources_note_listing(const struct store_row *row, const char *address, const char *reply)
{
    struct span key = listing_key(row->domain, address);
    if (add_listing(key, 0)) {
        redis_sync_tell_listing(key);
        log_event(LEVEL_WARN, "ADDBLADDRESS", FIELD_TEXT("ip", address),
                  FIELD_TEXT("domain", row->domain));
    }
    struct listing *listing = index_find(&listings, key);
    if (listing == NULL || buf_len(&listing->cause) > 0)
        return;
    wire_put_text(&listing->cause, row->id);
    wire_put_text(&listing->cause, row->seq);
    wire_put_text(&listing->cause, reply);
}

void sources_hear_listing(struct span key, int64_t age_ms)
{
    if (age_ms < context->config->blacklist_ttl_ms)
        add_listing(key, age_ms);
}

void sources_each_listing(void (*visit)(void *arg, const struct listing_view *listing), void *arg)
{
    forget_old_listings();
    const struct listing *listing;
    TAILQ_FOREACH (listing, &by_age, link) {
        struct wire cause = { .rest = buf_peek(&listing->cause) };
        struct listing_view view = { .domain = listing->entry.key,
                                     .age_ms = elapsed_ms() - listing->since_ms };
        view.address = span_cut(&view.domain, ' ');
        view.id = wire_text(&cause);
        view.seq = wire_text(&cause);
        view.reply = wire_text(&cause);
        visit(arg, &view);
    }
}

static bool is_barred(const struct domain_config *settings, const char *domain, const char *address)
{
    return text_list_has(&settings->disabled_addresses, span_of(address)) ||
           (listing_count > 0 && index_find(&listings, listing_key(domain, address)) != NULL);
}

static bool is_ipv6(const char *address)
{
    return strchr(address, ':') != NULL;
}

/* The envelope's sender, else the header's, else the client. */
static const char *sender_of(const struct delivery *delivery)
{
    static const char *const paths[] = { "from", "parsedEnvelope.from", "origin" };
    struct span envelope = delivery->message->stored.envelope;
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        bson_iter_t top, found;
        if (bson_open(envelope, &top) && bson_iter_find_descendant(&top, paths[i], &found) &&
            BSON_ITER_HOLDS_UTF8(&found) && bson_iter_utf8(&found, NULL)[0] != '\0')
            return bson_iter_utf8(&found, NULL);
    }
    return NULL;
}

static char *hash_key(const struct zone_config *zone, const struct delivery *delivery)
{
    bool by_sender = zone->pool_hash_from;
    bson_iter_t own;
    if (delivery_field(delivery, "poolHash", &own) && BSON_ITER_HOLDS_UTF8(&own))
        by_sender = strcmp(bson_iter_utf8(&own, NULL), "from") == 0;
    const char *sender = by_sender ? sender_of(delivery) : NULL;
    return sender != NULL ? xstrdup(sender)
                          : xasprintf("%s.%s", delivery->row.id, delivery->row.seq);
}

struct choice {
    const struct zone_config *zone;
    const struct delivery *delivery;
    const struct domain_config *domain;
    const char *provider;
    char *key;
};

/* A listed address is used only if all are listed; one at its warm-up cap only if all are
 * capped. */
static const struct pool_entry *choose(const struct choice *choice, int family)
{
    const struct zone_config *zone = choice->zone;
    struct pool_share *shares = xcalloc(zone->pool_count, sizeof *shares);
    size_t *positions = xcalloc(zone->pool_count, sizeof *positions);
    const struct pool_entry *chosen = NULL;
    for (int pass = 0; pass < 2; pass++) {
        size_t count = 0;
        for (size_t i = 0; i < zone->pool_count; i++) {
            const struct pool_entry *each = &zone->pool[i];
            if (is_ipv6(each->address) != (family == AF_INET6))
                continue;
            bool barred = warmup_is_capped(each, choice->provider) ||
                          (pass == 0 &&
                           is_barred(choice->domain, choice->delivery->row.domain, each->address));
            shares[count] = (struct pool_share){ each->ratio, barred };
            positions[count++] = i;
        }
        if (count > 0)
            chosen = &zone->pool[positions[source_pool_pick(shares, count, span_of(choice->key))]];
        if (!warmup_is_capped(chosen, choice->provider))
            break;
    }
    free(shares);
    free(positions);
    return chosen;
}

static const char *address_of(const struct pool_entry *entry)
{
    struct endpoint address;
    return entry != NULL && endpoint_parse(span_of(entry->address), 0, &address) &&
                   !endpoint_is_unspecified(&address)
               ? entry->address
               : "";
}

static uint32_t route_hash(const struct zone_config *zone, const char *provider)
{
    uLong of_zone = crc32_z(0, (const unsigned char *)zone->name, strlen(zone->name) + 1);
    return (uint32_t)crc32_z(of_zone, (const unsigned char *)provider, strlen(provider));
}

static bool expects_ipv6(const struct zone_config *zone, const char *provider, bool preferred)
{
    uint32_t hash = route_hash(zone, provider);
    const struct last_family *last = &last_families[hash % TRACKED_PROVIDERS];
    return last->hash == hash ? last->ipv6 : preferred;
}

const char *sources_note_used(const struct zone_config *zone, const char *provider,
                              const char *address)
{
    uint32_t hash = route_hash(zone, provider);
    last_families[hash % TRACKED_PROVIDERS] = (struct last_family){ hash, is_ipv6(address) };
    struct endpoint used, each;
    if (!endpoint_parse(span_of(address), 0, &used))
        return "";
    for (size_t i = 0; i < zone->pool_count; i++)
        if (endpoint_parse(span_of(zone->pool[i].address), 0, &each) &&
            endpoint_same_address(&each, &used))
            return zone->pool[i].address;
    return "";
}

struct sources sources_choose(const struct zone_config *zone, const struct delivery *delivery,
                              const char *provider)
{
    /* A pool is for mail servers, and a URL may not even be in its reach. */
    if (zone->pool_count == 0 || delivery_sets(delivery, "http"))
        return (struct sources){ .counted = "", .other = "" };
    forget_old_listings();
    struct choice choice = { zone, delivery, config_domain(context->config, delivery->row.domain),
                             provider, hash_key(zone, delivery) };
    struct address_rules rules = config_address_rules(context->config, zone, choice.domain);
    struct sources sources = { .ipv4 = choose(&choice, AF_INET) };
    bool ipv6_first = false;
    if (!rules.ignore_ipv6) {
        sources.ipv6 = choose(&choice, AF_INET6);
        ipv6_first = expects_ipv6(zone, provider, rules.prefer_ipv6);
    }
    free(choice.key);
    sources.without_ipv6 = warmup_is_capped(sources.ipv6, provider);
    if (sources.without_ipv6) {
        sources.ipv6 = NULL;
        ipv6_first = false;
    }
    sources.counted = address_of(ipv6_first ? sources.ipv6 : sources.ipv4);
    sources.other = address_of(ipv6_first ? sources.ipv4 : sources.ipv6);
    sources.capped = warmup_is_capped(sources.ipv4, provider);
    return sources;
}

bool sources_may_free_up(const struct zone_config *zone, const char *provider)
{
    for (size_t i = 0; i < zone->pool_count; i++)
        if (warmup_is_unsettled(&zone->pool[i], provider))
            return true;
    return false;
}

bool sources_are_granted(const struct sources *sources, const char *provider)
{
    bool ipv4 = warmup_is_granted(sources->ipv4, provider);
    return warmup_is_granted(sources->ipv6, provider) && ipv4;
}

void sources_charge(struct delivery *delivery, const struct sources *sources, const char *provider)
{
    delivery->warmups[0] = warmup_charge(sources->ipv4, provider);
    delivery->warmups[1] = warmup_charge(sources->ipv6, provider);
}

void sources_settle(struct delivery *delivery, const char *delivered_from)
{
    for (size_t i = 0; i < COUNT_OF(delivery->warmups); i++)
        warmup_settle(&delivery->warmups[i], delivered_from);
}
