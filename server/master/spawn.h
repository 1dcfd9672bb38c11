/* server/master/spawn.h - forks a child and makes it what server/ipc/setup.h promises. */
#ifndef GODWIT_SERVER_MASTER_SPAWN_H
#define GODWIT_SERVER_MASTER_SPAWN_H

#include <signal.h>

#include "server/ipc/role.h"
#include "server/ipc/setup.h"
#include "server/system/account.h"

struct spawn_order {
    const char *name;
    enum role role;
    struct role_setup setup;
    const struct account *account;
    enum log_level log_level;
    int kept_fd; /* One more descriptor that the child holds for life, or -1. */
};

/* Once, with main()'s own argv: its memory is where ps reads a child's name. `mains` is indexed by
 * role, and is borrowed. */
void spawn_init(char **argv, role_main_fn *const *mains);
/* What the master takes orders by. It keeps them blocked, so none reaches a child being born. */
sigset_t spawn_master_signals(void);
/* Returns only in the master: the pid, or -1 with errno. The descriptors stay the caller's. */
pid_t spawn(const struct spawn_order *order);

#endif
