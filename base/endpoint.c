#include "base/endpoint.h"

#include <arpa/inet.h>
#include <string.h>

enum { MAPPED_PREFIX_BYTES = 12 };

struct span endpoint_bytes(const struct endpoint *endpoint)
{
    if (endpoint->any.sa_family == AF_INET6)
        return (struct span){ (const char *)&endpoint->v6.sin6_addr, sizeof(struct in6_addr) };
    return (struct span){ (const char *)&endpoint->v4.sin_addr, sizeof(struct in_addr) };
}

static void clear(struct endpoint *endpoint, sa_family_t family)
{
    memset(endpoint, 0, sizeof *endpoint);
    endpoint->any.sa_family = family;
}

static void unmap(struct endpoint *endpoint)
{
    struct sockaddr_in6 mapped = endpoint->v6;
    if (!IN6_IS_ADDR_V4MAPPED(&mapped.sin6_addr))
        return;
    clear(endpoint, AF_INET);
    endpoint->v4.sin_port = mapped.sin6_port;
    memcpy(&endpoint->v4.sin_addr, mapped.sin6_addr.s6_addr + MAPPED_PREFIX_BYTES,
           sizeof(struct in_addr));
}

static bool is_written_as_ipv6(struct span address)
{
    return address.len > 0 && memchr(address.ptr, ':', address.len) != NULL;
}

bool endpoint_parse(struct span address, uint16_t port, struct endpoint *endpoint)
{
    char text[INET6_ADDRSTRLEN];
    if (!span_copy(text, sizeof text, address) || strlen(text) != address.len)
        return false;
    clear(endpoint, is_written_as_ipv6(address) ? AF_INET6 : AF_INET);
    endpoint_set_port(endpoint, port);
    if (endpoint->any.sa_family == AF_INET)
        return inet_pton(AF_INET, text, &endpoint->v4.sin_addr) == 1;
    if (inet_pton(AF_INET6, text, &endpoint->v6.sin6_addr) != 1)
        return false;
    unmap(endpoint);
    return true;
}

bool endpoint_from_sockaddr(const struct sockaddr *address, struct endpoint *endpoint)
{
    if (address->sa_family != AF_INET && address->sa_family != AF_INET6)
        return false;
    struct endpoint copy;
    clear(&copy, address->sa_family);
    memcpy(&copy, address, endpoint_size(&copy));
    if (address->sa_family == AF_INET6)
        unmap(&copy);
    *endpoint = copy;
    return true;
}

bool endpoint_parse_literal(const char *name, struct endpoint *address)
{
    struct span text = span_of(name);
    if (text.len >= 2 && text.ptr[0] == '[' && text.ptr[text.len - 1] == ']')
        text = span_skip(span_head(text, text.len - 1), 1);
    return endpoint_parse(span_skip(text, span_starts(text, "IPv6:") ? SPAN("IPv6:").len : 0), 0,
                          address);
}

socklen_t endpoint_size(const struct endpoint *endpoint)
{
    return endpoint->any.sa_family == AF_INET6 ? sizeof endpoint->v6 : sizeof endpoint->v4;
}

uint16_t endpoint_port(const struct endpoint *endpoint)
{
    bool v6 = endpoint->any.sa_family == AF_INET6;
    return ntohs(v6 ? endpoint->v6.sin6_port : endpoint->v4.sin_port);
}

void endpoint_set_port(struct endpoint *endpoint, uint16_t port)
{
    if (endpoint->any.sa_family == AF_INET6)
        endpoint->v6.sin6_port = htons(port);
    else
        endpoint->v4.sin_port = htons(port);
}

const char *endpoint_address(const struct endpoint *endpoint, char text[INET6_ADDRSTRLEN])
{
    const char *bytes = endpoint_bytes(endpoint).ptr;
    if (inet_ntop(endpoint->any.sa_family, bytes, text, INET6_ADDRSTRLEN) == NULL)
        text[0] = '\0';
    return text;
}

bool endpoint_same_address(const struct endpoint *a, const struct endpoint *b)
{
    return a->any.sa_family == b->any.sa_family && span_equal(endpoint_bytes(a), endpoint_bytes(b));
}

bool endpoint_is_loopback(const struct endpoint *endpoint)
{
    if (endpoint->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&endpoint->v6.sin6_addr);
    return ntohl(endpoint->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool host_is_loopback(struct span host)
{
    struct endpoint address;
    return endpoint_parse(host, 0, &address) ? endpoint_is_loopback(&address)
                                             : span_is(host, "localhost");
}

bool endpoint_is_unspecified(const struct endpoint *endpoint)
{
    if (endpoint->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_UNSPECIFIED(&endpoint->v6.sin6_addr);
    return endpoint->v4.sin_addr.s_addr == htonl(INADDR_ANY);
}

bool network_parse(struct span text, struct network *network)
{
    size_t whole = text.len;
    struct span address = span_cut(&text, '/');
    if (!endpoint_parse(address, 0, &network->base))
        return false;
    uint64_t written_bits = is_written_as_ipv6(address) ? 128 : 32;
    uint64_t length = written_bits;
    if (address.len < whole && !span_to_u64(text, &length))
        return false;
    uint64_t mapped_bits = written_bits - endpoint_bytes(&network->base).len * 8;
    if (length > written_bits || length < mapped_bits)
        return false;
    network->prefix_length = (unsigned)(length - mapped_bits);
    return true;
}

bool network_contains(const struct network *network, const struct endpoint *endpoint)
{
    if (network->base.any.sa_family != endpoint->any.sa_family)
        return false;
    const char *base = endpoint_bytes(&network->base).ptr;
    const char *address = endpoint_bytes(endpoint).ptr;
    size_t bytes = network->prefix_length / 8;
    unsigned bits = network->prefix_length % 8;
    if (memcmp(base, address, bytes) != 0)
        return false;
    return bits == 0 || (unsigned char)(base[bytes] ^ address[bytes]) >> (8 - bits) == 0;
}
