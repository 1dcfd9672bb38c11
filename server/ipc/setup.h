/* server/ipc/setup.h - what each child makes from its master's order, and hands its role. By then
 * privileges are dropped, and the log and the loop are set up. */
#ifndef GODWIT_SERVER_IPC_SETUP_H
#define GODWIT_SERVER_IPC_SETUP_H

#include <openssl/ssl.h>

#include "base/index.h"
#include "server/config/config.h"

/* The role owns the descriptors and borrows the rest. */
struct role_setup {
    const struct config *config; /* With only the settings of this role. */
    int control_fd;
    int queue_fd; /* The channel to the queue process; -1 in that process itself. */

    /* Receivers. */
    const struct interface_config *interface;
    const struct receiver_secrets *secrets;

    /* Password checkers. Their queue_fd, like that of a parser, leads to their receiver, and they
     * have no control_fd. */
    struct password_file *passwords; /* NULL if the interface has none. */

    /* The API, and the listener for unsubscription, whose own have only a TLS identity. */
    const struct api_credentials *api_credentials;

    /* Receivers and the API. */
    const int *listener_fds;
    size_t listener_count;

    /* Senders. */
    const struct zone_config *zone;
    X509_STORE *sts_trusted;
    struct index service_accounts;
    struct reply_rules *reply_rules; /* Parsers too. */

    /* Receivers and senders. */
    SSL_CTX *tls; /* NULL if an interface has no TLS. */

    /* Store workers. */
    bool writer;
};

/* A role calls child_listen() and child_ready(), runs the loop, frees what it made and returns the
 * exit status. One whose channel to the queue process is lost logs QUEUE_CONNECTION_CLOSED, unless
 * it is closing, gives up its work and exits. */
typedef int role_main_fn(const struct role_setup *setup);

#endif
