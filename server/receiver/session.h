/* server/receiver/session.h - one client's connection, shared by the files that run its phases.
 * Every event ends in session_proceed(), which works through the input as far as it can. A session
 * is freed only there, for a newcomer or at exit, so a handler never finds it freed. */
#ifndef GODWIT_SERVER_RECEIVER_SESSION_H
#define GODWIT_SERVER_RECEIVER_SESSION_H

#include "base/loop.h"
#include "proto/client_attributes.h"
#include "proto/command.h"
#include "proto/data_decoder.h"
#include "server/hook/hook.h"
#include "server/intake/submission.h"
#include "server/ipc/call.h"
#include "server/net/stream.h"
#include "server/receiver/parser_client.h"
#include "server/receiver/receiver.h"
#include "server/receiver/recipients.h"

enum { SESSION_ID_SIZE = 17, HOST_NAME_SIZE = 256 };

enum session_state {
    SESSION_PROXY_HEADER,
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

/* What an interface for reports has in the place of a submission. */
struct incoming_report {
    struct buf to;
    struct buf text; /* As much of the message as a parser reads. */
    struct parsing *parsing;
    struct call *call;
};

/* From MAIL to the reply to the message. */
struct session_transaction {
    char id[QUEUE_ID_SIZE];
    char *sender;             /* NULL outside a transaction. */
    struct buf sender_domain; /* As the client gave it, if it may be a tenant. */
    bool unidentified;        /* The tenants could not be read, so its message is to be deferred. */
    bool smtputf8, require_tls;
    char *ret, *envid; /* NULL if not given. */
    struct recipients recipients;
    int64_t accepted;                   /* RCPT commands, repeats included. */
    struct client_attributes forwarded; /* By XFORWARD, before MAIL. */
    char forwarded_literal[INET6_ADDRSTRLEN + 2];
    struct buf offered_fields;     /* For the row of the recipient that is being checked. */
    bool has_message;              /* From DATA or the first BDAT on. */
    struct submission *submission; /* From then on, unless it is a report. */
    struct incoming_report report;
    struct data_decoder decoder;
    int64_t received;    /* Bytes of the message. */
    int64_t waited_ms;   /* For those bytes. */
    int64_t header_size; /* How many of them are held as its header. */
    int64_t headway;     /* Grows with the sender, each recipient and each byte. */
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
    bool awaits_name; /* It has yet to start. */
};

struct session {
    TAILQ_ENTRY(session) link;
    struct receiver *receiver;
    struct stream *stream;
    enum session_state state;
    enum { PEER_PRESENT, PEER_FINISHED, PEER_GONE } peer; /* Its input may still be waiting. */
    struct command_reader reader;
    struct session_transaction transaction;
    struct chunk chunk;
    struct check check;
    struct login *login; /* From AUTH to its last reply. */
    SSL *handshake;      /* The stream's, once the client has named a server. */
    json_t *view;        /* The hooks' `session`; NULL until one needs it. */
    int64_t bad_commands;
    int64_t rcpt_commands, other_commands; /* Since the last message. */
    bool had_transaction;

    struct timer deadline;
    int64_t waiting_since_ms;
    bool stalled;         /* On our side: the client's clock stands still. */
    bool overdue;         /* The deadline has passed, and it gets a second look. */
    int64_t useful_at_ms; /* When it began, or last queued a message. */
    int64_t memory;       /* Its part of the receiver's. */
    bool shed;            /* Hung up on for lack of memory. */

    char id[SESSION_ID_SIZE];
    struct endpoint client; /* The peer, or whom a proxy named. */
    bool anonymous;         /* A proxy named nobody. */
    struct client_attributes xclient;
    char address[INET6_ADDRSTRLEN];
    char host[HOST_NAME_SIZE]; /* The PTR name once it is known, else "[address]". */
    char unconfirmed_host[HOST_NAME_SIZE];
    struct lookup *naming;
    char *helo;     /* NULL until HELO or EHLO. */
    bool extended;  /* By EHLO or LHLO. */
    char *user;     /* NULL unless authenticated. */
    bool logged_in; /* By AUTH, rather than on the word of a proxy or a plugin. */
    bool behind_proxy;

