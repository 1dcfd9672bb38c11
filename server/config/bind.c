/* server/config/bind.c - fills a struct config from a checked tree, and frees it again. */
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "proto/address.h"
#include "server/config/formats.h"
#include "server/config/relays.h"
#include "server/config/stages.h"

struct config_block {
    struct config_block *next;
    max_align_t items[];
};

/* Zeroed, and freed with the config. */
static void *allocate(struct config *config, size_t count, size_t size)
{
    struct config_block *block = xcalloc(1, sizeof *block + count * size);
    block->next = config->blocks;
    config->blocks = block;
    return block->items;
}

static struct text_list bind_texts(struct config *config, const struct toml *array)
{
    struct text_list list = { .items = allocate(config, toml_count(array), sizeof *list.items) };
    for (const struct toml *item = toml_first(array); item != NULL; item = toml_next(item))
        list.items[list.count++] = item->text.ptr;
    return list;
}

static struct int_list bind_numbers(struct config *config, const struct toml *array)
{
    struct int_list list = { .items = allocate(config, toml_count(array), sizeof *list.items) };
    for (const struct toml *item = toml_first(array); item != NULL; item = toml_next(item))
        list.items[list.count++] = item->integer;
    return list;
}

static struct pair_list bind_pairs(struct config *config, const struct toml *table)
{
    struct pair_list list = { .items = allocate(config, toml_count(table), sizeof *list.items) };
    for (const struct toml *item = toml_first(table); item != NULL; item = toml_next(item))
        list.items[list.count++] = (struct text_pair){ item->key.ptr, item->text.ptr };
    return list;
}

static enum log_level level_named(struct span name)
{
    static const char *const names[] = {
        [LEVEL_SILENT] = "silent",
        [LEVEL_ERROR] = "error",
        [LEVEL_WARN] = "warn",
        [LEVEL_INFO] = "info",
    };
    for (size_t level = 0; level < COUNT_OF(names); level++) {
        if (span_is(name, names[level]))
            return (enum log_level)level;
    }
    return LEVEL_DEBUG;
}

static void bind_field(struct config *config, const struct setting *row, const struct toml *node,
                       void *field)
{
    switch (row->type) {
    case TYPE_BOOL:
    case TYPE_SWITCH:
        *(bool *)field = node_is_on(node);
        break;
    case TYPE_TRISTATE:
        *(enum tristate *)field = node->boolean ? TRISTATE_TRUE : TRISTATE_FALSE;
        break;
    case TYPE_INT:
    case TYPE_SIZE:
    case TYPE_MILLIS:
    case TYPE_SECONDS:
        *(int64_t *)field = value_number(row, node);
        break;
    case TYPE_RATE:
        *(double *)field = rate_gap_ms(node->text.ptr);
        break;
    case TYPE_WAITS:
        *(struct int_list *)field = bind_numbers(config, node);
        break;
    case TYPE_TEXT:
    case TYPE_PEM:
        if (node_text(node) != NULL)
            *(const char **)field = node_text(node);
        break;
    case TYPE_LIST:
    case TYPE_PEM_LIST:
        *(struct text_list *)field = bind_texts(config, node);
        break;
    case TYPE_PAIRS:
        *(struct pair_list *)field = bind_pairs(config, node);
        break;
    case TYPE_LOG_LEVEL:
        *(enum log_level *)field = level_named(node->text);
        break;
    default:
        break;
    }
}

/* Fields that table leaves unset keep what target already holds. */
static void bind_fields(struct config *config, enum setting_owner owner, const struct toml *table,
                        void *target)
{
    for (const struct setting *row = settings; row->path != NULL; row++) {
        if (row->owner != owner)
            continue;
        const char *below = owner == OWNER_TOP ? row->path : strrchr(row->path, '*') + 2;
        const struct toml *node = node_at(table, below);
        if (node != NULL)
            bind_field(config, row, node, (char *)target + row->offset);
    }
}

static void bind_interfaces(struct config *config, const struct toml *entries)
{
    config->interfaces = allocate(config, toml_count(entries), sizeof *config->interfaces);
    for (const struct toml *entry = toml_first(entries); entry != NULL; entry = toml_next(entry)) {
        config->takes_reports |= node_is_on(node_at(entry, "reports"));
        if (!node_is_on(node_at(entry, "enabled")))
            continue;
        struct interface_config *interface = &config->interfaces[config->interface_count++];
        interface->key = interface->name = entry->key.ptr;
        interface->hostname = config->hostname;
        interface->options = entry;
        bind_fields(config, OWNER_INTERFACE, entry, interface);
        const struct toml *port = node_at(entry, "port");
        interface->is_optional =
            interface->takes_reports && port != NULL && port->place.source == NULL;
        interface->disable_reverse_lookup |= interface->takes_reports; /* It can make no socket. */
    }
}

