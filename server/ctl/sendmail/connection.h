/* server/ctl/sendmail/connection.h - a blocking SMTP connection to the relay, with the TLS and the
 * login that the settings ask for. Each wait is bounded, and nothing is printed. */
#ifndef GODWIT_SERVER_CTL_SENDMAIL_CONNECTION_H
#define GODWIT_SERVER_CTL_SENDMAIL_CONNECTION_H

#include <openssl/ssl.h>

#include "proto/capabilities.h"
#include "server/ctl/sendmail/sendmail.h"

/* Starts zeroed, but for `settings`. */
struct relay_connection {
    const struct sendmail_settings *settings;
    int socket; /* -1 if nothing answered. */
    SSL *tls;
    bool is_broken;
    struct failure failure; /* Why the last step failed. */
    struct buf output;      /* What is to be sent next. */
    struct buf domain;      /* For bare names. */
    struct capabilities offers;
    struct reply_parser parser;
    struct reply reply;
};

/* Returns a socket, or -1 and *failure. */
int relay_dial(const struct sendmail_settings *settings, struct failure *failure);
/* Up to the point where MAIL may follow. Close the connection whatever the result. */
bool relay_connection_open(struct relay_connection *connection);
bool relay_connection_flush(struct relay_connection *connection);
/* Flushes, and reads a reply. True if its first digit is `expected_class`. */
bool relay_connection_exchange(struct relay_connection *connection, int expected_class);
/* Ends its use for a local cause, which counts as temporary. Returns false. */
bool relay_connection_break(struct relay_connection *connection, const char *cause);
void relay_connection_close(struct relay_connection *connection);

#endif
