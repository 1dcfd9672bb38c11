/* proto/milter/address.h - where a milter listens, as Postfix or the milter itself would have it:
 * inet:HOST:PORT, inet:PORT@HOST or unix:/PATH. inet6: and local: mean the same. */
#ifndef GODWIT_PROTO_MILTER_ADDRESS_H
#define GODWIT_PROTO_MILTER_ADDRESS_H

#include "base/span.h"

/* Points into the text. It has either a path, or a host and a port. */
struct milter_address {
    struct span path;
    struct span host; /* Without brackets. Whether it is a valid name is not checked. */
    uint16_t port;
};

bool milter_address_parse(const char *text, struct milter_address *address);

#endif