/* `throttling` is a rate for each connection, so with it the default is the one that ZoneMTA has.
 */
static int64_t default_connections(const struct zone_config *zone)
{
    enum { USUAL = 500, THROTTLED_DEFAULT_ZONE = 10 };
    if (zone->throttle_count == 0)
        return USUAL;
    return strcmp(zone->name, "default") == 0 ? THROTTLED_DEFAULT_ZONE : 1;
}

static void bind_sending(struct config *config, const struct toml *entry, struct zone_config *zone)
{
    zone->pool = allocate(config, pools_list(config->tree, entry, NULL), sizeof *zone->pool);
    zone->pool_count = pools_list(config->tree, entry, zone->pool);
    zone->pool_hash_from = node_is_on(node_at(entry, "poolHash"));
    const char *rate = node_text(node_at(entry, "throttling"));
    if (rate != NULL)
        rate_parse(rate, &zone->throttle_count, &zone->throttle_period_ms);
    zone->connections_are_set = zone->connections > 0;
    if (!zone->connections_are_set)
        zone->connections = default_connections(zone);
}

static const char *keep_text(struct config *config, char *text)
{
    size_t size = strlen(text) + 1;
    char *kept = memcpy(allocate(config, size, 1), text, size);
    free(text);
    return kept;
}

/* `port` and `secure` are for the hosts that do not say. */
static void bind_hosts(struct config *config, const struct toml *list, const struct toml *port,
                       const struct toml *secure, struct relay_config *relay)
{
    enum { SMTP_PORT = 25, SUBMISSIONS_PORT = 465 };
    relay->hosts = allocate(config, toml_count(list), sizeof *relay->hosts);
    for (const struct toml *item = toml_first(list); item != NULL; item = toml_next(item)) {
        struct relay_host *host = &relay->hosts[relay->host_count++];
        struct span name;
        relay_host_parse(item->text.ptr, &name, &host->port);
        host->name = keep_text(config, span_dup(name));
        host->secure = node_is_on(secure) || host->port == SUBMISSIONS_PORT;
        if (host->port == 0)
            host->port = port != NULL ? (uint16_t)port->integer : SMTP_PORT;
    }
}

/* An entry without hosts of its own goes to the zone's, on the zone's terms. */
static const struct toml *host_setting(const struct toml *entry, const char *key)
{
    const struct toml *own = node_at(entry, key), *zone = entry->parent->parent;
    return node_is_on(node_at(entry, "host")) || (own != NULL && own->type != TOML_ARRAY)
               ? own
               : node_at(zone, key);
}

static size_t count_or_one(const struct toml *list)
{
    return toml_first(list) != NULL ? toml_count(list) : 1;
}

static void add_choices(struct zone_config *zone, const struct toml *entry,
                        const struct relay_config *relay)
{
    const struct toml *tenant = toml_first(node_at(entry, "tenants"));
    do {
        const struct toml *sender = toml_first(node_at(entry, "senders"));
        do
            zone->choices[zone->choice_count++] =
                (struct relay_choice){ tenant != NULL ? tenant->text.ptr : "",
                                       sender != NULL ? sender->text.ptr : "", relay };
        while (sender != NULL && (sender = toml_next(sender)) != NULL);
    } while (tenant != NULL && (tenant = toml_next(tenant)) != NULL);
}

