/* server/auth/receiver_secrets.h - what an interface's receivers need for logins and for server
 * names. */
#ifndef GODWIT_SERVER_AUTH_RECEIVER_SECRETS_H
#define GODWIT_SERVER_AUTH_RECEIVER_SECRETS_H

#include "server/config/config.h"

bool login_enabled(const struct interface_config *interface); /* Whether it offers AUTH. */

/* Each is NULL where the interface has no use for it. */
struct receiver_secrets {
    struct password_file *passwords;
    struct penalties *penalties;
    struct named_certificates *certificates;
};

/* Reads the files. The interface must outlive the result, which the caller frees even after a
 * failure. That appends one line for each error. */
bool receiver_secrets_load(struct receiver_secrets *secrets,
                           const struct interface_config *interface, struct buf *errors);
/* Adds the penalties that the interface's receivers share, unless the descriptor is -1. */
bool receiver_secrets_join(struct receiver_secrets *secrets, int penalties_fd, struct buf *errors);
void receiver_secrets_free(struct receiver_secrets *secrets);

#endif
