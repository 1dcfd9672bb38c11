#include "server/event/datagram.h"

#include <errno.h>
#include <netdb.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/net/services.h"

/* True if the host is an address already. */
static bool take_settings(struct datagram_target *target, const struct udp_config *settings)
{
    struct span protocol = span_of(settings->protocol);
    span_copy(target->host, sizeof target->host, span_of(settings->host));
    target->port = (uint16_t)settings->port;
    target->family = span_is(protocol, "udp4")   ? AF_INET
                     : span_is(protocol, "udp6") ? AF_INET6
                                                 : AF_UNSPEC;
    struct endpoint literal;
    if (!endpoint_parse(span_of(target->host), target->port, &literal))
        return false;
    target->address = literal;
    return true;
}

void datagram_aim(struct datagram_target *target, const struct udp_config *settings)
{
    if (take_settings(target, settings))
        return;
    struct addrinfo hints = { .ai_family = target->family, .ai_socktype = SOCK_DGRAM }, *found;
    target->address = (struct endpoint){ 0 };
    int failure = getaddrinfo(target->host, NULL, &hints, &found);
    if (failure != 0) {
        log_warn("cannot find the log's host %s: %s", target->host, gai_strerror(failure));
        return;
    }
    for (const struct addrinfo *each = found;
         each != NULL && target->address.any.sa_family != AF_INET; each = each->ai_next)
        if (endpoint_from_sockaddr(each->ai_addr, &target->address))
            endpoint_set_port(&target->address, target->port);
    freeaddrinfo(found);
}

static void close_socket(struct datagram_target *target)
{
    if (target->socket >= 0)
        close(target->socket);
    target->socket = -1;
}

static void ask(struct datagram_target *target, enum dns_type type);

/* The last address stays while the name has none. */
static void on_answer(void *arg, const struct dns_answer *answer)
{
    struct datagram_target *target = arg;
    if (answer->status == DNS_FOUND) {
        close_socket(target);
        target->address = answer->records[0].address;
        endpoint_set_port(&target->address, target->port);
    } else if (answer->status != DNS_FAILED && target->asked == DNS_A &&
               target->family == AF_UNSPEC) {
        ask(target, DNS_AAAA);
        return;
    }
    timer_start(&target->refresh, MINUTE_MS);
}

static void ask(struct datagram_target *target, enum dns_type type)
{
    target->asked = type;
    resolver_find_host(services_resolver(), &target->lookup, type, target->host, on_answer, target);
}

static void refresh(void *arg)
{
    struct datagram_target *target = arg;
    ask(target, target->family == AF_INET6 ? DNS_AAAA : DNS_A);
}

void datagram_follow(struct datagram_target *target, const struct udp_config *settings)
{
    datagram_unfollow(target);
    target->followed = true;
    target->socket = -1;
    timer_init(&target->refresh, refresh, target);
    if (!take_settings(target, settings))
        refresh(target);
}

void datagram_unfollow(struct datagram_target *target)
{
    if (!target->followed)
        return;
    target->followed = false;
    close_socket(target);
    lookup_cancel(&target->lookup);
    timer_stop(&target->refresh);
}

void datagram_send(struct datagram_target *target, struct span bytes)
{
    const struct endpoint *to = &target->address;
    if (to->any.sa_family == AF_UNSPEC)
        return;
    int callers_error = errno;
    if (!target->followed || target->socket < 0)
        target->socket = socket(to->any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (target->socket >= 0)
        sendto(target->socket, bytes.ptr, bytes.len, 0, &to->any, endpoint_size(to));
    if (!target->followed)
        close_socket(target);
    errno = callers_error;
}
