/* server/ctl/sendmail/resend.h - makes one attempt with a file of the spool, and records the
 * outcome. Nobody waits for the exit status any longer, so a refusal becomes a notice in the spool:
 * for the sender, or if that cannot be, for the postmaster. If the postmaster's is refused too, it
 * stays. It logs to standard error. */
#ifndef GODWIT_SERVER_CTL_SENDMAIL_RESEND_H
#define GODWIT_SERVER_CTL_SENDMAIL_RESEND_H

#include "server/ctl/sendmail/spool.h"

enum resend_result {
    RESEND_GO_ON,
    RESEND_RELAY_DOWN,     /* Nothing answers. */
    RESEND_RELAY_UNUSABLE, /* It takes no mail at all, as after a failed login. */
    RESEND_BROKEN,         /* The spool cannot be changed. */
};

enum resend_result resend(const struct sendmail_settings *settings, struct spool_file *file);

#endif
