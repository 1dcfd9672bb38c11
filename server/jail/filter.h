/* server/jail/filter.h - the seccomp filter: which system calls each right stands for. */
#ifndef GODWIT_SERVER_JAIL_FILTER_H
#define GODWIT_SERVER_JAIL_FILTER_H

#include <stdbool.h>

bool filter_is_available(void);
/* `rights` are those of jail.h. LeakSanitizer needs more, as it traces its own process at the
 * exit. False, with errno set, on failure. */
bool filter_load(unsigned rights, bool for_sanitizers);

#endif
