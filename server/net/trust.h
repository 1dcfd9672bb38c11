/* server/net/trust.h - sets of certificate authorities. */
#ifndef GODWIT_SERVER_NET_TRUST_H
#define GODWIT_SERVER_NET_TRUST_H

#include <openssl/x509_vfy.h>

#include "server/config/config.h"

/* The system's. They take megabytes, so the first call reads them, and the process keeps them. */
X509_STORE *trust_system(void);
/* Opens SSL_CERT_FILE for that call, before the process loses the right to. It reads nothing. */
void trust_hold_system(void);
/* From a PEM file; the caller frees it. On NULL, *reason is static text. */
X509_STORE *trust_read(const char *path, const char **reason);
/* Reads mtaSts.tlsCa, or sets *trusted to NULL if that is not in use. On failure appends a line. */
bool trust_read_for_sts(const struct config *config, X509_STORE **trusted, struct buf *errors);

/* The content of a PEM file, by file_read(). The caller frees it. On NULL, see errno. */
BIO *pem_file_open(const char *path);

#endif
