#include "server/ctl/screen.h"

#include <poll.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "server/ctl/output.h"

/* The alternate screen, the cursor, and wrapping. */
#define TAKE_OVER "\x1b[?1049h\x1b[?25l\x1b[?7l"
#define GIVE_BACK "\x1b[?7h\x1b[?25h\x1b[?1049l"
#define HOME "\x1b[H"
#define ERASE_LINE "\x1b[2K"

static void take_over(struct screen *screen)
{
    screen->has_keys = tcgetattr(STDIN_FILENO, &screen->old_modes) == 0;
    if (screen->has_keys) {
        struct termios modes = screen->old_modes;
        modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        modes.c_cc[VMIN] = 1;
        modes.c_cc[VTIME] = 0;
        tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    }
    fputs(TAKE_OVER, stdout);
}

static void give_back(const struct screen *screen)
{
    fputs(GIVE_BACK, stdout);
    fflush(stdout);
    if (screen->has_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &screen->old_modes);
}

bool screen_open(struct screen *screen)
{
    static const int caught[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT, SIGWINCH };
    struct span kind = span_of(getenv("TERM"));
    if (!isatty(STDOUT_FILENO) || kind.len == 0 || span_is(kind, "dumb"))
        return false;
    sigset_t mask;
    sigemptyset(&mask);
    for (size_t i = 0; i < COUNT_OF(caught); i++)
        sigaddset(&mask, caught[i]);
    *screen = (struct screen){ .signals = signalfd(-1, &mask, SFD_CLOEXEC) };
    if (screen->signals < 0)
        return false;
    sigprocmask(SIG_BLOCK, &mask, &screen->old_mask);
    take_over(screen);
    return true;
}

void screen_close(struct screen *screen)
{
    give_back(screen);
    close(screen->signals);
    sigprocmask(SIG_SETMASK, &screen->old_mask, NULL);
    if (screen->fatal_signal != 0)
        raise(screen->fatal_signal);
}

static enum screen_event take_signal(struct screen *screen)
{
    struct signalfd_siginfo caught;
    if (read(screen->signals, &caught, sizeof caught) != sizeof caught)
        return SCREEN_NOTHING;
    if (caught.ssi_signo == SIGTSTP) {
        give_back(screen);
        raise(SIGSTOP);
        take_over(screen);
    } else if (caught.ssi_signo != SIGWINCH && caught.ssi_signo != SIGCONT) {
        screen->fatal_signal = (int)caught.ssi_signo;
        return SCREEN_QUIT;
    }
    return SCREEN_REDRAW;
}

enum screen_event screen_wait(struct screen *screen, int64_t timeout_ms)
{
    struct pollfd watched[] = { { .fd = screen->signals, .events = POLLIN },
                                { .fd = screen->has_keys ? STDIN_FILENO : -1, .events = POLLIN } };
    if (poll(watched, COUNT_OF(watched), (int)timeout_ms) <= 0)
        return SCREEN_NOTHING;
    if (watched[0].revents != 0)
        return take_signal(screen);
    char key;
    return read(STDIN_FILENO, &key, 1) <= 0 || key == 'q' || key == 'Q' ? SCREEN_QUIT
                                                                        : SCREEN_REDRAW;
}

void screen_draw(struct span safe_lines)
{
    struct window window = window_size();
    struct buf out = { 0 };
    buf_append_text(&out, HOME);
    for (size_t row = 0; row < window.height && (window.height < SIZE_MAX || safe_lines.len > 0);
         row++) {
        buf_append_text(&out, row > 0 ? "\r\n" ERASE_LINE : ERASE_LINE);
        text_append(&out, span_cut(&safe_lines, '\n'), window.width);
    }
    fputs(buf_text(&out), stdout);
    fflush(stdout);
    buf_free(&out);
}
