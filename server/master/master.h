/* server/master/master.h - the master process: holds the listeners and locks, keeps the children
 * running, and turns signals into a stop, a reload or an upgrade. It reads nothing from a peer. */
#ifndef GODWIT_SERVER_MASTER_MASTER_H
#define GODWIT_SERVER_MASTER_MASTER_H

#include "server/config/config.h"

struct master_options {
    char **argv; /* main()'s own. */
    struct config_source source;
    const char *pidfile; /* May be NULL. */
    bool daemon;
};

int master_main(const struct master_options *options); /* Returns the exit status. */

#endif
