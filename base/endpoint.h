/* base/endpoint.h - IP addresses with a port, and networks. Plain values; no look-ups.
 * An IPv4-mapped IPv6 address is always held as IPv4. */
#ifndef GODWIT_BASE_ENDPOINT_H
#define GODWIT_BASE_ENDPOINT_H

#include <netinet/in.h>
#include <sys/socket.h>

#include "base/span.h"

struct endpoint {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
};

bool endpoint_parse(struct span address, uint16_t port, struct endpoint *endpoint);
/* As above, with port 0. The address may be in brackets, and may start with "IPv6:". */
bool endpoint_parse_literal(const char *name, struct endpoint *address);
bool endpoint_from_sockaddr(const struct sockaddr *address, struct endpoint *endpoint);
socklen_t endpoint_size(const struct endpoint *endpoint);
uint16_t endpoint_port(const struct endpoint *endpoint);
void endpoint_set_port(struct endpoint *endpoint, uint16_t port);
/* The address alone. Returns text. */
const char *endpoint_address(const struct endpoint *endpoint, char text[INET6_ADDRSTRLEN]);
struct span endpoint_bytes(const struct endpoint *endpoint); /* The address, as on the wire. */
bool endpoint_same_address(const struct endpoint *a, const struct endpoint *b);
bool endpoint_is_loopback(const struct endpoint *endpoint);
bool host_is_loopback(struct span host); /* "localhost", or such an address. */
bool endpoint_is_unspecified(const struct endpoint *endpoint);

struct network {
    struct endpoint base;
    unsigned prefix_length;
};

bool network_parse(struct span text, struct network *network); /* ADDRESS or ADDRESS/LENGTH. */
bool network_contains(const struct network *network, const struct endpoint *endpoint);

#endif
