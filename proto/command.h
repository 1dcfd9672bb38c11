/* proto/command.h - reads an SMTP client's commands and their arguments (RFC 5321 4.1, RFC 3030).
 * Every span that comes back points into the input. */
#ifndef GODWIT_PROTO_COMMAND_H
#define GODWIT_PROTO_COMMAND_H

#include "proto/dsn_parameters.h"

enum { COMMAND_LIMIT = 4096 }; /* With the line end. */

enum verb {
    VERB_MAIL,
    VERB_RCPT,
    VERB_DATA,
    VERB_BDAT,
    VERB_EHLO,
    VERB_HELO,
    VERB_QUIT,
    VERB_RSET,
    VERB_NOOP,
    VERB_STARTTLS,
    VERB_VRFY,
    VERB_HELP,
    VERB_AUTH,
    VERB_LHLO,
    VERB_XCLIENT,
    VERB_XFORWARD,
    VERB_UNKNOWN,
    VERB_HTTP,      /* A request line: a browser was pointed at us. */
    VERB_TOO_LONG,  /* Reported as soon as it is; the rest of the line is then skipped. */
    VERB_MALFORMED, /* Holds a NUL or a bare CR. */
};

struct command {
    enum verb verb;
    struct span name, argument;
};

/* A zeroed reader is ready to use. */
struct command_reader {
    bool skipping;
};

/* Takes one line, which may end in a bare LF, off *input. On false, what is left of *input is an
 * unfinished line: offer it again with more behind it. */
bool command_read(struct command_reader *reader, struct span *input, struct command *command);

/* The argument of MAIL or RCPT. */
struct command_path {
    struct span address; /* Unchecked; without brackets and source route. Empty for "<>". */
    struct span parameters;
    bool loose; /* It is not written as <address>, but its meaning is plain. */
};

/* keyword is "FROM" or "TO". The brackets may be missing or doubled, and a name may precede them.
 */
bool command_parse_path(struct span argument, const char *keyword, struct command_path *path);

struct mail_parameters {
    uint64_t size; /* 0 if not given. */
    bool smtputf8, require_tls;
    struct dsn_mail dsn;
};

enum parameter_result { PARAMETERS_OK, PARAMETER_MALFORMED, PARAMETER_UNKNOWN };

/* AUTH is accepted and dropped. A DSN parameter that is repeated is malformed. */
enum parameter_result command_parse_mail_parameters(struct span text, struct mail_parameters *out);
enum parameter_result command_parse_rcpt_parameters(struct span text, struct dsn_rcpt *out);

bool command_parse_bdat(struct span argument, uint64_t *size, bool *last);

#endif
