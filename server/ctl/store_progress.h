/* server/ctl/store_progress.h - shows on stderr how far a long job is: on a terminal in one line
 * that changes, and otherwise in a line every ten seconds. A short job shows nothing. */
#ifndef GODWIT_SERVER_CTL_STORE_PROGRESS_H
#define GODWIT_SERVER_CTL_STORE_PROGRESS_H

#include <stdint.h>

/* `things` is kept; total may be rough. */
void store_progress_start(const char *things, int64_t total);
void store_progress_add(int64_t count);
void store_progress_hide(void); /* Before anything else is printed. */

#endif
