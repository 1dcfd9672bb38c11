/* proto/dsn_parameters.h - what MAIL and RCPT may ask of notices (RFC 3461 4, RFC 6533 3).
 * Values are borrowed, spelled as in the command, and empty if they were not given. */
#ifndef GODWIT_PROTO_DSN_PARAMETERS_H
#define GODWIT_PROTO_DSN_PARAMETERS_H

#include "base/buf.h"

struct dsn_mail {
    struct span ret, envid;
};

struct dsn_rcpt {
    struct span notify, orcpt;
};

enum notify_event { NOTIFY_SUCCESS = 1, NOTIFY_FAILURE = 2, NOTIFY_DELAY = 4 };

/* A valid value is one word, and so is safe in a command. An empty one is not valid. */
bool ret_is_valid(struct span ret);
bool envid_is_valid(struct span envid);
bool notify_is_valid(struct span notify);
bool orcpt_is_valid(struct span orcpt);

/* Without a valid NOTIFY, failures and delays are asked for. */
bool notify_asks_for(struct span notify, enum notify_event event);
bool notify_names_delay(struct span notify); /* In so many words, and not by default. */
/* Appends a valid ORCPT, with what is not ASCII as \x{HEX}. That may make it too long to send. */
void orcpt_to_ascii(struct span orcpt, struct buf *out);
void xtext_decode(struct span xtext, struct buf *out);

#endif
