/* server/ctl/sendmail/sendmail.h - what the parts of the sendmail command share. Whatever returns
 * an int returns a code of <sysexits.h>, and has complained unless that is EX_OK. */
#ifndef GODWIT_SERVER_CTL_SENDMAIL_SENDMAIL_H
#define GODWIT_SERVER_CTL_SENDMAIL_SENDMAIL_H

#include <stdio.h>
#include <sys/types.h>
#include <sysexits.h>

#include "base/json.h"
#include "proto/toml.h"

/* options.c. Borrows from argv. No text holds a control character. */
struct sendmail_options {
    enum sendmail_mode {
        MODE_SUBMIT,
        MODE_SMTP,
        MODE_LIST,
        MODE_FLUSH,
        MODE_CHECK,
        MODE_HELP
    } mode;
    bool reads_recipients, ignores_dots, spool_only;
    int64_t interval_ms; /* Between runs of the spool, or 0 for a single run. */
    const char *sender, *full_name;
    const char *notify, *ret, *envid; /* Valid as parameters, or NULL. */
    char **recipients;                /* Ends with NULL. */
};

extern const char sendmail_help[];
int sendmail_options_read(int argc, char **argv, struct sendmail_options *options);

/* settings.c. Free them whatever the result. */
struct sendmail_settings {
    const char *relay; /* As written. */
    char *host, *port;
    bool is_local; /* The relay is on loopback. */
    enum { TLS_IF_OFFERED, TLS_NONE, TLS_STARTTLS, TLS_IMPLICIT } tls;
    const char *tls_ca, *user, *password_file; /* Each may be NULL. */
    char *password;                            /* NULL until it is read. */
    const char *domain;                        /* NULL for the relay's name. */
    const char *spool;                         /* NULL for none. */
    const struct toml *aliases;
    struct toml *tree;
};

int sendmail_settings_load(struct sendmail_settings *loaded);
/* True if there is no login. On failure it appends to why and is silent. */
bool sendmail_password_read(struct sendmail_settings *loaded, struct buf *why);
void sendmail_settings_free(struct sendmail_settings *loaded);

/* letter.c. A whole message, with no bare LF. Free it whatever the result. */
struct letter {
    struct buf header; /* As in proto/header.h. */
    struct buf body;   /* Its start. */
    FILE *overflow;    /* The rest, or NULL. */
    size_t size;
    bool has_8bit;
};

enum letter_end { ENDS_WITH_INPUT, ENDS_AT_DOT, ENDS_AS_IN_SMTP };

int letter_read(struct letter *letter, FILE *from, enum letter_end end);
/* Stops when `take` returns false. False also if the temporary file cannot be read. */
bool letter_pass_body(const struct letter *letter, bool (*take)(void *arg, struct span piece),
                      void *arg);
void letter_free(struct letter *letter);

/* header.c */
/* Appends the value of each field that names recipients, with a NUL after each. */
void header_list_recipients(struct span header, struct buf *lists);
/* Appends the header to send: with a From, without Bcc, and with `domain` after bare names. */
void header_prepare(struct span header, const char *domain, const char *author,
                    const char *full_name, struct buf *out);

/* mail.c. A letter and its envelope. Bare names stay bare until the relay has named its domain. */
struct mail {
    uid_t owner;
    /* "to" is an array of addresses. "from" is absent for the owner's name, and "" for the null
     * sender. "name", "notify", "ret" and "envid" are as in the options. */
    json_t *envelope;
    struct buf marks; /* One for each recipient. */
    struct letter letter;
};

enum { MARK_WAITING = '-', MARK_DONE = 'x' };

/* Makes the envelope for mail->letter. Appends a line to `faults` for what is no address, and is
 * silent. With EX_OK there is at least one recipient. */
int mail_address(struct mail *mail, const struct sendmail_settings *settings,
                 const struct sendmail_options *options, struct buf *faults);
/* Whether an envelope and marks that came from a file could have been made by mail_address(). */
bool mail_is_sound(const struct mail *mail);
const char *mail_sender(const struct mail *mail); /* Valid until accounts are next looked up. */
const char *mail_recipient(const struct mail *mail, size_t index);
void mail_free(struct mail *mail);
/* Appends the address in its stored form. Returns NULL, or why it is no address. */
const char *address_qualify(struct span address, const char *domain, struct buf *out);

/* deliver.c. Hands mail to the relay, or else to the spool. It appends what went wrong to `faults`,
 * and is silent. */
int sendmail_deliver(struct sendmail_settings *settings, const struct mail *mail,
                     struct buf *faults);

/* session.c, runner.c and mailq.c: the modes other than submitting. */
int sendmail_speak_smtp(struct sendmail_settings *settings);
int sendmail_flush(struct sendmail_settings *settings);
int sendmail_keep_flushing(int64_t interval_ms);
int mailq_print(const struct sendmail_settings *settings, bool spool_only);
int mailq_retry_queue(const struct sendmail_settings *settings);

#endif
