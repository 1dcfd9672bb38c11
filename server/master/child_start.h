/* server/master/child_start.h - the first steps of a process that the master has executed: it reads
 * its order, and becomes what server/ipc/setup.h promises. */
#ifndef GODWIT_SERVER_MASTER_CHILD_START_H
#define GODWIT_SERVER_MASTER_CHILD_START_H

#include "server/ipc/setup.h"

bool is_child_process(void);
/* Runs the role, by which `mains` is indexed. Returns the exit status. */
int child_start(role_main_fn *const *mains);

#endif
