/* server/receiver/access.h - whom an interface serves, and whom it believes about other clients. */
#ifndef GODWIT_SERVER_RECEIVER_ACCESS_H
#define GODWIT_SERVER_RECEIVER_ACCESS_H

#include "base/endpoint.h"
#include "server/config/config.h"

struct networks {
    struct network *items;
    size_t count;
};

struct access {
    const struct interface_config *interface; /* Borrowed. */
    struct networks allowed;                  /* Loopback, if the interface lists none. */
    struct networks proxies, xclient, xforward;
};

void access_init(struct access *access, const struct interface_config *interface); /* Logs it. */
void access_free(struct access *access);

bool networks_contain(const struct networks *networks, const struct endpoint *peer);

/* For both, client is NULL if a proxy did not say who it is. */
bool access_may_connect(const struct access *access, const struct endpoint *client);
/* Returns NULL, or the reply to MAIL. */
const char *access_objection(const struct access *access, const struct endpoint *client,
                             bool authenticated);

#define NOT_ALLOWED_REPLY "554 5.7.1 Your address is not in an allowed network"

#endif
