/* server/receiver/session.h - one client's connection, shared by the files that run its phases.
 * Every event ends in session_proceed(), which works through the input as far as it can. Nothing
 * else ends a session, so a handler never finds it freed. */
#ifndef GODWIT_SERVER_RECEIVER_SESSION_H
#define GODWIT_SERVER_RECEIVER_SESSION_H

#include "base/loop.h"
#include "proto/command.h"
#include "proto/data_decoder.h"
#include "server/hook/hook.h"
#include "server/intake/submission.h"
#include "server/net/stream.h"
#include "server/receiver/receiver.h"
#include "server/receiver/recipients.h"

enum { SESSION_ID_SIZE = 17, HOST_NAME_SIZE = 256 };

enum session_state {
    SESSION_HANDSHAKE,
    SESSION_COMMAND,
    SESSION_CHECKING, /* The reply waits for a verdict, and later commands for the reply. */
    SESSION_DATA,
    SESSION_CHUNK,
    SESSION_COMMITTING, /* The message is whole, and the queue has yet to answer. */
    SESSION_CLOSING,    /* Until the last reply has left. */
    SESSION_LINGERING,  /* The client was still sending: closing now could reset its last reply. */
    SESSION_OVER,
};

/* From MAIL to the reply to the message. */
struct transaction {
    char id[QUEUE_ID_SIZE];
    char *sender; /* NULL outside a transaction. */
    bool smtputf8;
    char *ret, *envid; /* NULL if not given. */
    struct recipients recipients;
    struct buf offered_fields; /* For the row of the recipient that is being checked. */
    struct submission *submission; /* From DATA or the first BDAT on. */
    struct data_decoder decoder;
    int64_t received;  /* Bytes of the message. */
    int64_t waited_ms; /* For those bytes. */
    int64_t headway;   /* Grows with the sender, each recipient and each byte. */
    int64_t headway_at_ms;
};

struct chunk {
    uint64_t size, left;
    bool last;
    const char *refusal; /* If set, the chunk is skipped and this is the reply. */
};

struct session;

/* subject is borrowed, and as the handlers left it. */
typedef void verdict_fn(struct session *session, const struct hook_result *result, json_t *subject);

/* The hook that a session waits for. */
struct check {
    enum hook hook;
    struct hook_run *run;
    json_t *subject;
    verdict_fn *then;
};

struct session {
    LIST_ENTRY(session) link;
    struct receiver *receiver;
    struct stream *stream;
    enum session_state state;
    enum { PEER_PRESENT, PEER_FINISHED, PEER_GONE } peer; /* Its input may still be waiting. */
    struct command_reader reader;
    struct transaction transaction;
    struct chunk chunk;
    struct check check;
    json_t *view; /* The hooks' `session`; NULL until one needs it. */
    int64_t bad_commands;
    int64_t rcpt_commands, other_commands; /* Since the last message. */
    bool had_transaction;

    struct timer deadline;
    int64_t waiting_since_ms;
    bool stalled; /* On our side: the client's clock stands still. */
    bool overdue;

    char id[SESSION_ID_SIZE];
    struct endpoint client;
    char address[INET6_ADDRSTRLEN];
    char host[HOST_NAME_SIZE]; /* The PTR name once it is known, else "[address]". */
    struct lookup *naming;
    char *helo; /* NULL until HELO or EHLO. */
    bool extended;
    char *user; /* NULL unless authenticated. */
};

/* session.c. The receiver owns its sessions. */
void session_start(struct receiver *receiver, int fd, const struct endpoint *peer);
void session_proceed(struct session *session); /* May free the session. */
void session_free(struct session *session);
void session_reply(struct session *session, const char *line); /* Adds the CRLF. */
void session_reply_format(struct session *session, const char *format, ...) PRINTF_LIKE(2);
void session_hang_up(struct session *session, const char *last_reply);
void session_refuse(struct session *session, const struct failure *refusal); /* 421 hangs up. */
void session_hang_up_with(struct session *session, const struct failure *refusal);
void session_start_tls(struct session *session);
bool session_is_secure(const struct session *session);
const char *session_protocol(const struct session *session); /* As in RFC 3848, such as ESMTPSA. */

/* hooks.c */
bool session_hooks_wanted(void);
json_t *session_view(struct session *session); /* Borrowed, and brought up to date. */
void session_view_reset_envelope(struct session *session);
json_t *session_view_address(struct span address, struct span parameters); /* The caller owns it. */
/* Takes over subject, the argument before `session`, which may be NULL. */
void session_check(struct session *session, enum hook hook, json_t *subject, verdict_fn *then);
void session_cancel_check(struct session *session);
/* The reply for a hook that did not pass, with these codes unless it chose its own. */
struct failure hook_refusal(const struct hook_result *result, int code,
                            struct enhanced_status status);

/* deadline.c. These hang up on a client that is out of time. */
void deadline_update(struct session *session, bool progressed);
void deadline_expired(void *arg); /* The timer's callback; arg is the session. */

/* client_name.c */
void client_name_look_up(struct session *session, const struct endpoint *peer);

/* dialogue.c */
void dialogue_open(struct session *session); /* Greets the client, if smtp:connect agrees. */
void dialogue_command(struct session *session, const struct command *command);
void dialogue_bad_command(struct session *session, const char *reply);

/* transaction.c */
void transaction_mail(struct session *session, struct span argument);
void transaction_rcpt(struct session *session, struct span argument);
void transaction_reset(struct session *session);
bool transaction_open(const struct session *session);

/* message.c. The readers advance *input, and return false if they need more. */
void message_data(struct session *session, struct span argument);
void message_bdat(struct session *session, struct span argument);
bool message_read_data(struct session *session, struct span *input);
bool message_read_chunk(struct session *session, struct span *input);
void message_abandon(struct session *session, enum intake_error why); /* If one is being read. */

#define SHUTDOWN_REPLY "421 4.3.2 Server shutting down, try again later"

#endif
