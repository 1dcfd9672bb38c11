/* server/receiver/tls.h - certificates for the server names that clients ask for. Each is held in a
 * context that serves no other end. */
#ifndef GODWIT_SERVER_RECEIVER_TLS_H
#define GODWIT_SERVER_RECEIVER_TLS_H

#include <openssl/ssl.h>

#include "server/config/config.h"

struct named_certificates;

/* Reads sniOptions. *loaded is NULL if there are none; otherwise the caller owns it, even after a
 * failure, which appends a line to errors. It borrows the names from interface. */
bool named_certificates_load(const struct interface_config *interface,
                             struct named_certificates **loaded, struct buf *errors);
/* Clears *handle, which may be NULL. */
void named_certificates_free(struct named_certificates **handle);
/* Borrowed, or NULL. An exact name goes before a wildcard, which stands for one label. */
SSL_CTX *named_certificates_find(const struct named_certificates *all, const char *name);

/* From PEM text only, never a path. The caller owns the result; NULL appends why to error. */
SSL_CTX *certificate_from_text(const char *key, const char *cert, struct buf *error);
/* Makes a handshake that has not chosen its certificate yet use this one. */
void certificate_present(SSL_CTX *certificate, SSL *handshake);

#endif
