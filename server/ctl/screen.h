/* server/ctl/screen.h - takes over the terminal, and gives it back as it was, also when a signal
 * stops or ends the program. */
#ifndef GODWIT_SERVER_CTL_SCREEN_H
#define GODWIT_SERVER_CTL_SCREEN_H

#include <signal.h>
#include <termios.h>

#include "base/span.h"

struct screen {
    int signals;
    sigset_t old_mask;
    bool has_keys;
    struct termios old_modes;
    int fatal_signal;
};

enum screen_event { SCREEN_NOTHING, SCREEN_REDRAW, SCREEN_QUIT };

/* False, with nothing to close, if stdout is no terminal that can be drawn on. */
bool screen_open(struct screen *screen);
void screen_close(struct screen *screen); /* Does not return if a signal asked to quit. */
enum screen_event screen_wait(struct screen *screen, int64_t timeout_ms);
void screen_draw(struct span safe_lines); /* Cuts what does not fit. */

#endif
