/* server/net/tls_filter.h - TLS between byte buffers. OpenSSL never sees the socket, so it holds
 * back no record and repeats no write, and many records share one system call. */
#ifndef GODWIT_SERVER_NET_TLS_FILTER_H
#define GODWIT_SERVER_NET_TLS_FILTER_H

#include <openssl/ssl.h>

#include "base/buf.h"

/* Must stay where it is from tls_filter_start() on. */
struct tls_filter {
    SSL *ssl;
    bool secured;        /* The handshake is over. */
    char *failure;       /* Why a call returned TLS_FAILED. */
    struct buf outgoing; /* For the peer; the owner consumes it. */
    struct span incoming;
    struct buf early; /* What came while the handshake waited for a certificate. */
};

enum tls_result { TLS_OK, TLS_ENDED, TLS_FAILED };

void tls_filter_start(struct tls_filter *filter, SSL *ssl); /* Takes over ssl. */
void tls_filter_free(struct tls_filter *filter);            /* It may be zeroed. */

/* Takes all of the peer's bytes, which may be none, and appends what they decrypt to. */
enum tls_result tls_filter_receive(struct tls_filter *filter, struct span bytes, struct buf *plain);
enum tls_result tls_filter_send(struct tls_filter *filter, struct span plain); /* Once secured. */
void tls_filter_close(struct tls_filter *filter); /* Adds close_notify, if the session is sound. */

#endif
