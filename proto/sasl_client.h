/* proto/sasl_client.h - the client's lines in SMTP AUTH (RFC 4954), without their CRLF. */
#ifndef GODWIT_PROTO_SASL_CLIENT_H
#define GODWIT_PROTO_SASL_CLIENT_H

#include "base/buf.h"

enum sasl_mechanism {
    SASL_NONE = 0,
    SASL_PLAIN = 1,
    SASL_LOGIN = 2,
    SASL_CRAM_MD5 = 4,
    SASL_XOAUTH2 = 8,
    SASL_OAUTHBEARER = 16,
};

/* Sets of them. */
enum {
    SASL_BY_PASSWORD = SASL_PLAIN | SASL_LOGIN | SASL_CRAM_MD5,
    SASL_BY_TOKEN = SASL_XOAUTH2 | SASL_OAUTHBEARER,
};

enum sasl_mechanism sasl_mechanism_named(struct span name);
enum sasl_mechanism sasl_mechanism_choose(unsigned offered); /* From a set of them. */
const char *sasl_mechanism_name(enum sasl_mechanism mechanism);

struct sasl_client {
    enum sasl_mechanism mechanism; /* Not SASL_NONE. */
    const char *user, *pass;       /* Borrowed. The second may be a token. */
    const char *host;              /* Borrowed. OAUTHBEARER names the server, */
    uint16_t port;                 /* and its port. */
    unsigned challenges;           /* Start at 0. */
    bool sent_at_once;             /* Start at false. */
};

/* Appends what may follow "AUTH MECHANISM " at once, or nothing. */
void sasl_client_start(struct sasl_client *client, struct buf *out);
/* Appends the answer to the text of a 334 reply. False if there is none to give. */
bool sasl_client_answer(struct sasl_client *client, struct span challenge, struct buf *out);

#endif
