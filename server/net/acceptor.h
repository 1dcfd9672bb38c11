/* server/net/acceptor.h - takes connections from listeners that other processes share. */
#ifndef GODWIT_SERVER_NET_ACCEPTOR_H
#define GODWIT_SERVER_NET_ACCEPTOR_H

#include "base/endpoint.h"

struct acceptor;

/* The callee owns fd, which is non-blocking. */
typedef void accepted_fn(void *arg, int fd, const struct endpoint *peer);

/* Takes over the descriptors. */
struct acceptor *acceptor_new(const int *fds, size_t count, accepted_fn *accepted, void *arg);
/* Accepts, now, those who are connected already and would be reset if the listeners closed. */
void acceptor_take_waiting(struct acceptor *acceptor);
void acceptor_free(struct acceptor **handle); /* Clears *handle, which may already be NULL. */

#endif
