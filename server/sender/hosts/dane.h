/* server/sender/hosts/dane.h - finds the TLSA records that bind a mail host (RFC 7672 2.2), and has
 * OpenSSL check a certificate against them. */
#ifndef GODWIT_SERVER_SENDER_HOSTS_DANE_H
#define GODWIT_SERVER_SENDER_HOSTS_DANE_H

#include <openssl/ssl.h>

#include "base/loop.h"
#include "server/net/resolver.h"

enum dane_status {
    DANE_ABSENT,   /* No signed records. */
    DANE_UNUSABLE, /* Only records of kinds that SMTP does not use: TLS, with any certificate. */
    DANE_USABLE,
    DANE_UNKNOWN, /* A look-up failed, so the host must not be used. */
};

/* A zeroed one is idle, and DANE_ABSENT. */
struct dane {
    /* What was found. */
    enum dane_status status;
    const char *error;        /* Static text, for DANE_UNKNOWN. */
    bool shortage;            /* That error is this machine's. */
    char base[DNS_NAME_SIZE]; /* The name that the records belong to. */
    struct buf records;       /* The usable ones, in the form of base/wire.h. */

    /* Private. */
    struct resolver *resolver;
    const char *host;
    uint16_t port;
    struct lookup *lookup;
    loop_fn *done;
    void *arg;
};

/* For an idle dane. Borrows host. done runs once, from the loop, unless dane_clear() is first. */
void dane_find(struct dane *dane, struct resolver *resolver, const char *host, uint16_t port,
               loop_fn *done, void *arg);
void dane_clear(struct dane *dane); /* Leaves it zeroed. */

/* For DANE_USABLE, before the handshake. Under DANE-TA the certificate must name the base, or else
 * `domain`, the one that the mail is for. */
void dane_require(const struct dane *dane, SSL *tls, const char *domain);
/* After such a handshake has passed: whether it would have whatever the domain was. */
bool dane_holds_for_any_domain(const struct dane *dane, const SSL *tls);

#endif
