/* server/receiver/receiver.h - what the sessions of one receiver process share. */
#ifndef GODWIT_SERVER_RECEIVER_RECEIVER_H
#define GODWIT_SERVER_RECEIVER_RECEIVER_H

#include <sys/queue.h>

#include "server/intake/upload.h"
#include "server/ipc/setup.h"
#include "server/net/resolver.h"
#include "server/receiver/access.h"

struct receiver {
    const struct config *config;
    const struct interface_config *interface;
    SSL_CTX *tls; /* Or NULL. */
    struct access access;
    struct password_checker *passwords; /* NULL without authentication. */
    const struct role_setup *setup;
    struct hook_run *init;     /* No client is taken before smtp:init has ended. */
    struct acceptor *acceptor; /* NULL until then, and once draining. */
    struct uploader *uploader;
    struct resolver *resolver; /* Or NULL. */
    bool resolver_tried;
    TAILQ_HEAD(, session) sessions; /* The one that has gone longest without a message is first. */
    int64_t session_count, session_limit;
    int64_t memory; /* What they hold in all. */
    bool draining;
    int64_t draining_since_ms;
    int exit_status;
};

/* Whether it gets a greeting: as a client, or as one that may go on to name the client. */
bool receiver_admits(const struct receiver *receiver, const struct endpoint *client);
bool receiver_expects_tls(const struct receiver *receiver); /* Before the greeting. */
void receiver_log_turned_away(const struct receiver *receiver, const char *address,
                              const char *reply);
void receiver_session_ended(struct receiver *receiver);

role_main_fn receiver_main;

#endif
