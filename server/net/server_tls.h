/* server/net/server_tls.h - the TLS contexts of an SMTP interface: its own, and one that only holds
 * the certificate for each server name that clients may ask for. */
#ifndef GODWIT_SERVER_NET_SERVER_TLS_H
#define GODWIT_SERVER_NET_SERVER_TLS_H

#include <openssl/ssl.h>

#include "server/config/config.h"

/* The caller owns *tls, which is NULL if the interface has no TLS. A failure is appended to error.
 */
bool receiver_tls_new(const struct interface_config *interface, SSL_CTX **tls, struct buf *error);

/* With the same random bytes here, a session ticket from one receiver is good at the others. */
enum { TICKET_KEYS_SIZE = 80 };
void receiver_tls_set_ticket_keys(SSL_CTX *tls, struct span keys);

struct named_certificates;

/* Reads sniOptions. *loaded is NULL if there are none; otherwise the caller owns it, even after a
 * failure, which appends a line to errors. It borrows the names from interface. */
bool named_certificates_load(const struct interface_config *interface,
                             struct named_certificates **loaded, struct buf *errors);
/* Clears *handle, which may be NULL. */
void named_certificates_free(struct named_certificates **handle);
/* Borrowed, or NULL. An exact name goes before a wildcard, which stands for one label. */
SSL_CTX *named_certificates_find(const struct named_certificates *all, const char *name);

/* Gives a zone's context its `key` and `cert`. A failure is appended to error. */
bool client_certificate_load(const struct zone_config *zone, SSL_CTX *context, struct buf *error);

/* From PEM text only, never a path. The caller owns the result; NULL appends why to error. */
SSL_CTX *certificate_from_text(const char *key, const char *cert, struct buf *error);
/* Makes a handshake that has not chosen its certificate yet use this one. */
void certificate_present(SSL_CTX *certificate, SSL *handshake);

#endif
