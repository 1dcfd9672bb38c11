#include "server/sender/hosts/stumbles.h"

#include <strings.h>

#include "base/clock.h"

/* A connection that broke by chance looks like a stumble, so nobody is held to one for ever. */
#define STUMBLE_MEMORY_MS (7 * DAY_MS)

static int compare_names(const void *left, const void *right)
{
    return strcasecmp(*(const char *const *)left, *(const char *const *)right);
}

static void write_site(const struct route *route, const char *host, struct buf *key)
{
    const char *names[DNS_RECORD_LIMIT] = { host };
    size_t count = route->hosts.count > 0 ? route->hosts.count : 1;
    for (size_t i = 0; i < route->hosts.count; i++)
        names[i] = route->hosts.records[i].name;
    qsort(names, count, sizeof *names, compare_names);
    for (size_t i = 0; i < count; i++)
        buf_printf(key, "%s ", names[i]);
}

void stumbles_init(struct memo *stumbles)
{
    memo_init(stumbles, free);
}

void stumbles_note(struct memo *stumbles, const struct route *route, const char *host)
{
    struct buf site = { 0 };
    write_site(route, host, &site);
    memo_put(stumbles, span_of(host), xstrdup(host), STUMBLE_MEMORY_MS);
    memo_put(stumbles, buf_peek(&site), xstrdup(host), STUMBLE_MEMORY_MS);
    buf_free(&site);
}

bool stumbles_include(struct memo *stumbles, const struct route *route, const char *host)
{
    if (stumbles->count == 0)
        return false;
    struct buf site = { 0 };
    write_site(route, host, &site);
    bool found =
        memo_get(stumbles, span_of(host)) != NULL || memo_get(stumbles, buf_peek(&site)) != NULL;
    buf_free(&site);
    return found;
}
