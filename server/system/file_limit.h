/* server/system/file_limit.h - sizes a process's work to its limit on open files, which the master
 * has raised as far as it may. */
#ifndef GODWIT_SERVER_SYSTEM_FILE_LIMIT_H
#define GODWIT_SERVER_SYSTEM_FILE_LIMIT_H

#include <stdint.h>

/* No more connections than may be open, with some files left for channels, DNS and plugins. If that
 * is fewer than wanted, logs that this `kind` of thing called `name`, such as a zone, takes only so
 * many `units`. */
int64_t file_limit_fit(int64_t wanted, const char *kind, const char *name, const char *units);

#endif
