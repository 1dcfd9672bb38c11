/* server/net/shortage.h - tells when this machine, and not a peer, is why the network cannot be
 * used: it has run out of descriptors, memory or local ports. Each call returns static text that
 * says what is lacking, or NULL if nothing is. */
#ifndef GODWIT_SERVER_NET_SHORTAGE_H
#define GODWIT_SERVER_NET_SHORTAGE_H

#include "base/endpoint.h"

const char *shortage_of_error(int error); /* For an errno. */
/* For an errno of connect(), from `local`, which may be NULL. */
const char *shortage_of_connect(int error, const struct endpoint *remote,
                                const struct endpoint *local);
/* Tries to open a socket. It is for libraries that do not say why they failed. */
const char *shortage_now(void);

#endif
