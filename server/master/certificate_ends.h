/* server/master/certificate_ends.h - lists when the certificates that a generation presents expire,
 * in the form of config.certificate_ends. A certificate ends with the first of its chain that does.
 * Each function appends to *ends, and passes over a certificate that is NULL or unreadable. */
#ifndef GODWIT_SERVER_MASTER_CERTIFICATE_ENDS_H
#define GODWIT_SERVER_MASTER_CERTIFICATE_ENDS_H

#include "server/net/server_tls.h"

void certificate_ends_add(struct buf *ends, const char *kind, const char *name, SSL_CTX *holder);
void certificate_ends_add_text(struct buf *ends, const char *kind, const char *pem);
void certificate_ends_add_named(struct buf *ends, const struct interface_config *interface,
                                const struct named_certificates *named);

#endif
