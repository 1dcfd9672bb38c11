#include "server/queue/admin/sites.h"

#include <string.h>

#include "base/clock.h"
#include "server/queue/dispatch/schedule.h"

enum { SITES_SHOWN = 1000, SITES_EXPOSED = 50 };

/* A bound without a name holds no mail back from a site. */
static const struct {
    const char *name, *text;
} bounds[] = {
    [BOUND_ATTEMPTS] = { "maxConnections", "a domain's maxConnections" },
    [BOUND_ZONE] = { "zone", "the zone's connections or rate" },
    [BOUND_ZONE_STALLED] = { "zoneStalled", "its share of a stalled zone" },
    [BOUND_CONNECTIONS] = { "connections", "a connection limit in the settings" },
    [BOUND_CONNECTION_RATE] = { "connectionRate", "a connection rate in the settings" },
    [BOUND_MESSAGE_RATE] = { "messageRate", "a message rate in the settings" },
    [BOUND_SLOWDOWN] = { "slowdown", "its request for a lower rate" },
    [BOUND_WINDOW] = { "growing", "a window that is still growing" },
    [BOUND_LEVEL] = { "refusals", "its refusal of more connections" },
    [BOUND_CEILING] = { "ceiling", "the widest window allowed" },
    [BOUND_DOWN] = { "down", "an outage: it is being probed" },
};

static bool is_bound(const struct site_view *site)
{
    return bounds[site->bound].name != NULL;
}

/* Listing */

struct site_list {
    struct buf memory;
    struct site_view *sites;
    size_t count;
};

static void add_site(void *memory, const struct site_view *site)
{
    buf_append(memory, (struct span){ (const char *)site, sizeof *site });
}

static int compare_names(const struct site_view *a, const struct site_view *b)
{
    int order = strcmp(a->site, b->site);
    if (order == 0)
        order = strcmp(a->zone, b->zone);
    return order != 0 ? order : strcmp(a->source, b->source);
}

static int busiest_first(const void *left, const void *right)
{
    const struct site_view *a = left, *b = right;
    if (a->connections != b->connections)
        return a->connections > b->connections ? -1 : 1;
    return is_bound(a) != is_bound(b) ? is_bound(b) - is_bound(a) : compare_names(a, b);
}

static int by_name_then_busiest(const void *left, const void *right)
{
    int order = compare_names(left, right);
    return order != 0 ? order : busiest_first(left, right);
}

/* The scheduler shows a domain that limits its connections apart from the rest of its site. Such
 * parts are joined here, and the busiest gives the round trip and the messages per connection. */
static void join_parts(struct site_list *list)
{
    qsort(list->sites, list->count, sizeof *list->sites, by_name_then_busiest);
    struct site_view *whole = list->sites;
    for (const struct site_view *part = whole + 1; part < list->sites + list->count; part++) {
        if (compare_names(whole, part) != 0) {
            *++whole = *part;
            continue;
        }
        whole->connections += part->connections;
        if (!is_bound(whole))
            whole->bound = part->bound;
    }
    list->count = (size_t)(whole - list->sites) + 1;
}

/* The caller frees `memory`. */
static struct site_list list_sites(void)
{
    struct site_list list = { 0 };
    sched_each_site(schedule_state(), add_site, &list.memory);
    list.sites = (struct site_view *)buf_peek(&list.memory).ptr;
    list.count = buf_len(&list.memory) / sizeof *list.sites;
    if (list.count > 0) {
        join_parts(&list);
        qsort(list.sites, list.count, sizeof *list.sites, busiest_first);
    }
    return list;
}

/* JSON */

json_t *view_site(const struct site_view *site)
{
    return json_pack("{sosososososIsIsosfss?ss?}", "name", json_of_text(site->site), "provider",
                     json_of_text(site->provider), "zone", json_of_text(site->zone), "source",
                     json_of_text(null_if_empty(site->source)), "level",
                     site->level > 0 ? json_integer(site->level) : json_null(), "window",
                     (json_int_t)site->window, "connections", (json_int_t)site->connections,
                     "roundTripMs",
                     site->round_trip_ms >= 0 ? json_integer(site->round_trip_ms) : json_null(),
                     "messagesPerConnection", site->messages_per_connection, "bound",
                     bounds[site->bound].name, "boundText", bounds[site->bound].text);
}

json_t *view_sites(void)
{
    struct site_list list = list_sites();
    json_t *shown = json_array();
    for (size_t i = 0; i < list.count && i < SITES_SHOWN; i++)
        json_array_append_new(shown, view_site(&list.sites[i]));
    buf_free(&list.memory);
    return shown;
}

/* Metrics */

static void expose_bound_counts(struct exposition *out, const struct site_list *list)
{
    size_t counts[COUNT_OF(bounds)] = { 0 };
    for (size_t i = 0; i < list->count; i++)
        counts[is_bound(&list->sites[i]) ? list->sites[i].bound : BOUND_NONE]++;
    expose_family(out, "godwit_sites", "gauge", "Sites in use, by what holds their mail back.");
    expose_sample(out, LABELS("bound", "none"), (double)counts[BOUND_NONE]);
    for (size_t i = 0; i < COUNT_OF(bounds); i++)
        if (bounds[i].name != NULL)
            expose_sample(out, LABELS("bound", bounds[i].name), (double)counts[i]);
}

/* Prometheus keeps every series that it has seen, so the many sites that get a message now and
 * then, or that only wait for the zone, must not pass through the labels. */
static void keep_busiest(struct site_list *list)
{
    size_t kept = 0;
    for (size_t i = 0; i < list->count && kept < SITES_EXPOSED; i++)
        if (list->sites[i].connections > 1 || list->sites[i].bound >= BOUND_CONNECTIONS)
            list->sites[kept++] = list->sites[i];
    list->count = kept;
}

#define SITE_LABELS(each) "site", (each)->site, "zone", (each)->zone, "source", (each)->source

static void expose_figures(struct exposition *out, const struct site_list *list)
{
    static const struct {
        const char *name, *help;
    } families[] = {
        { "godwit_site_connections", "Connections that are open or opening." },
        { "godwit_site_window", "Connections that the site may have now." },
        { "godwit_site_round_trip_seconds", "The time that its quickest replies take." },
        { "godwit_site_messages_per_connection", "The mean, since the site was last idle." },
    };
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        expose_family(out, families[i].name, "gauge", families[i].help);
        for (size_t n = 0; n < list->count; n++) {
            const struct site_view *site = &list->sites[n];
            const double values[] = { (double)site->connections, (double)site->window,
                                      (double)site->round_trip_ms / SECOND_MS,
                                      site->messages_per_connection };
            if (values[i] >= 0)
                expose_sample(out, LABELS(SITE_LABELS(site)), values[i]);
        }
    }
}

void expose_sites(struct exposition *out)
{
    struct site_list list = list_sites();
    expose_bound_counts(out, &list);
    keep_busiest(&list);
    expose_figures(out, &list);
    expose_family(out, "godwit_site_bound", "gauge", "1 for what holds the site's mail back.");
    for (size_t i = 0; i < list.count; i++) {
        const struct site_view *site = &list.sites[i];
        if (is_bound(site))
            expose_sample(out, LABELS(SITE_LABELS(site), "bound", bounds[site->bound].name), 1);
    }
    buf_free(&list.memory);
}
