/* server/net/address_class.h - what kind of place an IP address is. */
#ifndef GODWIT_SERVER_NET_ADDRESS_CLASS_H
#define GODWIT_SERVER_NET_ADDRESS_CLASS_H

#include "base/endpoint.h"
#include "server/config/config.h"

enum address_class {
    ADDRESS_PUBLIC,
    ADDRESS_LOCAL,    /* Loopback, private, link-local, carrier-grade NAT or unique-local. */
    ADDRESS_RESERVED, /* For documentation, benchmarks, AMT or later use. */
    ADDRESS_NO_HOST,  /* Unspecified, broadcast or multicast. */
};

enum address_class address_classify(const struct endpoint *address);
bool address_is_this_machine(const struct endpoint *address);
/* Whether one of this relay's SMTP interfaces listens at that address and port. One for reports
 * does not count: it can start no loop, and its port may be another program's. */
bool address_is_this_relay(const struct config *config, const struct endpoint *address);

#endif
