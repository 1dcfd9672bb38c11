/* server/ctl/sendmail/sendmail.h - what the parts of the sendmail command share. Whatever returns
 * an int returns a code of <sysexits.h>, and has complained unless that is EX_OK. */
#ifndef GODWIT_SERVER_CTL_SENDMAIL_SENDMAIL_H
#define GODWIT_SERVER_CTL_SENDMAIL_SENDMAIL_H

#include <stdio.h>
#include <sysexits.h>

#include "base/buf.h"
#include "proto/toml.h"

/* options.c. Borrows from argv. No text holds a control character. */
struct sendmail_options {
    bool help, speaks_smtp, reads_recipients, ignores_dots;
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
    const char *domain; /* NULL for the relay's name. */
    const struct toml *aliases;
    struct toml *tree;
};

int sendmail_settings_load(struct sendmail_settings *loaded);
void sendmail_settings_free(struct sendmail_settings *loaded);

/* letter.c. A whole message, with no bare LF. Free it whatever the result. */
struct letter {
    struct buf header; /* As in proto/header.h. */
    struct buf body;   /* Its start. */
    FILE *overflow;    /* The rest, or NULL. */
    size_t size;
    bool has_8bit;
};

int letter_read(struct letter *letter, FILE *from, bool ignores_dots);
void letter_free(struct letter *letter);

/* header.c */
/* Appends the value of each field that names recipients, with a NUL after each. */
void header_list_recipients(struct span header, struct buf *lists);
/* Appends the header to send: with a From, without Bcc, and with `domain` after bare names. */
void header_prepare(struct span header, const char *domain, const char *author,
                    const char *full_name, struct buf *out);

/* smtp.c. Each waits a bounded time. */
/* Returns a socket, or -1. */
int sendmail_connect(const struct sendmail_settings *settings, struct buf *why);
/* One attempt. For EX_TEMPFAIL, which may be tried again, it appends to why and is silent. */
int sendmail_submit(const struct sendmail_settings *settings,
                    const struct sendmail_options *options, const struct letter *letter,
                    struct buf *why);

#endif
