/* proto/mail_command.h - the MAIL and RCPT commands that a client sends, without their CRLF. */
#ifndef GODWIT_PROTO_MAIL_COMMAND_H
#define GODWIT_PROTO_MAIL_COMMAND_H

#include "base/buf.h"
#include "proto/capabilities.h"
#include "proto/dsn_parameters.h"

/* Whether an address, which other programs may have stored, stays one address between angle
 * brackets. Whether it is valid is for the next hop to say. */
bool path_is_safe(struct span address);

struct mail_command {
    const char *sender; /* Safe; "" for the null sender. */
    uint64_t size;
    bool eight_bit, smtputf8, require_tls;
    struct dsn_mail dsn;
};

/* These leave out each parameter that the server does not offer, or whose value is not valid. */
void mail_command_write(const struct mail_command *mail, const struct capabilities *offers,
                        struct buf *out);
void rcpt_command_write(const char *recipient, const struct dsn_rcpt *dsn,
                        const struct capabilities *offers, struct buf *out);

#endif
