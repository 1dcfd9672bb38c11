/* server/sender/connection.h - one SMTP connection to a next hop: commands out, replies in, one
 * timeout. It is passed from the handshake to transactions and the pool, and tells whichever
 * attends it. Callbacks come from the loop, and may pass it on or free it. */
#ifndef GODWIT_SERVER_SENDER_CONNECTION_H
#define GODWIT_SERVER_SENDER_CONNECTION_H

#include <sys/queue.h>

#include "base/loop.h"
#include "proto/capabilities.h"
#include "server/net/stream.h"
#include "server/sender/hosts/targets.h"
#include "server/sender/hosts/tls_policy.h"
#include "server/sender/trace.h"
#include "server/sender/tunnel.h"

/* For the outcome. Texts are "" until they are known. */
struct hop {
    char name[DNS_NAME_SIZE];
    char remote_address[INET6_ADDRSTRLEN], local_address[INET6_ADDRSTRLEN];
    char local_name[DNS_NAME_SIZE];                      /* For EHLO and Received. */
    const char *tls_version, *tls_cipher, *tls_distrust; /* Static texts, or NULL. */
    long http_status;
};

struct connection_events {
    void (*reply)(void *arg, const struct reply *reply); /* Stops no timeout by itself. */
    /* Closed, broken, garbled or timed out. The callee must have it freed. */
    void (*lost)(void *arg, const char *cause);
    /* These may be NULL. */
    void (*connected)(void *arg); /* Through the proxy, if there is one. */
    void (*secured)(void *arg);
    void (*wrote)(void *arg);
};

struct connection {
    struct stream *stream;
    struct tunnel tunnel;
    struct hop hop;
    struct capabilities offers;
    int64_t round_trip_ms; /* The quickest reply of the handshake. */
    bool by_ipv6;
    bool downgraded;     /* In the clear only because TLS failed or was refused. */
    bool is_fallback;    /* An earlier host had put its first message off. */
    bool has_fallback;   /* Another host is worth trying if this one puts a message off. */
    bool has_next_relay; /* Even if it does so after the dot, as the operator has named one. */

    /* What decides whose mail it may carry; see reuse.h. */
    struct buf route_key;
    struct buf better_hosts; /* Those that were passed over for it, as texts of base/wire.h. */
    struct tls_proof tls_proof;

    int64_t transactions;    /* Begun so far. */
    bool copes;              /* A transaction in a faster form than the careful one has worked. */
    bool has_envelope_ahead; /* The next transaction's commands have left behind this one's dot. */
    bool sent_quit;
    bool timed_out; /* Why it was lost. */

    /* The pool's. */
    struct pool *pool;
    struct sender_slot *slot;
    bool said_goodbye;
    TAILQ_ENTRY(connection) link;

    /* Private. */
    const struct connection_events *events;
    void *arg;
    struct trace *trace;
    struct timer timeout;
    size_t command_start;
    struct buf secrets; /* As spans of base/wire.h. */
    bool reading, freed;
    struct reply_parser parser;
};

/* Attend it before returning to the loop. */
struct connection *connection_new(const struct target *target, const struct source *source);
void connection_free(struct connection *connection);

/* trace may be NULL. All three are borrowed until the next call. */
void connection_attend(struct connection *connection, const struct connection_events *events,
                       void *arg, struct trace *trace);
/* Replaces the timeout. It is not renewed by part of a reply. */
void connection_wait(struct connection *connection, int64_t timeout_ms);

/* Append one command to the result, without CRLF, then end it. */
struct buf *connection_begin_command(struct connection *connection);
void connection_end_command(struct connection *connection);
void connection_send(struct connection *connection, const char *command);
void connection_send_quit(struct connection *connection); /* Unless it was sent already. */
/* The secret follows the text. It stays out of the trace, and out of a reply that echoes it. */
void connection_send_secret(struct connection *connection, const char *text, struct span secret);
void connection_conceal(struct connection *connection, struct span secret); /* Only the latter. */
void connection_forget_secrets(struct connection *connection); /* Once the login is over. */

bool connection_is_quiet(const struct connection *connection); /* Nothing came out of turn. */

#endif