static void bind_relays(struct config *config, const struct toml *table, struct zone_config *zone)
{
    zone->relay.path = keep_text(config, xasprintf("zones.%s", zone->name));
    bind_hosts(config, node_at(table, "host"), node_at(table, "port"), node_at(table, "secure"),
               &zone->relay);
    zone->host = zone->relay.host_count > 0 ? zone->relay.hosts[0].name : NULL;

    const struct toml *entries = node_at(table, "relays");
    size_t choices = 0;
    for (const struct toml *entry = toml_first(entries); entry != NULL; entry = toml_next(entry))
        choices +=
            count_or_one(node_at(entry, "tenants")) * count_or_one(node_at(entry, "senders"));
    zone->relays = allocate(config, toml_count(entries), sizeof *zone->relays);
    zone->choices = allocate(config, choices, sizeof *zone->choices);
    for (const struct toml *entry = toml_first(entries); entry != NULL; entry = toml_next(entry)) {
        struct relay_config *relay = &zone->relays[zone->relay_count++];
        relay->path = keep_text(
            config, xasprintf("%s." RELAY_LABEL_PREFIX "%s", zone->relay.path, entry->key.ptr));
        relay->label = relay->path + strlen(zone->relay.path) + 1;
        bind_fields(config, OWNER_RELAY, entry, relay);
        bind_hosts(config, host_setting(entry, "host"), host_setting(entry, "port"),
                   host_setting(entry, "secure"), relay);
        add_choices(zone, entry, relay);
    }
    qsort(zone->choices, zone->choice_count, sizeof *zone->choices, relay_choice_compare);
}

static void bind_zones(struct config *config, const struct toml *entries)
{
    config->zones = allocate(config, toml_count(entries), sizeof *config->zones);
    for (const struct toml *entry = toml_first(entries); entry != NULL; entry = toml_next(entry)) {
        if (node_is_on(node_at(entry, "disabled")))
            continue;
        struct zone_config *zone = &config->zones[config->routable_zone_count++];
        zone->name = entry->key.ptr;
        zone->log_level = config->log_level;
        bind_fields(config, OWNER_ZONE, entry, zone);
        bind_sending(config, entry, zone);
        bind_relays(config, entry, zone);
    }
    if (node_is_on(node_at(config->tree, "queueServer.enabled")))
        config->zone_count = config->routable_zone_count;
}

static int compare_domains(const void *left, const void *right)
{
    return strcasecmp(((const struct domain_config *)left)->name,
                      ((const struct domain_config *)right)->name);
}

static void bind_domains(struct config *config, const struct toml *entries)
{
    const struct toml *singular = node_at(entries, "default");
    const struct toml *plural = node_at(entries, "defaults");
    config->domain_default.name = "default";
    bind_fields(config, OWNER_DOMAIN, singular, &config->domain_default);
    bind_fields(config, OWNER_DOMAIN, plural, &config->domain_default);
    config->domains = allocate(config, toml_count(entries), sizeof *config->domains);
    for (const struct toml *entry = toml_first(entries); entry != NULL; entry = toml_next(entry)) {
        if (entry == singular || entry == plural)
            continue;
        struct domain_config *domain = &config->domains[config->domain_count++];
        *domain = config->domain_default;
        domain->name = entry->key.ptr;
        bind_fields(config, OWNER_DOMAIN, entry, domain);
    }
    qsort(config->domains, config->domain_count, sizeof *config->domains, compare_domains);
}

const struct domain_config *config_domain(const struct config *config, const char *domain)
{
    struct buf a_labels = { 0 };
    if (!span_is_ascii(span_of(domain)) && address_store_domain(span_of(domain), &a_labels))
        domain = buf_text(&a_labels);
    const struct domain_config *found =
        bsearch(&(struct domain_config){ .name = domain }, config->domains, config->domain_count,
                sizeof *config->domains, compare_domains);
    buf_free(&a_labels);
    return found != NULL ? found : &config->domain_default;
}

static void bind_providers(struct config *config, const struct toml *entries)
{
    config->providers = allocate(config, toml_count(entries), sizeof *config->providers);
    for (const struct toml *entry = toml_first(entries); entry != NULL; entry = toml_next(entry)) {
        if (node_is_on(node_at(entry, "disabled")))
            continue;
        struct provider_config *provider = span_equal(entry->key, SPAN("default"))
                                               ? &config->provider_default
                                               : &config->providers[config->provider_count++];
        provider->name = entry->key.ptr;
        bind_fields(config, OWNER_PROVIDER, entry, provider);
    }
}

static void bind_notices(struct config *config, const struct toml *entries)
{
    struct bounce_config *bounce = &config->bounce;
    bounce->zones = allocate(config, toml_count(entries), sizeof *bounce->zones);
    for (const struct toml *entry = toml_first(entries); entry != NULL; entry = toml_next(entry)) {
        if (node_is_on(node_at(entry, "disabled")))
            continue;
        struct notice_config *notice = &bounce->zones[bounce->zone_count++];
        *notice = bounce->notice;
        notice->for_zone = entry->key.ptr;
        bind_fields(config, OWNER_NOTICE, entry, notice);
    }
}

