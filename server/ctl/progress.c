#include "server/ctl/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

bool progress_is_shown(const struct progress *progress)
{
    return progress->logged || isatty(STDERR_FILENO);
}

void progress_show(struct progress *progress, int64_t examined, int64_t matched)
{
    if (!progress_is_shown(progress))
        return;
    progress_clear(progress);
    fflush(stdout);
    int width = fprintf(stderr, "%" PRId64 " matched, %" PRId64 " examined", matched, examined);
    if (progress->total >= examined && progress->total > 0)
        width += fprintf(stderr, " of about %" PRId64, progress->total);
    if (progress->logged)
        fputc('\n', stderr);
    else
        progress->width = width;
}

void progress_clear(struct progress *progress)
{
    if (progress->width > 0)
        fprintf(stderr, "\r%*s\r", progress->width, "");
    progress->width = 0;
}
