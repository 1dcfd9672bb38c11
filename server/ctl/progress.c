#include "server/ctl/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"

static struct progress {
    enum progress_style style;
    const char *things;
    int64_t done, total, matched, started_at, shown_at;
    bool on_terminal, is_search, on_screen;
} progress;

bool progress_is_shown(enum progress_style style)
{
    return style != PROGRESS_ON_TERMINAL || isatty(STDERR_FILENO);
}

void progress_start(enum progress_style style, const char *things, int64_t total)
{
    int64_t now = elapsed_ms();
    progress_hide();
    progress = (struct progress){ .style = style,
                                  .things = things,
                                  .total = total,
                                  .started_at = now,
                                  .shown_at = now,
                                  .on_terminal = isatty(STDERR_FILENO) };
}

static bool is_due(int64_t now)
{
    if (progress.style == PROGRESS_EACH_STEP)
        return true;
    if (progress.on_terminal)
        return now - (progress.on_screen ? progress.shown_at : progress.started_at) >= SECOND_MS;
    return progress.style == PROGRESS_ALSO_IN_LOG && now - progress.shown_at >= 10 * SECOND_MS;
}

static void print_figures(int64_t spent_ms)
{
    int64_t done = progress.done, left = progress.total - done;
    fprintf(stderr, "%s: %" PRId64, progress.things, done);
    if (progress.total > 0 && left >= 0)
        fprintf(stderr, " of %" PRId64, progress.total);
    if (done > 0 && left > 0 && spent_ms >= SECOND_MS)
        fprintf(stderr, ", %" PRId64 " a second, %" PRId64 " s to go", done * SECOND_MS / spent_ms,
                left * spent_ms / done / SECOND_MS);
    if (progress.is_search)
        fprintf(stderr, "; %" PRId64 " matched", progress.matched);
}

void progress_add(int64_t count)
{
    int64_t now = elapsed_ms();
    progress.done += count;
    if (!is_due(now))
        return;
    progress_hide();
    fflush(stdout);
    print_figures(now - progress.started_at);
    progress.shown_at = now;
    progress.on_screen = progress.on_terminal && progress.style != PROGRESS_EACH_STEP;
    if (!progress.on_screen)
        fputc('\n', stderr);
}

void progress_add_search(int64_t count, int64_t found)
{
    progress.is_search = true;
    progress.matched += found;
    progress_add(count);
}

void progress_hide(void)
{
    if (progress.on_screen)
        fputs("\r\033[K", stderr);
    progress.on_screen = false;
}
