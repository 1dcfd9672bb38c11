#include "server/queue/admin/sites.h"

#include <string.h>

#include "server/queue/dispatch/schedule.h"

enum { SITES_SHOWN = 1000 };

const char *bound_name(enum sched_bound bound)
{
    static const char *const names[] = {
        [BOUND_ATTEMPTS] = "maxConnections",
        [BOUND_ZONE] = "zone",
        [BOUND_ZONE_STALLED] = "zoneStalled",
        [BOUND_CONNECTIONS] = "connections",
        [BOUND_CONNECTION_RATE] = "connectionRate",
        [BOUND_MESSAGE_RATE] = "messageRate",
        [BOUND_SLOWDOWN] = "slowdown",
        [BOUND_WINDOW] = "growing",
        [BOUND_LEVEL] = "refusals",
        [BOUND_CEILING] = "ceiling",
        [BOUND_DOWN] = "down",
    };
    return names[bound];
}

json_t *view_site(const struct site_view *site)
{
    return json_pack(
        "{sosososososIsIsosfss?}", "name", json_of_text(site->site), "provider",
        json_of_text(site->provider), "zone", json_of_text(site->zone), "source",
        json_of_text(null_if_empty(site->source)), "level",
        site->level > 0 ? json_integer(site->level) : json_null(), "window",
        (json_int_t)site->window, "connections", (json_int_t)site->connections, "roundTripMs",
        site->round_trip_ms >= 0 ? json_integer(site->round_trip_ms) : json_null(),
        "messagesPerConnection", site->messages_per_connection, "bound", bound_name(site->bound));
}

static void add_site(void *sites, const struct site_view *site)
{
    buf_append(sites, (struct span){ (const char *)site, sizeof *site });
}

static int compare_sites(const void *left, const void *right)
{
    const struct site_view *a = left, *b = right;
    if (a->connections != b->connections)
        return a->connections > b->connections ? -1 : 1;
    return strcmp(a->site, b->site);
}

json_t *view_sites(void)
{
    struct buf all = { 0 };
    sched_each_site(schedule_state(), add_site, &all);
    struct site_view *sites = (struct site_view *)buf_peek(&all).ptr;
    size_t count = buf_len(&all) / sizeof *sites;
    json_t *list = json_array();
    if (count > 0)
        qsort(sites, count, sizeof *sites, compare_sites);
    for (size_t i = 0; i < count && i < SITES_SHOWN; i++)
        json_array_append_new(list, view_site(&sites[i]));
    buf_free(&all);
    return list;
}
