/* proto/socks.h - the client's side of SOCKS5 (RFC 1928), with a login by RFC 1929. It asks for a
 * connection to an address, so the proxy looks nothing up. */
#ifndef GODWIT_PROTO_SOCKS_H
#define GODWIT_PROTO_SOCKS_H

#include "base/buf.h"
#include "base/endpoint.h"

enum { SOCKS_LOGIN_LIMIT = 255 };

struct socks_client {
    /* Set by the caller, and borrowed. */
    struct endpoint target;
    const char *user, *pass; /* NULL for no login; else of 1 to SOCKS_LOGIN_LIMIT bytes. */

    /* Zeroed by the caller. */
    enum { SOCKS_AT_METHOD, SOCKS_AT_LOGIN, SOCKS_AT_CONNECT } step;
    struct endpoint bound; /* Where the proxy connected from. Zeroed if it does not say. */
    const char *cause;     /* Of a failure. Static. */
};

enum socks_result {
    SOCKS_NEED_MORE,
    SOCKS_CONNECTED,
    SOCKS_HOST_FAILED,  /* The proxy tried, and the target did not answer or refused. */
    SOCKS_PROXY_FAILED, /* Anything else. */
};

void socks_start(const struct socks_client *client, struct buf *out);
/* Advances *input past each whole reply, and appends what is to be sent. No reply is longer than
 * 262 bytes. What is left after SOCKS_CONNECTED is the target's. */
enum socks_result socks_read(struct socks_client *client, struct span *input, struct buf *out);

#endif
