#include "server/intake/routing.h"

#include "base/endpoint.h"
#include "proto/address.h"
#include "proto/header.h"

const char *route_zone_named(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->routable_zone_count; i++)
        if (span_is(span_of(name), config->zones[i].name))
            return config->zones[i].name;
    return NULL;
}

static const char *zone_by_field(const struct config *config, const struct header_field *field)
{
    for (size_t i = 0; i < config->routable_zone_count; i++) {
        const struct pair_list *rules = &config->zones[i].routing_headers;
        for (size_t j = 0; j < rules->count; j++)
            if (span_is(field->name, rules->items[j].name) &&
                span_is(field->value, rules->items[j].value))
                return config->zones[i].name;
    }
    return NULL;
}

/* The bottom-most field that matches decides. */
static const char *zone_by_header(const struct config *config, struct span header)
{
    const char *zone = NULL;
    for (struct header_field field; header_next(&header, &field);) {
        const char *match = zone_by_field(config, &field);
        if (match != NULL)
            zone = match;
    }
    return zone;
}

/* A domain in the configuration may be spelled in Unicode or in Punycode. */
static bool lists_domain(const struct text_list *list, struct span a_labels)
{
    bool found = text_list_has(list, a_labels);
    struct buf item = { 0 };
    for (size_t i = 0; i < list->count && !found; i++) {
        struct span listed = span_of(list->items[i]);
        buf_clear(&item);
        found = !span_is_ascii(listed) && address_store_domain(listed, &item) &&
                span_equal(buf_peek(&item), a_labels);
    }
    buf_free(&item);
    return found;
}

enum side { SENDER, RECIPIENT };

static const char *zone_by_domain(const struct config *config, enum side side, struct span domain)
{
    struct buf a_labels = { 0 };
    if (!span_is_ascii(domain) && address_store_domain(domain, &a_labels))
        domain = buf_peek(&a_labels);
    const char *name = NULL;
    for (size_t i = 0; i < config->routable_zone_count && name == NULL; i++) {
        const struct zone_config *zone = &config->zones[i];
        if (lists_domain(side == SENDER ? &zone->sender_domains : &zone->recipient_domains, domain))
            name = zone->name;
    }
    buf_free(&a_labels);
    return name;
}

/* The narrowest network decides. */
static const char *zone_by_origin(const struct config *config, const char *origin)
{
    const char *name = config->queue.default_zone;
    int narrowest = -1;
    struct endpoint client;
    struct network network;
    for (size_t i = 0; i < config->routable_zone_count && origin != NULL; i++) {
        const struct text_list *networks = &config->zones[i].origin_addresses;
        if (networks->count == 0 || !endpoint_parse(span_of(origin), 0, &client))
            continue;
        for (size_t j = 0; j < networks->count; j++)
            if (network_parse(span_of(networks->items[j]), &network) &&
                network_contains(&network, &client) && (int)network.prefix_length > narrowest) {
                narrowest = (int)network.prefix_length;
                name = config->zones[i].name;
            }
    }
    return name;
}

struct zone_choice route_message(const struct config *config, const struct envelope *envelope,
                                 struct span header)
{
    return (struct zone_choice){
        .chosen = envelope->sending_zone != NULL ? route_zone_named(config, envelope->sending_zone)
                                                 : zone_by_header(config, header),
        .by_sender = zone_by_domain(config, SENDER, address_domain(span_of(envelope->from))),
        .fallback = zone_by_origin(config, envelope->origin),
    };
}

const char *route_recipient(const struct config *config, const struct zone_choice *route,
                            struct span domain)
{
    if (route->chosen != NULL)
        return route->chosen;
    if (route->by_sender != NULL)
        return route->by_sender;
    const char *zone = zone_by_domain(config, RECIPIENT, domain);
    return zone != NULL ? zone : route->fallback;
}
