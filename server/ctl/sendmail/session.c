/* server/ctl/sendmail/session.c - sendmail -bs. If the relay is up and needs neither TLS nor a
 * login, the caller is joined to it, and hears its verdicts at once. Otherwise this answers. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text_file.h"
#include "proto/address_list.h"
#include "server/ctl/output.h"
#include "server/ctl/sendmail/connection.h"
#include "server/ctl/sendmail/spool.h"

enum {
    CHUNK_SIZE = 16 << 10,
    SESSION_IDLE_MS = 30 * 60 * 1000,
    COMMAND_LIMIT = 2048,
    RECIPIENT_LIMIT = 1000,
};

struct local_session {
    struct sendmail_settings *settings;
    char *sender; /* NULL outside a transaction. */
    char *recipients[RECIPIENT_LIMIT + 1];
    size_t recipient_count;
    int status; /* Anything but EX_OK ends the session. */
};

/* 0 at the end, or -1 with errno. */
static ssize_t pass_on(int from, int to)
{
    char chunk[CHUNK_SIZE];
    ssize_t size = read(from, chunk, sizeof chunk);
    return size <= 0 || write_all(to, (struct span){ chunk, (size_t)size }) ? size : -1;
}

static int join_session(int relay)
{
    struct pollfd ends[] = { { .fd = relay, .events = POLLIN },
                             { .fd = STDIN_FILENO, .events = POLLIN } };
    ssize_t passed = 1;
    while (passed >= 0) {
        errno = ETIMEDOUT;
        if (poll(ends, COUNT_OF(ends), SESSION_IDLE_MS) <= 0)
            break;
        if (ends[0].revents != 0) {
            if ((passed = pass_on(relay, STDOUT_FILENO)) == 0)
                return EX_OK;
        } else if ((passed = pass_on(STDIN_FILENO, relay)) == 0) {
            shutdown(relay, SHUT_WR);
            ends[1].fd = -1;
        }
    }
    complain("the session broke off: %s", strerror(errno));
    return EX_TEMPFAIL;
}

static void answer(const char *reply)
{
    printf("%s\r\n", reply);
    fflush(stdout);
}

static void reset(struct local_session *session)
{
    free(session->sender);
    for (size_t i = 0; i < session->recipient_count; i++)
        free(session->recipients[i]);
    *session = (struct local_session){ .settings = session->settings, .status = session->status };
}

/* The address between the brackets, which the caller frees, or NULL if that is none. */
static char *path_in(struct span argument, bool may_be_null)
{
    struct span address;
    struct buf stored = { 0 };
    if (span_starts(span_trim(argument), "<>"))
        return may_be_null ? xstrdup("") : NULL;
    bool is_valid = !span_has_control(argument) && address_list_next_or_name(&argument, &address) &&
                    address_qualify(address, "localhost", &stored) == NULL;
    buf_free(&stored);
    return is_valid ? span_dup(address) : NULL;
}

static const char *take_sender(struct local_session *session, struct span argument)
{
    if (session->sender != NULL)
        return "503 5.5.1 There is a sender already";
    session->sender = path_in(argument, true);
    return session->sender != NULL ? "250 2.1.0 Ok" : "501 5.1.7 That is not an address";
}

static const char *take_recipient(struct local_session *session, struct span argument)
{
    if (session->sender == NULL)
        return "503 5.5.1 Send MAIL first";
    if (session->recipient_count == RECIPIENT_LIMIT)
        return "452 4.5.3 Too many recipients";
    char *address = path_in(argument, false);
    if (address == NULL)
        return "501 5.1.3 That is not an address";
    session->recipients[session->recipient_count++] = address;
    return "250 2.1.5 Ok";
}

/* The spool comes first, as one reply cannot say that only some recipients were refused. */
static int hand_over(struct local_session *session, struct mail *mail, struct buf *faults)
{
    const struct sendmail_options options = { .sender = session->sender,
                                              .recipients = session->recipients };
    int status = mail_address(mail, session->settings, &options, faults);
    if (status != EX_OK)
        return status;
    struct buf unsaid = { 0 };
    bool is_kept = spool_keep(session->settings->spool, mail, "", &unsaid);
    buf_free(&unsaid);
    return is_kept ? EX_OK : sendmail_deliver(session->settings, mail, faults);
}

static const char *take_message(struct local_session *session)
{
    if (session->recipient_count == 0)
        return "503 5.5.1 Send RCPT first";
    answer("354 Send the message");
    struct mail mail = { 0 };
    struct buf faults = { 0 };
    session->status = letter_read(&mail.letter, stdin, ENDS_AS_IN_SMTP);
    int status = session->status == EX_OK ? hand_over(session, &mail, &faults) : session->status;
    complain_lines(buf_peek(&faults));
    buf_free(&faults);
    mail_free(&mail);
    reset(session);
    return status == EX_OK         ? "250 2.0.0 Ok"
           : status == EX_TEMPFAIL ? "451 4.3.0 The message cannot be sent or kept now"
           : status == EX_NOUSER   ? "554 5.1.1 A recipient was refused"
                                   : "554 5.6.0 The message was refused";
}

static const char *reply_to(struct local_session *session, struct span line)
{
    if (span_starts(line, "MAIL FROM:"))
        return take_sender(session, span_skip(line, strlen("MAIL FROM:")));
    if (span_starts(line, "RCPT TO:"))
        return take_recipient(session, span_skip(line, strlen("RCPT TO:")));
    struct span verb = span_cut(&line, ' ');
    if (span_is(verb, "DATA"))
        return take_message(session);
    if (span_is(verb, "NOOP"))
        return "250 2.0.0 Ok";
    if (!span_is(verb, "EHLO") && !span_is(verb, "HELO") && !span_is(verb, "RSET"))
        return "502 5.5.1 That command is not supported";
    reset(session);
    return span_is(verb, "EHLO") ? "250-localhost\r\n250-8BITMIME\r\n250 SMTPUTF8" : "250 Ok";
}

static int answer_session(struct sendmail_settings *settings)
{
    struct local_session session = { .settings = settings };
    char line[COMMAND_LIMIT];
    answer("220 localhost ESMTP");
    while (session.status == EX_OK && fgets(line, sizeof line, stdin) != NULL) {
        struct span command = span_trim(span_of(line));
        if (span_is(command, "QUIT")) {
            answer("221 2.0.0 Bye");
            break;
        }
        bool is_whole = strchr(line, '\n') != NULL;
        session.status = is_whole ? EX_OK : EX_PROTOCOL;
        answer(is_whole ? reply_to(&session, command) : "421 4.5.0 That is not a line of SMTP");
    }
    reset(&session);
    return session.status;
}

int sendmail_speak_smtp(struct sendmail_settings *settings)
{
    bool is_plain = settings->tls == TLS_NONE && settings->user == NULL;
    int relay = is_plain ? relay_dial(settings, &(struct failure){ 0 }) : -1;
    if (relay < 0)
        return answer_session(settings);
    int status = join_session(relay);
    close(relay);
    return status;
}