    int64_t account;          /* The peer's, once it has been asked for; see intake/identity.h. */
    json_t *tenant_login;     /* {user, hash}, if it has logged in as a tenant. */
    struct identity identity; /* As of the last MAIL that was taken. */
    struct tenant_check *tenant_check;
};

/* Where a message is said to come from. Borrowed from the session. */
struct origin {
    const char *address, *host, *helo;
    uint16_t port;
};

/* session.c. The receiver owns its sessions. */
void session_start(struct receiver *receiver, int fd, const struct endpoint *peer, bool proxy);
void session_open(struct session *session); /* Once the client is known: TLS, or the greeting. */
void session_turn_away(struct session *session, const char *reply);
void session_proceed(struct session *session); /* May free the session. */
void session_free(struct session *session);
void session_reply(struct session *session, const char *line); /* Adds the CRLF. */
void session_reply_format(struct session *session, const char *format, ...) PRINTF_LIKE(2);
void session_hang_up(struct session *session, const char *last_reply);
void session_refuse(struct session *session, const struct failure *refusal); /* 421 hangs up. */
void session_hang_up_with(struct session *session, const struct failure *refusal);
void session_start_tls(struct session *session);
void session_set_client(struct session *session, const struct endpoint *client);
const struct endpoint *session_real_client(const struct session *session); /* NULL if anonymous. */
void session_set_user(struct session *session, const char *user); /* Copies it; may be NULL. */
bool session_is_secure(const struct session *session);
const char *session_protocol(const struct session *session); /* As in RFC 3848, such as ESMTPSA. */

/* hooks.c */
bool session_hooks_wanted(void);
json_t *session_view(struct session *session); /* Borrowed, and brought up to date. */
void session_view_reset_envelope(struct session *session);
json_t *session_view_address(struct span address, struct span parameters); /* The caller owns it. */
/* Takes over subject, the argument before `session`, which may be NULL. */
void session_check(struct session *session, enum hook hook, json_t *subject, verdict_fn *then);
void session_check_named(struct session *session);  /* The client's name is known, or has failed. */
void session_cancel_check(struct session *session); /* Ends a login too. */
/* The reply for a hook that did not pass, with these codes unless it chose its own. */
struct failure session_refusal(const struct hook_result *result, int code,
                               struct enhanced_status status);

/* deadline.c. These hang up on a client that is out of time. */
void deadline_update(struct session *session, bool progressed);
void deadline_expired(void *arg); /* The timer's callback; arg is the session. */

/* room.c */
bool room_for_newcomer(struct receiver *receiver); /* May free another session. */
void room_note_use(struct session *session);
void room_update(struct session *session); /* May hang up on any session, but frees none. */

/* login.c */
void login_advertise(struct session *session);
void login_command(struct session *session, struct span argument);
void login_response(struct session *session, const struct command *line);
void login_vouched(struct session *session, const char *user); /* By XCLIENT; then greets. */
bool login_is_held_back(const struct session *session);
void login_end(struct session *session); /* Harmless without one. */

/* tenant.c */
typedef void sender_fn(struct session *session, json_t *offer);
/* Passes offer, which may be NULL, on to `then`; or refuses the sender and ends the transaction. */
void tenant_check_sender(struct session *session, uint64_t size, json_t *offer, sender_fn *then);
void tenant_cancel_check(struct session *session);
void tenant_set_login(struct session *session, json_t *login); /* Takes it over; may be NULL. */
struct credentials tenant_credentials(const struct session *session); /* Borrows from it. */

/* proxied.c */
bool proxied_read_header(struct session *session); /* False if it needs more input. */
void proxied_advertise(struct session *session);
void proxied_xclient(struct session *session, struct span argument);
void proxied_xforward(struct session *session, struct span argument);
struct origin proxied_origin(const struct session *session);

/* server_name.c */
void server_name_watch(struct session *session, SSL *handshake);

/* transcript.c */
void transcript_command(const struct session *session, const struct command *command);
void transcript_reply(const struct session *session, const char *line);

/* client_name.c */
void client_name_look_up(struct session *session, const struct endpoint *peer);

/* dialogue.c */
void dialogue_open(struct session *session); /* Greets the client, if smtp:connect agrees. */
void dialogue_greet(struct session *session);
void dialogue_forget_client(struct session *session); /* Its name, its login and its transaction. */
bool dialogue_tolerates_error(struct session *session); /* Counts one, or hangs up. */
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
void message_conclude(struct session *session, bool taken);           /* After the reply to it. */

/* reports.c. These reply, at once or later. */
void reports_offer_recipient(struct session *session, struct span address);
void reports_write(struct session *session, struct span bytes);
void reports_end(struct session *session);
void reports_forget(struct incoming_report *report);

#define UNKNOWN_COMMAND_REPLY "500 5.5.1 Command not recognized"
#define SHUTDOWN_REPLY "421 4.3.2 Server shutting down, try again later"

#endif
