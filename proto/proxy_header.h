/* proto/proxy_header.h - the header of HAProxy's PROXY protocol: reads version 1 or 2, and writes
 * version 2. */
#ifndef GODWIT_PROTO_PROXY_HEADER_H
#define GODWIT_PROTO_PROXY_HEADER_H

#include <netinet/in.h>

#include "base/buf.h"
#include "base/endpoint.h"

/* The client. The address is empty for a health check, or where it did not come over TCP. */
struct proxy_header {
    char address[INET6_ADDRSTRLEN];
    uint16_t port;
};

enum proxy_result { PROXY_NEED_MORE, PROXY_COMPLETE, PROXY_MALFORMED };

/* Only on PROXY_COMPLETE does *out count and *input advance, to the header's end. On
 * PROXY_NEED_MORE, offer it again with more behind it; no header is longer than 65,551 bytes. */
enum proxy_result proxy_header_read(struct span *input, struct proxy_header *out);
/* Both are of one family. */
void proxy_header_write(const struct endpoint *source, const struct endpoint *target,
                        struct buf *out);

#endif
