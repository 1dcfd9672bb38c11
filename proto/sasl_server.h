/* proto/sasl_server.h - the server's side of AUTH PLAIN (RFC 4616) and LOGIN. Zero it and set the
 * mechanism to begin. */
#ifndef GODWIT_PROTO_SASL_SERVER_H
#define GODWIT_PROTO_SASL_SERVER_H

#include "proto/sasl_client.h"

enum { CREDENTIAL_LIMIT = 1024 }; /* For the user, and for the password. */

struct sasl_server {
    enum sasl_mechanism mechanism;
    char *user, *password; /* Owned. UTF-8 and not empty; the user has no control characters. */
};

enum sasl_progress {
    SASL_CONTINUES,
    SASL_COMPLETE,
    SASL_CANCELLED,
    SASL_UNDECODABLE,
    SASL_UNUSABLE, /* No such credentials can be right. */
};

const char *sasl_server_challenge(const struct sasl_server *server); /* In Base64. */
/* Takes the initial response or a later one. Every result but SASL_CONTINUES is final. */
enum sasl_progress sasl_server_take(struct sasl_server *server, struct span response);
void sasl_server_free(struct sasl_server *server); /* Wipes the password. */

#endif
