/* Only addresses that passed address_store() and checked parameters go into a command. */
#include "server/ctl/sendmail/smtp.h"

#include <string.h>

#include "proto/address_list.h"
#include "proto/dot_stuffer.h"
#include "proto/header.h"
#include "server/ctl/sendmail/connection.h"

enum { MARK_ACCEPTED = '+' };

struct transaction {
    struct submission *result;
    const struct mail *mail;
    struct relay_connection relay;
    struct dot_stuffer stuffer;
};

/* Takes the connection's failure as the result. */
static int failed(struct transaction *run, int if_refused)
{
    run->result->failure = run->relay.failure;
    return run->relay.failure.code < 500 ? EX_TEMPFAIL : if_refused;
}

static int exchange(struct transaction *run, int expected_class, int if_refused)
{
    return relay_connection_exchange(&run->relay, expected_class) ? EX_OK : failed(run, if_refused);
}

static bool qualify(struct transaction *run, struct span address, struct buf *out)
{
    const char *fault = address_qualify(address, buf_text(&run->relay.domain), out);
    if (fault != NULL)
        run->relay.failure = failure_local(FAILED_MESSAGE, 553, STATUS(5, 1, 3), "%s", fault);
    return fault == NULL;
}

static void add_dsn_parameter(struct transaction *run, const char *name, const char *key)
{
    const char *value = json_get_text(run->mail->envelope, key);
    if (run->relay.offers.dsn && value != NULL)
        buf_printf(&run->relay.output, " %s=%s", name, value);
}

static bool needs_smtputf8(struct transaction *run)
{
    struct buf address = { 0 };
    bool needed = !span_is_ascii(buf_peek(&run->result->sender));
    for (size_t i = 0; i < buf_len(&run->mail->marks) && !needed; i++) {
        buf_clear(&address);
        address_qualify(span_of(mail_recipient(run->mail, i)), "localhost", &address);
        needed = !span_is_ascii(buf_peek(&address));
    }
    buf_free(&address);
    return needed;
}

static int send_mail_command(struct transaction *run, struct span sender)
{
    struct buf *command = &run->relay.output;
    const struct capabilities *offers = &run->relay.offers;
    buf_clear(&run->result->sender);
    if (sender.len > 0 && !qualify(run, sender, &run->result->sender))
        return failed(run, EX_USAGE);
    buf_printf(command, "MAIL FROM:<%s>", buf_text(&run->result->sender));
    if (offers->size)
        buf_printf(command, " SIZE=%zu", run->mail->letter.size);
    if (offers->eight_bit_mime && run->mail->letter.has_8bit)
        buf_append_text(command, " BODY=8BITMIME");
    if (offers->smtputf8 && needs_smtputf8(run))
        buf_append_text(command, " SMTPUTF8");
    add_dsn_parameter(run, "RET", "ret");
    add_dsn_parameter(run, "ENVID", "envid");
    buf_append_text(command, "\r\n");
    return exchange(run, 2, EX_UNAVAILABLE);
}

/* A tenant's account may not send as NAME@HOST, which is all that PHP's mail() asks for. So if the
 * relay refuses a sender that nobody chose, the author takes its place. */
static int name_sender(struct transaction *run)
{
    struct submission *result = run->result;
    int status = send_mail_command(run, span_of(mail_sender(run->mail)));
    struct span authors = header_value(buf_peek(&run->mail->letter.header), "From"), author;
    if (status == EX_UNAVAILABLE && result->failure.code == 550 &&
        json_get_text(run->mail->envelope, "from") == NULL &&
        address_list_next(&authors, &author)) {
        status = send_mail_command(run, author);
        result->sent_as_author = status == EX_OK;
    }
    result->took_sender = status == EX_OK;
    if (status == EX_UNAVAILABLE && result->failure.code == 530)
        return EX_NOPERM;
    result->reached = REACHED_MESSAGE;
    return status;
}

static void add_refusal(struct transaction *run, size_t index, const char *address)
{
    struct submission *result = run->result;
    size_t count = result->refusal_count++;
    if ((count & (count - 1)) == 0)
        result->refusals = xreallocarray(result->refusals, 2 * count + 1, sizeof(struct refusal));
    result->refusals[count] = (struct refusal){ index, xstrdup(address), run->relay.failure };
}

