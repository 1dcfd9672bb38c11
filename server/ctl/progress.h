/* server/ctl/progress.h - tells on stderr how far a walk through the queue or history has come. */
#ifndef GODWIT_SERVER_CTL_PROGRESS_H
#define GODWIT_SERVER_CTL_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct progress {
    bool logged;   /* A line for each step, also where stderr is no terminal. */
    int64_t total; /* About how many there are to examine; 0 if unknown. */
    int width;     /* Of what is on the screen. */
};

bool progress_is_shown(const struct progress *progress);
void progress_show(struct progress *progress, int64_t examined, int64_t matched);
void progress_clear(struct progress *progress); /* Before anything else is printed. */

#endif
