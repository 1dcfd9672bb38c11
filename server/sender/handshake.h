/* server/sender/handshake.h - takes a new connection from connecting to ready for MAIL: greeting,
 * EHLO, HELO or LHLO, TLS and AUTH. It holds nothing of its own: to cancel it, return the
 * connection. */
#ifndef GODWIT_SERVER_SENDER_HANDSHAKE_H
#define GODWIT_SERVER_SENDER_HANDSHAKE_H

#include <openssl/sha.h>

#include "base/memo.h"
#include "proto/sasl_client.h"
#include "server/sender/hosts/tls_policy.h"
#include "server/sender/pool.h"

struct handshake_failure {
    struct result result;
    enum connection_fate fate;
    enum {
        TRY_NEXT_HOST,
        TRY_PLAINTEXT, /* TLS failed where it is optional. */
        TRY_FRESH_TOKEN,
        TRY_NOTHING, /* The proxy is down. */
    } advice;
    bool in_tls;
};

enum handshake_state {
    HANDSHAKE_CONNECTING,
    HANDSHAKE_GREETING,
    HANDSHAKE_EHLO, /* Or LHLO. */
    HANDSHAKE_HELO,
    HANDSHAKE_STARTTLS,
    HANDSHAKE_TLS,
    HANDSHAKE_AUTH,
};

struct handshake {
    /* Set by the caller, and borrowed. */
    const struct zone_config *zone;
    SSL_CTX *tls;
    struct memo *tls_sessions;
    const struct route *route;
    const struct target *target;
    const struct tls_policy *policy;
    struct connection *connection;
    const char *token; /* If the route's login needs one. */
    bool plaintext;    /* Do not try STARTTLS. */
    /* Once, from the loop, with NULL on success. The callee takes the connection back. */
    void (*done)(void *arg, const struct handshake_failure *failure);
    void *arg;

    /* Zeroed by the caller. */
    enum handshake_state state;
    int64_t asked_ms; /* When the latest command was sent. */
    bool was_answered, meets_policy;
    unsigned char checks[SHA256_DIGEST_LENGTH]; /* A digest of those made on the certificate. */
    struct result ehlo_refusal;
    struct sasl_client sasl;
};

void handshake_start(struct handshake *handshake, struct trace *trace);
/* Whether a QUIT sent now would be read as a command. */
bool handshake_can_quit(const struct handshake *handshake);

#endif
