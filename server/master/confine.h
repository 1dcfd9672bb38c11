/* server/master/confine.h - what each role may do once it runs: its system calls, files and TCP
 * ports. docs/reference/security.md tells operators the same, and server/jail/ enforces it. */
#ifndef GODWIT_SERVER_MASTER_CONFINE_H
#define GODWIT_SERVER_MASTER_CONFINE_H

#include "server/ipc/system_files.h"
#include "server/master/generation.h"
#include "server/master/order.h"

/* In the master: appends, as numbers on a wire, the ports at which this child would be trusted
 * with the queue. */
void confine_list_closed_ports(const struct order *order, const struct generation *generation,
                               struct buf *ports);
bool confine_lets_read(enum role role, enum system_file file);
/* In the child, once it has its account: opens what it could not open later, and enters its
 * jail. False, with errno set, on failure. */
bool confine_child(const struct order *order, const struct config *config);

#endif
