#include "server/ctl/sendmail/resend.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/random.h"
#include "proto/address.h"
#include "proto/dsn.h"
#include "server/ctl/output.h"
#include "server/ctl/sendmail/smtp.h"

#define LIFETIME_MS (5 * DAY_MS)

struct attempt {
    const struct sendmail_settings *settings;
    struct spool_file *file;
    struct submission submission;
    bool has_returned_body;
};

static void set_reason(struct spool_file *file, const char *reason)
{
    span_copy(file->reason, sizeof file->reason, span_trim(span_of(reason)));
}

static void compose_notice(struct attempt *attempt, const char *to, const char *recipient,
                           const struct failure *failure, struct buf *out)
{
    const struct mail *mail = &attempt->file->mail;
    struct submission *submission = &attempt->submission;
    const char *domain = buf_text(&submission->domain);
    /* A tenant's account may write only in the name of its own domains. */
    struct span sender = buf_peek(&submission->sender), body = buf_peek(&mail->letter.body);
    char *daemon =
        xasprintf("mailer-daemon@%.*s",
                  SPAN_ARG(submission->took_sender && sender.len > 0 ? address_domain(sender)
                                                                     : span_of(domain)));
    char id[25], chance[12];
    random_bytes(chance, sizeof chance);
    hex_write(id, chance, sizeof chance);
    /* The spool has the only copy, so the first notice returns all of it that is in memory. */
    bool returns_body = !attempt->has_returned_body && mail->letter.overflow == NULL &&
                        !span_is(span_of(text_in(mail->envelope, "ret")), "hdrs");
    attempt->has_returned_body = true;
    struct buf header = { 0 }, address = { 0 };
    address_qualify(span_of(to), domain, &address);
    header_prepare(buf_peek(&mail->letter.header), domain,
                   sender.len > 0 ? buf_text(&submission->sender) : daemon,
                   json_get_text(mail->envelope, "name"), &header);
    dsn_compose(&(struct dsn){ .action = DSN_FAILED,
                               .daemon_name = "Mail Delivery Subsystem",
                               .daemon_address = daemon,
                               .reporting_mta = domain,
                               .notice_id = id,
                               .queue_id = attempt->file->id,
                               .sender = buf_text(&address),
                               .recipient = recipient,
                               .remote_mta = attempt->settings->host,
                               .failure = failure,
                               .envid = span_of(json_get_text(mail->envelope, "envid")),
                               .original_header = buf_peek(&header),
                               .original_body = returns_body ? &body : NULL,
                               .arrival_ms = attempt->file->arrival_ms,
                               .now_ms = wall_ms() },
                out);
    buf_free(&header);
    buf_free(&address);
    free(daemon);
}

static bool spool_notice(struct attempt *attempt, const char *recipient,
                         const struct failure *failure, struct buf *why)
{
    const char *sender = attempt->submission.sent_as_author ? buf_text(&attempt->submission.sender)
                                                            : mail_sender(&attempt->file->mail);
    bool is_last = sender[0] == '\0';
    bool has_postmaster = toml_get(attempt->settings->aliases, SPAN("postmaster")) != NULL;
    char *to[] = { xstrdup(!is_last ? sender : has_postmaster ? "postmaster" : "root"), NULL };
    struct buf text = { 0 };
    compose_notice(attempt, to[0], recipient, failure, &text);
    FILE *stream = must_allocate(fmemopen(text.data, buf_len(&text), "r"));
    struct mail notice = { 0 };
    bool is_kept =
        letter_read(&notice.letter, stream, ENDS_WITH_INPUT) == EX_OK &&
        mail_address(&notice, attempt->settings,
                     &(struct sendmail_options){ .sender = "", .recipients = to }, why) == EX_OK &&
        json_object_set_new(notice.envelope, "last", json_boolean(is_last)) == 0 &&
        spool_add(attempt->file->spool, &notice, "", why);
    mail_free(&notice);
    fclose(stream);
    buf_free(&text);
    free(to[0]);
    return is_kept;
}

