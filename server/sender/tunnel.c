#include "server/sender/tunnel.h"

#include <stdio.h>

#include "proto/proxy_header.h"
#include "server/net/address_class.h"

bool tunnel_admits(const struct config *config, const struct route *route,
                   const struct target *target, struct result *why)
{
    bool by_ipv6 = target->address.any.sa_family == AF_INET6;
    const struct source *source = route_source(route, &target->address);
    const struct source *other = by_ipv6 ? &route->ipv4 : &route->ipv6;
    if (source->address.any.sa_family == AF_UNSPEC && other->proxy.protocol != PROXY_NONE)
        *why = result_local(FAILED_HOST, "config", STATUS(4, 4, 4),
                            "The pool has no %s address to reach %s from, and mail does not go "
                            "around the proxy %s",
                            by_ipv6 ? "IPv6" : "IPv4", target->name, other->proxy.name);
    else if (source->proxy.protocol != PROXY_NONE &&
             address_is_this_relay(config, &source->proxy.server))
        *why = result_local(FAILED_HOST, CATEGORY_PROXY, STATUS(4, 4, 6),
                            "The proxy %s is this relay's own listener, so mail would loop",
                            source->proxy.name);
    else
        return true;
    return false;
}

struct stream *tunnel_connect(struct tunnel *tunnel, const struct target *target,
                              const struct source *source, const struct stream_events *events,
                              void *arg)
{
    const struct proxy *proxy = &source->proxy;
    *tunnel =
        (struct tunnel){ .state = proxy->protocol != PROXY_NONE ? TUNNEL_OPENING : TUNNEL_CLEAR,
                         .proxy = *proxy,
                         .source = source->address,
                         .socks = { target->address, proxy->user, proxy->pass } };
    if (tunnel->state == TUNNEL_OPENING)
        return stream_connect(&proxy->server, NULL, events, arg);
    bool is_chosen = source->address.any.sa_family != AF_UNSPEC;
    return stream_connect(&target->address, is_chosen ? &source->address : NULL, events, arg);
}

enum tunnel_progress tunnel_begin(struct tunnel *tunnel, struct stream *stream)
{
    if (tunnel->proxy.protocol == PROXY_SOCKS5) {
        socks_start(&tunnel->socks, stream_output(stream));
        return TUNNEL_WAITS;
    }
    proxy_header_write(&tunnel->source, &tunnel->socks.target, stream_output(stream));
    tunnel->state = TUNNEL_UNCONFIRMED;
    return TUNNEL_OPENED;
}

/* Limits, EHLO and SPF would all be wrong for another address. Behind NAT a proxy names a private
 * one, which proves nothing. */
static bool has_wrong_source(const struct tunnel *tunnel)
{
    const struct endpoint *bound = &tunnel->socks.bound;
    return bound->any.sa_family == tunnel->source.any.sa_family &&
           !endpoint_same_address(bound, &tunnel->source) &&
           (address_classify(bound) != ADDRESS_LOCAL ||
            address_classify(&tunnel->source) == ADDRESS_LOCAL);
}

enum tunnel_progress tunnel_read(struct tunnel *tunnel, struct stream *stream)
{
    struct span input = stream_input(stream), rest = input;
    enum socks_result result = socks_read(&tunnel->socks, &rest, stream_output(stream));
    stream_consume(stream, input.len - rest.len);
    if (result == SOCKS_NEED_MORE)
        return TUNNEL_WAITS;
    char used[INET6_ADDRSTRLEN], wanted[INET6_ADDRSTRLEN];
    tunnel->host_failed = result == SOCKS_HOST_FAILED;
    if (result != SOCKS_CONNECTED)
        span_copy(tunnel->cause, sizeof tunnel->cause, span_of(tunnel->socks.cause));
    else if (has_wrong_source(tunnel))
        snprintf(tunnel->cause, sizeof tunnel->cause, "it connected from %s, not from %s",
                 endpoint_address(&tunnel->socks.bound, used),
                 endpoint_address(&tunnel->source, wanted));
    else
        tunnel->state = TUNNEL_CLEAR;
    return tunnel->state == TUNNEL_CLEAR ? TUNNEL_OPENED : TUNNEL_FAILED;
}

bool tunnel_is_at_fault(const struct tunnel *tunnel, const char *host, bool timed_out,
                        const char *cause, struct result *why)
{
    if (tunnel->state == TUNNEL_CLEAR || tunnel->host_failed ||
        (timed_out && tunnel->socks.step == SOCKS_AT_CONNECT))
        return false;
    char address[INET6_ADDRSTRLEN];
    *why = result_local(FAILED_HOST, CATEGORY_PROXY, STATUS(4, 4, 1),
                        "Proxy error: %s [%s]:%u, on the way to %s: %s%s", tunnel->proxy.name,
                        endpoint_address(&tunnel->proxy.server, address),
                        endpoint_port(&tunnel->proxy.server), host, cause,
                        tunnel->state == TUNNEL_UNCONFIRMED
                            ? " (the PROXY protocol does not tell whether the host is at fault)"
                            : "");
    return true;
}

bool tunnel_is_down(const struct tunnel *tunnel)
{
    return tunnel->state == TUNNEL_OPENING && tunnel->socks.step != SOCKS_AT_CONNECT;
}
