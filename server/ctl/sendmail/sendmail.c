/* server/ctl/sendmail/sendmail.c - submits mail as sendmail(1) does, by SMTP to the relay. */
#include "server/ctl/sendmail/sendmail.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text_file.h"
#include "server/ctl/command.h"
#include "server/ctl/output.h"

enum { CHUNK_SIZE = 16 << 10, SESSION_IDLE_MS = 30 * 60 * 1000 };

/* Long enough for a restart, and short enough for a web page that waits. */
static const int pauses_ms[] = { 250, 750, 2000 };

/* Pauses if there is to be another attempt, and otherwise complains. */
static bool tries_again(size_t attempt, const struct sendmail_settings *settings, struct buf *why)
{
    bool again = attempt < COUNT_OF(pauses_ms);
    if (again)
        poll(NULL, 0, pauses_ms[attempt]);
    else
        complain("the relay at %s did not take the message: %s", settings->relay, buf_text(why));
    buf_free(why);
    return again;
}

static int submit(const struct sendmail_settings *settings, const struct sendmail_options *options)
{
    struct letter letter = { 0 };
    int status = letter_read(&letter, stdin, options->ignores_dots);
    if (status == EX_OK) {
        struct buf why = { 0 };
        size_t attempt = 0;
        do
            status = sendmail_submit(settings, options, &letter, &why);
        while (status == EX_TEMPFAIL && tries_again(attempt++, settings, &why));
        buf_free(&why);
    }
    letter_free(&letter);
    return status;
}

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

static int speak_smtp(const struct sendmail_settings *settings)
{
    struct buf why = { 0 };
    int relay;
    for (size_t attempt = 0; (relay = sendmail_connect(settings, &why)) < 0; attempt++) {
        if (!tries_again(attempt, settings, &why)) {
            fputs("421 4.3.2 The relay cannot be reached\r\n", stdout);
            return EX_TEMPFAIL;
        }
    }
    int status = join_session(relay);
    close(relay);
    return status;
}

static int run(int argc, char **argv)
{
    struct sendmail_options options = { 0 };
    int status = sendmail_options_read(argc, argv, &options);
    if (options.help)
        fputs(sendmail_help, stdout);
    if (status != EX_OK || options.help)
        return status;
    signal(SIGPIPE, SIG_IGN);
    struct sendmail_settings settings = { 0 };
    status = sendmail_settings_load(&settings);
    if (status == EX_OK)
        status = options.speaks_smtp ? speak_smtp(&settings) : submit(&settings, &options);
    sendmail_settings_free(&settings);
    return status;
}

const struct command sendmail_command = {
    .name = "sendmail",
    .summary = "submit the message on standard input, as sendmail does",
    .run_raw = run,
};
