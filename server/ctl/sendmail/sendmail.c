/* server/ctl/sendmail/sendmail.c - the commands sendmail, mailq and newaliases. */
#include "server/ctl/sendmail/sendmail.h"

#include <signal.h>

#include "server/ctl/command.h"
#include "server/ctl/output.h"

static int submit(struct sendmail_settings *settings, const struct sendmail_options *options)
{
    struct mail mail = { 0 };
    struct buf faults = { 0 };
    int status =
        letter_read(&mail.letter, stdin, options->ignores_dots ? ENDS_WITH_INPUT : ENDS_AT_DOT);
    if (status == EX_OK)
        status = mail_address(&mail, settings, options, &faults);
    if (status == EX_OK)
        status = sendmail_deliver(settings, &mail, &faults);
    if (status == EX_OK && buf_len(&faults) > 0) {
        buf_append_text(&faults, "the message went to the other recipients\n");
        status = EX_NOUSER;
    }
    complain_lines(buf_peek(&faults));
    buf_free(&faults);
    mail_free(&mail);
    return status;
}

static int run_mode(struct sendmail_settings *settings, const struct sendmail_options *options)
{
    if (options->mode == MODE_SUBMIT)
        return submit(settings, options);
    if (options->mode == MODE_SMTP)
        return sendmail_speak_smtp(settings);
    if (options->mode == MODE_LIST)
        return mailq_print(settings, options->spool_only);
    if (options->mode != MODE_FLUSH)
        return EX_OK;
    int queue_status = options->spool_only ? EX_OK : mailq_retry_queue(settings);
    int spool_status = sendmail_flush(settings);
    return spool_status != EX_OK ? spool_status : queue_status;
}

static int run_as(enum sendmail_mode mode, int argc, char **argv)
{
    struct sendmail_options options = { .mode = mode };
    int status = sendmail_options_read(argc, argv, &options);
    if (options.mode == MODE_HELP)
        fputs(sendmail_help, stdout);
    if (status != EX_OK || options.mode == MODE_HELP)
        return status;
    /* A listing ends quietly when its reader has seen enough. */
    if (options.mode != MODE_LIST)
        signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (options.mode == MODE_FLUSH && options.interval_ms > 0)
        return sendmail_keep_flushing(options.interval_ms);
    struct sendmail_settings settings = { 0 };
    status = sendmail_settings_load(&settings);
    if (status == EX_OK)
        status = run_mode(&settings, &options);
    sendmail_settings_free(&settings);
    return status;
}

static int run_sendmail(int argc, char **argv)
{
    return run_as(MODE_SUBMIT, argc, argv);
}

static int run_mailq(int argc, char **argv)
{
    return run_as(MODE_LIST, argc, argv);
}

static int run_newaliases(int argc, char **argv)
{
    return run_as(MODE_CHECK, argc, argv);
}

const struct command sendmail_command = {
    .name = "sendmail",
    .summary = "submit the message on standard input, as sendmail does",
    .run_raw = run_sendmail,
};

const struct command mailq_command = {
    .name = "mailq",
    .summary = "list waiting mail in Postfix's layout",
    .run_raw = run_mailq,
};

const struct command newaliases_command = {
    .name = "newaliases",
    .summary = "check sendmail's settings",
    .run_raw = run_newaliases,
};
