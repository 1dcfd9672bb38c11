/* proto/milter/client.h - the mail server's side of the milter protocol, versions 2 to 6, for one
 * message on one connection.
 *
 * The caller takes the steps in order, and after each reads replies for as long as the client is
 * waiting. A step that the milter has declined, or does not answer, leaves nothing to wait for. */
#ifndef GODWIT_PROTO_MILTER_CLIENT_H
#define GODWIT_PROTO_MILTER_CLIENT_H

#include "base/json.h"
#include "proto/failure.h"
#include "proto/header.h"

enum {
    MILTER_DATA_LIMIT = 65535,      /* libmilter hangs up at a larger packet. */
    MILTER_REPLY_LIMIT = 200 << 10, /* Of any packet but a new body's, which is read in pieces. */
};

enum milter_step {
    MILTER_NEGOTIATE,
    MILTER_CONNECT,
    MILTER_HELO,
    MILTER_MAIL,
    MILTER_RCPT,
    MILTER_DATA,
    MILTER_HEADER,
    MILTER_END_OF_HEADER,
    MILTER_BODY,
    MILTER_END,
    MILTER_STEPS
};

/* The owner zeroes it and sets `macros`. */
struct milter_client {
    const json_t *macros; /* Borrowed: the values that are known, by names without braces. */
    enum milter_step step;
    bool is_waiting;
    bool skips_step; /* The milter wants no more of the present step. */
    uint32_t version, options;
    char *macro_lists[MILTER_STEPS]; /* Where the milter has asked for its own. */
    size_t body_left;                /* Of the packet that is being read. */
};

void milter_negotiate(struct milter_client *client, struct buf *out);
/* address may be NULL. */
void milter_connect(struct milter_client *client, const char *host, const char *address,
                    uint16_t port, struct buf *out);
void milter_helo(struct milter_client *client, const char *name, struct buf *out);
/* For MILTER_MAIL and MILTER_RCPT. Each of the parameters is a text, or true if it has no value. */
void milter_path(struct milter_client *client, enum milter_step step, const char *address,
                 json_t *parameters, struct buf *out);
void milter_header(struct milter_client *client, const struct header_field *field, struct buf *out);
void milter_body(struct milter_client *client, struct span piece, struct buf *out);
/* For MILTER_DATA, MILTER_END_OF_HEADER and MILTER_END. */
void milter_mark(struct milter_client *client, enum milter_step step, struct buf *out);
bool milter_wants(const struct milter_client *client, enum milter_step step);
void milter_quit(const struct milter_client *client, struct buf *out); /* At any time. */
void milter_client_free(struct milter_client *client);

enum milter_reply_kind {
    MILTER_NEED_MORE,
    MILTER_FAULT, /* `text` says what was wrong. It is final. */
    /* These end the wait. */
    MILTER_CONTINUE,
    MILTER_ACCEPT, /* It wants to hear no more of this message. */
    MILTER_REFUSE,
    MILTER_DISCARD,
    /* These do not, and all but the first two come only after MILTER_END. */
    MILTER_PROGRESS,
    MILTER_QUARANTINE, /* `text` is the reason. */
    MILTER_ADD_FIELD,
    MILTER_INSERT_FIELD,
    MILTER_CHANGE_FIELD,
    MILTER_SET_SENDER, /* In these three, `text` is the address without angle brackets. */
    MILTER_ADD_RECIPIENT,
    MILTER_REMOVE_RECIPIENT,
    MILTER_NEW_BODY, /* `text` is its next piece. */
};

/* The spans point into the input, or at constants. */
struct milter_reply {
    enum milter_reply_kind kind;
    struct span text;
    struct span name; /* A valid name of a field, whose value is `text`. */
    uint32_t index;
    bool adds_space; /* The value is to have one after the colon. */
    struct failure refusal;
};

/* Advances *input past the reply. */
void milter_read(struct milter_client *client, struct span *input, struct milter_reply *reply);

#endif
