#include "server/config/config.h"

#include <string.h>

#include "server/config/stages.h"

struct config *config_from_tree(struct toml *root, struct report *report)
{
    /* What is missing from an unreadable file would only cause misleading errors. */
    if (report->error_count == 0) {
        rules_choose_store(root, report);
        report_interface_add(root);
        layers_add_defaults(root);
        check_tree(root, report);
    }
    if (report->error_count == 0) {
        absent_report(root, report);
        rules_apply(root, report);
        open_relay_check(root, report);
        mail_rules_check(root, report);
        proxies_check(root, report);
        plugin_rules_apply(root, report);
        redis_settings_check(root, report);
        event_settings_check(root, report);
    }
    if (report->error_count == 0)
        return bind_config(root);
    toml_free(root);
    return NULL;
}

struct config *config_load(const struct config_source *source, struct buf *errors)
{
    struct report report = { .errors = errors };
    return config_from_tree(layers_merge(source, &report), &report);
}

const struct interface_config *config_interface(const struct config *config, const char *key)
{
    for (size_t i = 0; i < config->interface_count; i++) {
        if (strcmp(config->interfaces[i].key, key) == 0)
            return &config->interfaces[i];
    }
    return NULL;
}

const struct zone_config *config_routable_zone(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->routable_zone_count; i++) {
        if (strcmp(config->zones[i].name, name) == 0)
            return &config->zones[i];
    }
    return NULL;
}

const struct zone_config *config_zone(const struct config *config, const char *name)
{
    const struct zone_config *zone = config_routable_zone(config, name);
    return zone != NULL && zone < config->zones + config->zone_count ? zone : NULL;
}

static bool first_set(enum tristate first, enum tristate second, enum tristate third)
{
    enum tristate later = second != TRISTATE_UNSET ? second : third;
    return (first != TRISTATE_UNSET ? first : later) == TRISTATE_TRUE;
}

static struct address_rules merge_rules(const struct address_policy *domain,
                                        const struct address_policy *zone,
                                        const struct address_policy *all)
{
    return (struct address_rules){
        first_set(domain->prefer_ipv6, zone->prefer_ipv6, all->prefer_ipv6),
        first_set(domain->ignore_ipv6, zone->ignore_ipv6, all->ignore_ipv6),
        first_set(domain->block_local_addresses, zone->block_local_addresses,
                  all->block_local_addresses),
        first_set(domain->block_reserved_networks, zone->block_reserved_networks,
                  all->block_reserved_networks),
    };
}

struct address_rules config_address_rules(const struct config *config,
                                          const struct zone_config *zone,
                                          const struct domain_config *domain)
{
    return merge_rules(&domain->addresses, &zone->addresses, &config->addresses);
}

bool text_list_has(const struct text_list *list, struct span text)
{
    for (size_t i = 0; i < list->count; i++) {
        if (span_is(text, list->items[i]))
            return true;
    }
    return false;
}
