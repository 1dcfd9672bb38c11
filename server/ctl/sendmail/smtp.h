/* server/ctl/sendmail/smtp.h - one attempt to hand a message to the relay. It prints nothing. */
#ifndef GODWIT_SERVER_CTL_SENDMAIL_SMTP_H
#define GODWIT_SERVER_CTL_SENDMAIL_SMTP_H

#include "proto/failure.h"
#include "server/ctl/sendmail/sendmail.h"

struct refusal {
    size_t index; /* Of the recipient. */
    char *address;
    struct failure failure;
};

/* Starts zeroed, but for `may_split`. */
struct submission {
    /* Whether the message may go to some recipients while others are put off. */
    bool may_split;
    /* EX_OK if the relay took the message, EX_TEMPFAIL if it may later, and EX_NOUSER if it refused
     * each recipient. Any other code refuses the message. */
    int status;
    /* Unless it is REACHED_MESSAGE, all other mail would fare the same. */
    enum { REACHED_NOTHING, REACHED_RELAY, REACHED_MESSAGE } reached;
    struct failure failure; /* Why the message was refused, or why some recipient still waits. */
    struct buf marks;       /* As the mail's, with those done that have the message now. */
    struct refusal *refusals;
    size_t refusal_count;
    struct buf domain;
    struct buf sender;   /* The last one that was offered. */
    bool took_sender;    /* The relay accepted that. */
    bool sent_as_author; /* It is the address in From. */
};

void submission_run(struct submission *submission, const struct sendmail_settings *settings,
                    const struct mail *mail);
void submission_free(struct submission *submission);

#endif
