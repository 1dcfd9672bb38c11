/* server/ctl/sendmail/deliver.c - hands new mail to the relay, or else to the spool. */
#include <poll.h>

#include "server/ctl/sendmail/smtp.h"
#include "server/ctl/sendmail/spool.h"

/* For want of a spool: long enough for a restart, and short enough for a web page that waits. */
static const int pauses_ms[] = { 250, 750, 2000 };

static int report(const struct submission *submission, struct buf *faults)
{
    for (size_t i = 0; i < submission->refusal_count; i++)
        buf_printf(faults, "the relay refused %s: %s\n", submission->refusals[i].address,
                   submission->refusals[i].failure.cause);
    if (submission->status != EX_OK && submission->status != EX_NOUSER)
        buf_printf(faults, "the relay refused the message: %s\n", submission->failure.cause);
    if (submission->status != EX_OK || submission->refusal_count == 0)
        return submission->status;
    buf_append_text(faults, "the message went to the other recipients\n");
    return EX_NOUSER;
}

/* One recipient that is put off holds back all, so that EX_TEMPFAIL means that nothing was sent. */
static int try_relay(const struct sendmail_settings *settings, const struct mail *mail,
                     struct buf *faults, struct buf *why)
{
    struct submission submission = { 0 };
    submission_run(&submission, settings, mail);
    int status = submission.status != EX_TEMPFAIL ? report(&submission, faults) : EX_TEMPFAIL;
    buf_clear(why);
    buf_append_text(why, submission.failure.cause);
    submission_free(&submission);
    return status;
}

int sendmail_deliver(struct sendmail_settings *settings, const struct mail *mail,
                     struct buf *faults)
{
    struct buf why = { 0 }, unkept = { 0 };
    bool may_try = sendmail_password_read(settings, &why);
    int status = may_try ? try_relay(settings, mail, faults, &why) : EX_TEMPFAIL;
    if (status == EX_TEMPFAIL &&
        spool_keep(settings->spool, mail, may_try ? buf_text(&why) : "", &unkept))
        status = EX_OK;
    for (size_t i = 0; may_try && status == EX_TEMPFAIL && i < COUNT_OF(pauses_ms); i++) {
        poll(NULL, 0, pauses_ms[i]);
        status = try_relay(settings, mail, faults, &why);
    }
    if (status == EX_TEMPFAIL)
        buf_printf(faults, "the relay at %s did not take the message: %s\n%s", settings->relay,
                   buf_text(&why), buf_text(&unkept));
    buf_free(&why);
    buf_free(&unkept);
    return status;
}
