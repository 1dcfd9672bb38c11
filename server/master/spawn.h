/* server/master/spawn.h - executes the master's own binary as a child, which gets its order, the
 * descriptors that this names, and only the part of the environment that libraries need. */
#ifndef GODWIT_SERVER_MASTER_SPAWN_H
#define GODWIT_SERVER_MASTER_SPAWN_H

#include <signal.h>

#include "server/master/order.h"

/* What the master takes orders by. It keeps them blocked, so none reaches a child being born. */
sigset_t spawn_master_signals(void);
/* Returns the pid, or -1 with errno. The descriptors stay the caller's. */
pid_t spawn(const struct order *order);

#endif
