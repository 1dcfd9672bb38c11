#include "server/sender/reuse.h"

static bool is_among(const struct buf *hosts, const char *name)
{
    for (struct wire list = { .rest = buf_peek(hosts) }; wire_more(&list);)
        if (span_is(span_of(wire_text(&list)), name))
            return true;
    return false;
}

/* One domain's best host may be only the backup of another, which must try its own best first. */
static bool is_best_in_reach(const struct route *route, const struct connection *connection)
{
    const struct dns_answer *mx = &route->hosts;
    const char *host = connection->hop.name;
    if (!route_goes_by_mx(route))
        return true; /* The route's key names its hosts. */
    if (mx->status == DNS_NO_DATA)
        return span_is(span_of(route->name), host);
    const struct dns_record *own = NULL;
    for (size_t i = 0; i < mx->count; i++)
        if (span_is(span_of(mx->records[i].name), host) &&
            (own == NULL || mx->records[i].preference < own->preference))
            own = &mx->records[i];
    for (size_t i = 0; own != NULL && i < mx->count; i++)
        if (mx->records[i].preference < own->preference && mx->records[i].name[0] != '\0' &&
            !is_among(&connection->better_hosts, mx->records[i].name))
            return false;
    return own != NULL;
}

void reuse_check(struct reuse *reuse, const struct sender_process *sender,
                 const struct route *route, const struct connection *connection, loop_fn *done,
                 void *arg)
{
    reuse->policy = (struct tls_policy){ .route = route, .host = reuse->host };
    span_copy(reuse->host, sizeof reuse->host, span_of(connection->hop.name));
    bool name_is_proven = route->kind == ROUTE_RELAY ? sender->config->dane : route->hosts.secure;
    if (name_is_proven && sender_can_have_policy(sender, route) &&
        is_best_in_reach(route, connection))
        dane_find(&reuse->policy.dane, sender->resolver, reuse->host, route->port, done, arg);
    else
        done(arg);
}

bool reuse_allows(const struct reuse *reuse, const struct connection *connection)
{
    const struct route *route = reuse->policy.route;
    struct result why;
    return span_is(span_of(connection->hop.name), reuse->host) &&
           tls_policy_accepts_offers(&reuse->policy, &connection->offers, &why) &&
           span_equal(buf_peek(&connection->route_key), buf_peek(&route->key)) &&
           is_best_in_reach(route, connection) &&
           tls_policy_is_met(&reuse->policy, &connection->tls_proof);
}

void reuse_clear(struct reuse *reuse)
{
    dane_clear(&reuse->policy.dane);
}
