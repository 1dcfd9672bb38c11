#include "server/sender/reuse.h"

static bool is_among(const struct buf *hosts, const char *name)
{
    for (struct wire list = { .rest = buf_peek(hosts) }; wire_more(&list);)
        if (span_is(span_of(wire_text(&list)), name))
            return true;
    return false;
}

/* One domain's best host may be only the backup of another, which must try its own best first. */
static bool is_best_in_reach(const struct reuse *reuse, const struct dns_answer *answer)
{
    if (answer->status == DNS_NO_DATA)
        return span_is(sts_undotted(span_of(reuse->route->name)), reuse->host);
    const struct dns_record *own = NULL;
    const struct dns_record *end = answer->records + answer->count;
    for (const struct dns_record *each = answer->records; each != end; each++)
        if (span_is(span_of(each->name), reuse->host) &&
            (own == NULL || each->preference < own->preference))
            own = each;
    for (const struct dns_record *each = answer->records; own != NULL && each != end; each++)
        if (each->preference < own->preference && !is_among(&reuse->better_hosts, each->name))
            return false;
    return own != NULL;
}

static void find_policy(struct reuse *reuse, bool name_is_proven)
{
    const struct route *route = reuse->route;
    reuse->is_listed = true;
    if (name_is_proven && sender_can_have_policy(reuse->sender, route))
        dane_find(&reuse->policy.dane, reuse->sender->resolver, reuse->host, route->port,
                  reuse->done, reuse->arg);
    else
        reuse->done(reuse->arg);
}

static void on_mx(void *arg, const struct dns_answer *answer)
{
    struct reuse *reuse = arg;
    if ((answer->status == DNS_FOUND || answer->status == DNS_NO_DATA) &&
        is_best_in_reach(reuse, answer))
        find_policy(reuse, answer->secure);
    else
        reuse->done(reuse->arg);
}

void reuse_check(struct reuse *reuse, const struct sender_process *sender,
                 const struct route *route, const struct connection *connection, loop_fn *done,
                 void *arg)
{
    *reuse = (struct reuse){ .sender = sender,
                             .route = route,
                             .policy = { .route = route, .host = reuse->host },
                             .done = done,
                             .arg = arg };
    span_copy(reuse->host, sizeof reuse->host, span_of(connection->hop.name));
    if (!route_goes_by_mx(route)) { /* Then the route's key names its hosts. */
        find_policy(reuse, route->kind == ROUTE_RELAY && sender->config->dane);
        return;
    }
    buf_append(&reuse->better_hosts, buf_peek(&connection->better_hosts));
    resolver_find(sender->resolver, &reuse->lookup, DNS_MX, route->name, on_mx, reuse);
}

bool reuse_allows(const struct reuse *reuse, const struct connection *connection)
{
    return reuse->is_listed && span_is(span_of(connection->hop.name), reuse->host) &&
           span_equal(buf_peek(&connection->route_key), buf_peek(&reuse->route->key)) &&
           tls_policy_is_met(&reuse->policy, &connection->tls_proof);
}

void reuse_clear(struct reuse *reuse)
{
    lookup_cancel(&reuse->lookup);
    dane_clear(&reuse->policy.dane);
    buf_free(&reuse->better_hosts);
    reuse->is_listed = false;
}
