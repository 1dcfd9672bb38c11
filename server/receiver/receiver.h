/* server/receiver/receiver.h - what the sessions of one receiver process share. */
#ifndef GODWIT_SERVER_RECEIVER_RECEIVER_H
#define GODWIT_SERVER_RECEIVER_RECEIVER_H

#include <sys/queue.h>

#include "server/intake/upload.h"
#include "server/net/resolver.h"
#include "server/roles.h"

struct receiver {
    const struct config *config;
    const struct interface_config *interface;
    SSL_CTX *tls; /* Or NULL. */
    struct network *allowed;
    size_t allowed_count;
    const struct role_setup *setup;
    struct hook_run *init;     /* No client is taken before smtp:init has ended. */
    struct acceptor *acceptor; /* NULL until then, and once draining. */
    struct uploader *uploader;
    struct resolver *resolver; /* Or NULL. */
    bool resolver_tried;
    LIST_HEAD(, session) sessions;
    int64_t session_count;
    bool draining;
    int64_t draining_since_ms;
    int exit_status;
};

void receiver_session_ended(struct receiver *receiver);

#endif
