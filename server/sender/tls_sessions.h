/* server/sender/tls_sessions.h - keeps TLS sessions, so that a later connection can resume one.
 * A resumed session shows no certificate, and inherits the verdict on the one that began it. So it
 * is only offered to the same host, under the same policy. */
#ifndef GODWIT_SERVER_SENDER_TLS_SESSIONS_H
#define GODWIT_SERVER_SENDER_TLS_SESSIONS_H

#include "base/memo.h"
#include "server/sender/connection.h"

struct session_key {
    const struct hop *hop;
    uint16_t port;
    struct span policy; /* Must differ wherever the checks on the certificate do. */
};

void tls_sessions_init(struct memo *sessions); /* Free it with memo_free(). */

void tls_sessions_offer(struct memo *sessions, struct session_key key, SSL *tls);
/* Only once the peer has passed the policy, and has sent a reply: TLS 1.3 tickets precede it. */
void tls_sessions_keep(struct memo *sessions, struct session_key key, const SSL *tls);
void tls_sessions_forget(struct memo *sessions, struct session_key key);

#endif
