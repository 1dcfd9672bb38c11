/* server/ctl/progress.h - shows on stderr how far a long job is, one job at a time. A terminal gets
 * one line that changes, once the job has taken a second. */
#ifndef GODWIT_SERVER_CTL_PROGRESS_H
#define GODWIT_SERVER_CTL_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

enum progress_style {
    PROGRESS_ON_TERMINAL, /* And nowhere else. */
    PROGRESS_ALSO_IN_LOG, /* Where stderr is no terminal, a line every ten seconds. */
    PROGRESS_EACH_STEP,   /* A line for each step, whatever stderr is. */
};

bool progress_is_shown(enum progress_style style);
/* `things` is kept. The total may be rough, or 0 if it is unknown. */
void progress_start(enum progress_style style, const char *things, int64_t total);
void progress_add(int64_t count);                       /* A step. */
void progress_add_search(int64_t count, int64_t found); /* One in which `found` of them matched. */
void progress_hide(void);                               /* Before anything else is printed. */

#endif
