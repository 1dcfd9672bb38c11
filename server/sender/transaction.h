/* server/sender/transaction.h - sends one message over a connection that is ready for MAIL, in as
 * few round trips as the host allows. A connection never has two unanswered ends of message.
 * A transaction holds nothing of its own: to cancel it, drop the connection. */
#ifndef GODWIT_SERVER_SENDER_TRANSACTION_H
#define GODWIT_SERVER_SENDER_TRANSACTION_H

#include "proto/dot_stuffer.h"
#include "proto/mail_command.h"
#include "server/sender/body.h"
#include "server/sender/pool.h"

struct transaction_end {
    struct result result;
    enum connection_fate fate;
    /* Where the same attempt can go on, as the host has not taken the message. */
    enum sequel {
        SEQUEL_NONE,
        SEQUEL_REDIAL,    /* A reused connection would not do, so ignore the result. */
        SEQUEL_NEXT_HOST, /* The host is in trouble or gone, and another may do better. */
        SEQUEL_IPV4,      /* The same, where the host has objected to IPv6. */
    } sequel;
    bool stumbled; /* The host cannot cope with more than FORM_CAREFUL. */
};

enum transaction_form {
    FORM_CAREFUL, /* MAIL, RCPT and DATA, together under PIPELINING, and then the message. */
    FORM_AHEAD,   /* The same, with the commands behind the last message's final dot. */
    FORM_CHUNKED, /* MAIL, RCPT, BDAT LAST and the message, all together. */
};

/* Which reply comes next. The first three are in the order of their commands. */
enum transaction_state {
    TRANSACTION_MAIL,
    TRANSACTION_RCPT,
    TRANSACTION_DATA,
    TRANSACTION_BODY, /* None: the message is being sent. */
    TRANSACTION_END,  /* To the final dot, or to BDAT LAST. */
    TRANSACTION_RSET,
};

struct transaction_recipient {
    struct job_recipient job;
    bool refused; /* Then `refusal` is its outcome, whatever becomes of the others. */
    struct result refusal;
};

struct transaction {
    /* Set by the caller, and borrowed. */
    const struct zone_config *zone;
    struct connection *connection;
    struct mail_command mail;
    struct transaction_recipient *recipients;
    size_t recipient_count;
    struct span header; /* With the blank line after it. */
    struct body *body;  /* Its first chunk has come, and no other was asked for. */
    bool reused;        /* The connection has carried another transaction. */
    /* Notices would go to a signed return path, so the sender's NOTIFY stays our duty. */
    bool keeps_notify;
    bool forbids_notices; /* With that: the next hop is to report nothing at all. */
    bool careful;         /* The host has stumbled before. */
    /* When the end of the message has left. The callee may send a command behind it. */
    void (*sent)(void *arg);
    /* Once, never from inside a call that starts it. The callee takes the connection back. */
    void (*done)(void *arg, const struct transaction_end *end);
    void *arg;

    /* Zeroed by the caller. */
    enum transaction_form form;
    enum transaction_state state;
    size_t answered, accepted; /* Recipients. */
    size_t put_off;            /* Those whom another host might take. */
    bool end_written, end_left;
    bool refused, stumbled;
    bool is_last;          /* The connection is not to be reset and kept after a refusal. */
    struct result refusal; /* The one that ended it, or the latest recipient's. */
    enum sequel sequel;
    struct dot_stuffer stuffer;
};

/* Attends the connection, and sends the commands unless they went ahead. */
void transaction_start(struct transaction *transaction, struct trace *trace);

/* Whether the commands for a message with that body may go behind this one now. */
bool transaction_can_be_followed(const struct transaction *transaction, const struct body *next);
/* Then this sends them. Start it from the other's `done`, if that leaves CONNECTION_REUSE. */
void transaction_send_ahead(struct transaction *transaction, struct trace *trace);

/* Makes the result of the whole transaction that of every recipient again. */
void transaction_forget_refusals(struct transaction *transaction);
/* For each later chunk that the body accepted. */
void transaction_add_chunk(struct transaction *transaction, struct span chunk);
/* Spends no more time on keeping the connection reusable. May call `done`. */
void transaction_hurry(struct transaction *transaction);

#endif
