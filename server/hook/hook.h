/* server/hook/hook.h - ZoneMTA's hooks. Built-in plugins and Lua scripts alike add handlers, which
 * run one after another in plugin order until one objects. Whoever runs a hook asks hook_wanted()
 * first, so that without handlers not even its arguments are made. */
#ifndef GODWIT_SERVER_HOOK_HOOK_H
#define GODWIT_SERVER_HOOK_HOOK_H

#include "base/index.h"
#include "base/json.h"
#include "proto/failure.h"

/* Each with its arguments; docs/reference/plugins.md has their fields. */
enum hook {
    HOOK_SMTP_INIT,       /* interface (a string) */
    HOOK_SMTP_CONNECT,    /* session */
    HOOK_SMTP_SNI,        /* server name (a string), data */
    HOOK_SMTP_AUTH,       /* auth, session */
    HOOK_SMTP_MAIL_FROM,  /* address, session */
    HOOK_SMTP_RCPT_TO,    /* address, session */
    HOOK_SMTP_DATA,       /* envelope, session */
    HOOK_API_MAIL,        /* envelope, session */
    HOOK_MESSAGE_STORE,   /* envelope */
    HOOK_MESSAGE_HEADERS, /* envelope with the header, log info */
    HOOK_MESSAGE_QUEUE,   /* envelope with the header, log info */
    HOOK_QUEUE_ROUTE,     /* envelope with the header, routing */
    HOOK_QUEUE_RELEASE,   /* zone (a string), data */
    HOOK_QUEUE_BOUNCE,    /* bounce with the header */
    HOOK_QUEUE_DELAYED,   /* delivery with the header, times */
    HOOK_SENDER_FETCH,    /* Each of these: delivery with the header, then as in ZoneMTA. */
    HOOK_SENDER_CONNECTING,
    HOOK_SENDER_CONNECT,
    HOOK_SENDER_CONNECTED,
    HOOK_SENDER_TLS_ERROR,
    HOOK_SENDER_CONNECTION,
    HOOK_SENDER_HEADERS,
    HOOK_SENDER_DELIVERED,
    HOOK_SENDER_RESPONSE_ERROR,
    HOOK_LOG_ENTRY, /* entry */
    SCRIPT_HOOKS,   /* Scripts cannot handle what follows. */
    /* envelope with the header and the body, wishes, session if any. It runs before message:queue.
     * A wish for `hold` keeps the message in the queue until an operator releases it. */
    HOOK_MESSAGE_REWRITE = SCRIPT_HOOKS,
    HOOKS
};

const char *hook_name(enum hook hook); /* Such as "smtp:auth". */
bool hook_wanted(enum hook hook);

enum { HOOK_VALUES = 4 };

/* More keys of a hook's first value, too large to hand to a script anew for each of many runs. */
struct hook_constants {
    json_t *keys;   /* An object. Changes to it do not count. */
    int64_t serial; /* No other constants of this process have it. */
};

/* Handlers change these in place. Strings in them are UTF-8. */
struct hook_arguments {
    json_t *values[HOOK_VALUES]; /* NULL after the last. */
    /* As in proto/header.h, or NULL. Scripts see it as the first value's `headers`. */
    struct buf *header;
    struct spool *body;                     /* As in server/intake/spool.h, for message:rewrite. */
    const struct hook_constants *constants; /* Or NULL. They must last, as the header must. */
};

struct hook_result {
    enum hook_verdict {
        HOOK_PASSED,
        HOOK_REFUSED, /* A code of 0 leaves code and status to whoever ran the hook. */
        HOOK_DROPPED, /* Accept the message and send nothing. Where there is none: refused. */
        HOOK_FAILED,  /* Logged. The failure is a 451 that keeps the reason from the client. */
    } verdict;
    struct failure failure;
};

/* Running a hook */

struct hook_run;

typedef void hook_done_fn(void *arg, const struct hook_result *result);

/* Holds a reference to each value; the header must last. done runs once, from the loop, unless the
 * run is cancelled. *handle must be NULL at the start and stay where it is; it is cleared before
 * done. */
void hook_run(struct hook_run **handle, enum hook hook, const struct hook_arguments *arguments,
              hook_done_fn *done, void *arg);
void hook_cancel(struct hook_run **handle); /* Harmless when nothing is pending. */
/* The reply for a run that did not pass. The other arguments fill in what its handler left open. */
struct failure hook_refusal(const struct hook_result *result, int code,
                            struct enhanced_status status, const char *cause);

/* For a hook whose verdict is ignored. Copies the header; left out, with a warning, while too many
 * such runs are open. */
void hook_announce(enum hook hook, const struct hook_arguments *arguments);
size_t hooks_announcing(void);              /* Such runs that are open: a drain waits for them. */
void hooks_when_quiet(void (*quiet)(void)); /* Called whenever that count falls to 0. */

/* Handling a hook */

/* One handler's turn. It ends with exactly one of the four calls below, at once or later, and is
 * not to be used after that. */
struct hook_turn {
    enum hook hook;
    struct hook_arguments arguments;
    /* A handler that waits sets these. cancel runs instead if the run is cancelled meanwhile. */
    void (*cancel)(void *waiting);
    void *waiting;
};

void hook_pass(struct hook_turn *turn);
void hook_refuse(struct hook_turn *turn, struct failure refusal);
void hook_drop(struct hook_turn *turn, const char *reason);
void hook_fail(struct hook_turn *turn, const char *format, ...) PRINTF_LIKE(2);
/* What hook_fail() logs and gives, for a plugin's work that outlasts its turn. */
struct hook_result hook_failure(const char *hook, const char *plugin, const char *cause);

typedef void hook_handler_fn(void *state, struct hook_turn *turn);

/* Remembering an SMTP transaction from one hook to the next */

/* Part of a plugin's state, which starts zeroed. A transaction has room for one. */
struct hook_memory {
    uintptr_t session;
    struct index_entry entry;
    void *state;
    void (*ended)(void *state);
};

/* `ended` runs when the session's transaction is over, however it went, and must forget it. */
void hook_remember(struct hook_memory *memory, const json_t *session, void *state,
                   void (*ended)(void *state));
void *hook_recall(const json_t *session);     /* The state, or NULL. */
void hook_forget(struct hook_memory *memory); /* Harmless if nothing is remembered. */
void hook_end_transaction(const json_t *session);

/* Loading plugins */

/* Starts an empty set of handlers. The last set, and its plugins, go once no run uses them. */
void hooks_begin(void);
void hooks_end(void); /* At exit: cancels announcements. No other run may be open. */
/* Handlers added from now on are this plugin's, and get its state. Copies key. close, which may be
 * NULL, runs when the set goes. */
void hooks_add_plugin(const char *key, void *state, void (*close)(void *state));
void hook_add(enum hook hook, hook_handler_fn *handler);

#endif
