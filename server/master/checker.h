/* server/master/checker.h - the process that works for one receiver: its password checker, or its
 * parser if it takes reports. It holds no work of its own, so it needs no drain. */
#ifndef GODWIT_SERVER_MASTER_CHECKER_H
#define GODWIT_SERVER_MASTER_CHECKER_H

#include "server/master/post.h"

/* Takes the descriptor that leads to the receiver, and returns the pid or 0. A retired receiver
 * gets the checker of its interface's present settings, if it still has any. */
pid_t checker_start(enum role receiver, const char *interface_name,
                    const struct generation *generation, int fd);
void checker_end(pid_t *pid); /* Kills and reaps it, unless the pid is 0. Clears the pid. */

#endif
