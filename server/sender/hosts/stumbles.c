#include "server/sender/hosts/stumbles.h"

#include "base/clock.h"

/* A connection that broke by chance looks like a stumble, so nobody is held to one for ever. */
#define STUMBLE_MEMORY_MS (7 * DAY_MS)

void stumbles_init(struct memo *stumbles)
{
    memo_init(stumbles, free);
}

void stumbles_note(struct memo *stumbles, const struct route *route, const char *host)
{
    memo_put(stumbles, span_of(host), xstrdup(host), STUMBLE_MEMORY_MS);
    char *site = dns_answer_site(&route->hosts);
    if (route->hosts.count > 1)
        memo_put(stumbles, span_of(site), xstrdup(host), STUMBLE_MEMORY_MS);
    free(site);
}

bool stumbles_include(struct memo *stumbles, const struct route *route, const char *host)
{
    if (stumbles->count == 0)
        return false;
    char *site = dns_answer_site(&route->hosts);
    bool found =
        memo_get(stumbles, span_of(host)) != NULL || memo_get(stumbles, span_of(site)) != NULL;
    free(site);
    return found;
}
