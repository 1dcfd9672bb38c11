/* server/net/client_tls.h - TLS towards the next hop. A handshake never fails for a bad
 * certificate: ask tls_distrust() afterwards. */
#ifndef GODWIT_SERVER_NET_CLIENT_TLS_H
#define GODWIT_SERVER_NET_CLIENT_TLS_H

#include <openssl/ssl.h>

#include "server/config/config.h"

/* Makes a zone's context, which the caller owns. On failure returns NULL and appends to error. */
SSL_CTX *sender_tls_new(const struct zone_config *zone, struct buf *error);
/* Stands in for the zone's context where plaintext would follow a failed handshake. It is free of
 * the system's crypto policy, except in FIPS mode. A process has one zone, and keeps the result. */
SSL_CTX *tls_optional_context(SSL_CTX *zone);

/* The caller owns the result. Unless it is to be verified, it accepts whatever the oldest server
 * can do, as the alternative is no encryption at all (RFC 7435). */
SSL *tls_client_new(SSL_CTX *context, const char *host, bool verify);
X509_STORE *tls_authorities(SSL_CTX *context); /* The zone's, or NULL for the system's. */
/* The two halves of `verify`. With `trusted` NULL, the zone's authorities are trusted. */
void tls_check_name(SSL *tls, const char *host, X509_STORE *trusted);
void tls_require_strength(SSL *tls);
/* Why the peer is not proven to be that host, as static text, or NULL if it is. */
const char *tls_distrust(const SSL *tls);
/* Whether the certificate was held against a name or TLSA records at all. */
bool tls_was_checked(SSL *tls);

#endif
