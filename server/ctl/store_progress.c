#include "server/ctl/store_progress.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"

static struct {
    const char *things;
    int64_t done, total, started_at, shown_at;
    bool on_screen;
} progress;

void store_progress_start(const char *things, int64_t total)
{
    progress.things = things;
    progress.done = 0;
    progress.total = total;
    progress.started_at = progress.shown_at = elapsed_ms();
}

void store_progress_add(int64_t count)
{
    bool terminal = isatty(STDERR_FILENO);
    int64_t now = elapsed_ms();
    progress.done += count;
    if (now - progress.shown_at < (terminal ? 1 : 10) * SECOND_MS)
        return;
    store_progress_hide();
    int64_t spent_ms = now - progress.started_at;
    fprintf(stderr, "%s: %" PRId64, progress.things, progress.done);
    if (progress.done > 0 && progress.done <= progress.total)
        fprintf(stderr, " of %" PRId64 ", %" PRId64 " a second, %" PRId64 " s to go",
                progress.total, progress.done * SECOND_MS / spent_ms,
                (progress.total - progress.done) * spent_ms / progress.done / SECOND_MS);
    if (!terminal)
        fputc('\n', stderr);
    progress.on_screen = terminal;
    progress.shown_at = now;
}

void store_progress_hide(void)
{
    if (progress.on_screen)
        fputs("\r\033[K", stderr);
    progress.on_screen = false;
}