/* The recipient is done only once its notice is on disk. */
static void give_up(struct attempt *attempt, size_t index, const struct failure *failure)
{
    struct spool_file *file = attempt->file;
    const char *given = mail_recipient(&file->mail, index);
    const char *notify = json_get_text(file->mail.envelope, "notify");
    struct buf recipient = { 0 }, why = { 0 };
    if (address_qualify(span_of(given), buf_text(&attempt->submission.domain), &recipient) != NULL)
        buf_append_text(&recipient, given);
    complain("%s: failed for %s: %s", file->id, buf_text(&recipient), failure->cause);
    if (json_is_true(json_object_get(file->mail.envelope, "last")))
        buf_append_text(&why, "it is a notice for the postmaster");
    else if ((notify != NULL && strcasestr(notify, "failure") == NULL) ||
             spool_notice(attempt, buf_text(&recipient), failure, &why))
        file->mail.marks.data[index] = MARK_DONE;
    if (file->mail.marks.data[index] != MARK_DONE) {
        complain("%s: stays in the spool: %.*s", file->id, SPAN_ARG(span_trim(buf_peek(&why))));
        set_reason(file, failure->cause);
        file->due_ms = wall_ms() + HOUR_MS;
    }
    attempt->submission.marks.data[index] = MARK_DONE;
    buf_free(&recipient);
    buf_free(&why);
}

static void give_up_on_the_rest(struct attempt *attempt, const struct failure *failure)
{
    for (size_t i = 0; i < buf_len(&attempt->submission.marks); i++)
        if (attempt->submission.marks.data[i] == MARK_WAITING)
            give_up(attempt, i, failure);
}

static void put_off(struct spool_file *file)
{
    int64_t pause_ms = (wall_ms() - file->arrival_ms) / 4;
    file->due_ms = wall_ms() + (pause_ms < MINUTE_MS ? MINUTE_MS
                                : pause_ms > HOUR_MS ? HOUR_MS
                                                     : pause_ms);
}

static void settle(struct attempt *attempt)
{
    struct spool_file *file = attempt->file;
    struct submission *submission = &attempt->submission;
    struct failure *failure = &submission->failure;
    memcpy(file->mail.marks.data, submission->marks.data, buf_len(&submission->marks));
    set_reason(file, failure->cause);
    /* After progress the rest goes at once, as the relay may only have limited the recipients. */
    file->due_ms = 0;
    if (submission->status == EX_OK)
        complain("%s: sent for uid %u", file->id, file->mail.owner);
    else
        put_off(file);
    for (size_t i = 0; i < submission->refusal_count; i++)
        give_up(attempt, submission->refusals[i].index, &submission->refusals[i].failure);
    if (submission->status == EX_OK || submission->status == EX_NOUSER)
        return;
    if (submission->status != EX_TEMPFAIL || wall_ms() - file->arrival_ms > LIFETIME_MS)
        give_up_on_the_rest(attempt, failure);
    else
        complain("%s: deferred: %s", file->id, failure->cause);
}

static enum resend_result save(struct spool_file *file, enum resend_result result)
{
    if (spool_file_save(file))
        return result;
    complain("%s: cannot record the attempt: %s", file->id, strerror(errno));
    return RESEND_BROKEN;
}

/* No notice could go out either, so nothing expires. An outage is logged once, not each time. */
static enum resend_result note_outage(struct attempt *attempt)
{
    struct spool_file *file = attempt->file;
    const char *cause = attempt->submission.failure.cause;
    enum resend_result result =
        attempt->submission.reached == REACHED_NOTHING ? RESEND_RELAY_DOWN : RESEND_RELAY_UNUSABLE;
    if (span_equal(span_of(file->reason), span_trim(span_of(cause))))
        return result;
    complain("%s: waits for the relay at %s: %s", file->id, attempt->settings->relay, cause);
    set_reason(file, cause);
    return save(file, result);
}

enum resend_result resend(const struct sendmail_settings *settings, struct spool_file *file)
{
    if (letter_read(&file->mail.letter, file->stream, ENDS_WITH_INPUT) != EX_OK) {
        complain("%s: stays in the spool", file->id);
        set_reason(file, "the spooled message cannot be read");
        put_off(file);
        return save(file, RESEND_GO_ON);
    }
    struct attempt attempt = { .settings = settings, .file = file, .submission.may_split = true };
    submission_run(&attempt.submission, settings, &file->mail);
    enum resend_result result;
    if (attempt.submission.reached == REACHED_MESSAGE) {
        settle(&attempt);
        result = save(file, RESEND_GO_ON);
    } else {
        result = note_outage(&attempt);
    }
    submission_free(&attempt.submission);
    return result;
}