/* Returns EX_NOUSER for one that is refused, or that `named` has already. */
static int send_recipient(struct transaction *run, size_t index, json_t *named)
{
    char *mark = &run->result->marks.data[index];
    const char *given = mail_recipient(run->mail, index);
    struct buf address = { 0 };
    int status = EX_NOUSER;
    if (!qualify(run, span_of(given), &address)) {
        add_refusal(run, index, given);
    } else if (json_object_get(named, buf_text(&address)) != NULL) {
        *mark = MARK_DONE;
    } else {
        json_object_set_new(named, buf_text(&address), json_true());
        buf_printf(&run->relay.output, "RCPT TO:<%s>", buf_text(&address));
        add_dsn_parameter(run, "NOTIFY", "notify");
        buf_append_text(&run->relay.output, "\r\n");
        if (relay_connection_exchange(&run->relay, 2)) {
            *mark = MARK_ACCEPTED;
            status = EX_OK;
        } else if (run->relay.failure.code >= 500) {
            add_refusal(run, index, buf_text(&address));
        } else {
            status = failed(run, EX_TEMPFAIL);
        }
    }
    buf_free(&address);
    return status;
}

static int send_recipients(struct transaction *run)
{
    json_t *named = json_object();
    bool accepted = false, put_off = false, stops = false;
    for (size_t i = 0; i < buf_len(&run->mail->marks) && !stops; i++) {
        int status =
            run->mail->marks.data[i] == MARK_WAITING ? send_recipient(run, i, named) : EX_NOUSER;
        accepted |= status == EX_OK;
        put_off |= status == EX_TEMPFAIL;
        stops = put_off && (!run->result->may_split || run->relay.is_broken);
    }
    json_decref(named);
    return accepted && !stops ? EX_OK : put_off ? EX_TEMPFAIL : EX_NOUSER;
}

static void add_header(struct transaction *run)
{
    struct buf header = { 0 }, *sender = &run->result->sender;
    const char *domain = buf_text(&run->relay.domain);
    char *author =
        buf_len(sender) > 0 ? xstrdup(buf_text(sender)) : xasprintf("mailer-daemon@%s", domain);
    header_prepare(buf_peek(&run->mail->letter.header), domain, author,
                   json_get_text(run->mail->envelope, "name"), &header);
    buf_append_text(&header, "\r\n");
    dot_stuffer_add(&run->stuffer, buf_peek(&header), &run->relay.output);
    buf_free(&header);
    free(author);
}

static bool send_piece(void *arg, struct span piece)
{
    struct transaction *run = arg;
    dot_stuffer_add(&run->stuffer, piece, &run->relay.output);
    return relay_connection_flush(&run->relay);
}

static int send_content(struct transaction *run)
{
    buf_append_text(&run->relay.output, "DATA\r\n");
    int status = exchange(run, 3, EX_UNAVAILABLE);
    if (status != EX_OK)
        return status;
    add_header(run);
    if (!letter_pass_body(&run->mail->letter, send_piece, run))
        relay_connection_break(&run->relay, "the temporary file cannot be read");
    dot_stuffer_end(&run->stuffer, &run->relay.output);
    return exchange(run, 2, EX_DATAERR);
}

void submission_run(struct submission *submission, const struct sendmail_settings *settings,
                    const struct mail *mail)
{
    static int (*const steps[])(struct transaction *) = { name_sender, send_recipients,
                                                          send_content };
    struct transaction run = { .result = submission, .mail = mail, .relay.settings = settings };
    buf_append(&submission->marks, buf_peek(&mail->marks));
    int status = relay_connection_open(&run.relay) ? EX_OK : failed(&run, EX_UNAVAILABLE);
    submission->reached = run.relay.socket >= 0 ? REACHED_RELAY : REACHED_NOTHING;
    buf_append(&submission->domain, buf_peek(&run.relay.domain));
    for (size_t i = 0; i < COUNT_OF(steps) && status == EX_OK; i++)
        status = steps[i](&run);
    relay_connection_close(&run.relay);
    for (size_t i = 0; i < buf_len(&submission->marks); i++)
        if (submission->marks.data[i] == MARK_ACCEPTED)
            submission->marks.data[i] = status == EX_OK ? MARK_DONE : MARK_WAITING;
    submission->status = status;
}

void submission_free(struct submission *submission)
{
    for (size_t i = 0; i < submission->refusal_count; i++)
        free(submission->refusals[i].address);
    free(submission->refusals);
    buf_free(&submission->marks);
    buf_free(&submission->domain);
    buf_free(&submission->sender);
}