unsigned plugin_contexts(const struct toml *enabled)
{
    unsigned contexts = 0, all = CONTEXT_RECEIVER | CONTEXT_MAIN | CONTEXT_SENDER;
    if (enabled->type != TOML_ARRAY)
        return all;
    for (const struct toml *name = toml_first(enabled); name != NULL; name = toml_next(name))
        contexts |= span_is(name->text, "receiver") ? CONTEXT_RECEIVER
                    : span_is(name->text, "main")   ? CONTEXT_MAIN
                    : span_is(name->text, "sender") ? CONTEXT_SENDER
                                                    : all;
    return contexts;
}

static int64_t ordering_of(const struct toml *plugin)
{
    const struct toml *ordering = node_at(plugin, "ordering");
    return ordering != NULL ? ordering->integer : INT64_MAX;
}

static void bind_plugins(struct config *config, const struct toml *entries)
{
    struct plugin_config *plugins = allocate(config, toml_count(entries), sizeof *plugins);
    for (const struct toml *entry = toml_first(entries); entry != NULL; entry = toml_next(entry)) {
        const struct toml *enabled = node_at(entry, "enabled");
        if (!node_is_on(enabled))
            continue;
        size_t place = config->plugin_count++;
        for (; place > 0 && ordering_of(plugins[place - 1].options) > ordering_of(entry); place--)
            plugins[place] = plugins[place - 1];
        plugins[place] = (struct plugin_config){ entry->key.ptr, plugin_contexts(enabled), entry };
    }
    config->plugins = plugins;
}

/* These defaults are not in the table, or there would always be a dbs.redis. */
static const struct redis_config redis_defaults = {
    .server = { "127.0.0.1", 6379 },
    .db = 3,
    .connect_timeout_ms = 10 * SECOND_MS,
    .command_timeout_ms = 2 * SECOND_MS,
    .tls_verified = true,
};

static void bind_redis(struct config *config, const struct toml *table)
{
    enum { SENTINEL_PORT = 26379 };
    struct redis_config *redis = &config->redis;
    const struct toml *tls = node_at(table, "tls"), *sentinels = node_at(table, "sentinels");
    redis->enabled = table != NULL && table->type == TOML_TABLE;
    redis->tls = tls != NULL && (tls->type == TOML_TABLE || tls->boolean);
    redis->sentinels = allocate(config, toml_count(sentinels), sizeof *redis->sentinels);
    for (const struct toml *each = toml_first(sentinels); each != NULL; each = toml_next(each)) {
        const struct toml *port = node_at(each, "port");
        redis->sentinels[redis->sentinel_count++] =
            (struct redis_address){ node_text(node_at(each, "host")),
                                    port != NULL ? port->integer : SENTINEL_PORT };
    }
}

static void bind_store(struct queue_config *queue, const struct toml *root)
{
    bool mongodb = span_is(span_of(node_text(node_at(root, "queue.backend"))), "mongodb");
    queue->backend = mongodb ? BACKEND_MONGODB : BACKEND_EMBEDDED;
    if (queue->mongo_database != NULL && database_is_uri(queue->mongo_database)) {
        queue->mongo_uri = queue->mongo_database;
        queue->mongo_database = NULL;
    }
}

struct config *bind_config(struct toml *root)
{
    struct config *config = xcalloc(1, sizeof *config);
    config->tree = root;
    config->redis = redis_defaults;
    bind_fields(config, OWNER_TOP, root, config);
    if (config->nameservers.count == 0)
        config->nameservers = bind_texts(config, node_at(root, "nameservers"));
    if (!node_is_on(node_at(root, "plugins.core/delivery-loop.enabled")))
        config->headers.max_hops = 0;
    bind_store(&config->queue, root);
    bind_redis(config, node_at(root, "dbs.redis"));
    bind_interfaces(config, node_at(root, "smtpInterfaces"));
    bind_zones(config, node_at(root, "zones"));
    bind_domains(config, node_at(root, "domainConfig"));
    bind_providers(config, node_at(root, "providers"));
    bind_notices(config, node_at(root, "plugins.core/email-bounce.zoneConfig"));
    bind_plugins(config, node_at(root, "plugins"));
    return config;
}

void config_free(struct config **config)
{
    if (*config == NULL)
        return;
    for (struct config_block *block = (*config)->blocks, *next; block != NULL; block = next) {
        next = block->next;
        free(block);
    }
    buf_free(&(*config)->certificate_ends);
    toml_free((*config)->tree);
    free(*config);
    *config = NULL;
}
