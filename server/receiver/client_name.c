/* The client's PTR name, for Received. Whoever holds an address can give it any name, so the name
 * counts only once it leads back to that address. Only milters wait for it. */
#include "server/receiver/session.h"

#include "proto/address.h"

static void on_addresses(void *arg, const struct dns_answer *answer)
{
    struct session *session = arg;
    for (size_t i = 0; i < answer->count; i++)
        if (endpoint_same_address(&answer->records[i].address, &session->client))
            span_copy(session->host, sizeof session->host, span_of(session->unconfirmed_host));
    session_check_named(session);
}

static void on_answer(void *arg, const struct dns_answer *answer)
{
    struct session *session = arg;
    struct buf name = { 0 };
    if (answer->status == DNS_FOUND &&
        address_store_domain(span_of(answer->records[0].name), &name)) {
        span_copy(session->unconfirmed_host, sizeof session->unconfirmed_host, buf_peek(&name));
        resolver_find(session->receiver->resolver, &session->naming,
                      session->client.any.sa_family == AF_INET ? DNS_A : DNS_AAAA,
                      session->unconfirmed_host, on_addresses, session);
    } else {
        session_check_named(session);
    }
    buf_free(&name);
}

/* Made at the first need, which on a loopback interface never comes. */
static struct resolver *shared_resolver(struct receiver *receiver)
{
    if (!receiver->resolver_tried) {
        struct buf error = { 0 };
        receiver->resolver_tried = true;
        receiver->resolver = resolver_new(receiver->config, &error);
        if (receiver->resolver == NULL)
            log_warn("clients' names will not be looked up: %s", buf_text(&error));
        buf_free(&error);
    }
    return receiver->resolver;
}

void client_name_look_up(struct session *session, const struct endpoint *peer)
{
    if (session->receiver->interface->disable_reverse_lookup || endpoint_is_loopback(peer))
        return;
    struct resolver *resolver = shared_resolver(session->receiver);
    if (resolver != NULL)
        resolver_find_name(resolver, &session->naming, peer, on_answer, session);
}
