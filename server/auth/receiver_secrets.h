/* server/auth/receiver_secrets.h - what the master makes for an interface's receivers, at start and
 * on reload, while it can still read every file. */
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

/* One for each of the config's interfaces, which must outlive them. The caller owns the result. On
 * failure returns NULL and appends one line for each error. */
struct receiver_secrets *receiver_secrets_new(const struct config *config, struct buf *errors);
/* `all` may be NULL. */
void receiver_secrets_free(struct receiver_secrets *all, const struct config *config);

#endif
