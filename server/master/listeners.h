/* server/master/listeners.h - the listening sockets. The master binds them and holds them open, so
 * that clients wait in the backlog while receivers are replaced. */
#ifndef GODWIT_SERVER_MASTER_LISTENERS_H
#define GODWIT_SERVER_MASTER_LISTENERS_H

#include "base/endpoint.h"
#include "server/config/config.h"

struct listener {
    int fd;
    struct endpoint address;
    const struct interface_config *interface; /* NULL for the API's, or from before an upgrade. */
    bool unsubscribes; /* It serves unsubscription links, and has no interface either. */
};

/* Zeroed, it is empty. */
struct listeners {
    struct listener *items;
    size_t count;
};

/* Listens for every interface and the API. config must outlive the result. A socket in `old` with
 * the right address is shared, and `old` is not changed. On failure, appends a line to error. */
bool listeners_open(struct listeners *listeners, const struct config *config,
                    const struct listeners *old, struct buf *error);
/* Whether listeners_open() would succeed; no client can connect meanwhile. Without `old`, ports are
 * not tried, as a running godwit may hold them. */
bool listeners_check(const struct config *config, const struct listeners *old, struct buf *error);
void listeners_adopt(struct listeners *listeners, int fd); /* Takes over a listening socket. */
void listeners_close(struct listeners *listeners);
/* Closes them after a 421 to each SMTP client in the backlog, which would otherwise be reset. */
void listeners_turn_away(struct listeners *listeners);

#endif
