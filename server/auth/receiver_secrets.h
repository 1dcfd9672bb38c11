/* server/auth/receiver_secrets.h - what an interface's receivers need for logins and for server
 * names. */
#ifndef GODWIT_SERVER_AUTH_RECEIVER_SECRETS_H
#define GODWIT_SERVER_AUTH_RECEIVER_SECRETS_H

#include "server/auth/password_file.h"
#include "server/config/config.h"

bool login_enabled(const struct interface_config *interface); /* Whether it offers AUTH. */

/* Each is NULL where the interface has no use for it. */
struct receiver_secrets {
    struct penalties *penalties;
    struct named_certificates *certificates;
};

/* They last as long as the process. penalties_fd is from penalties_share(), or -1. On failure
 * appends a line to errors. */
bool receiver_secrets_load(struct receiver_secrets *secrets,
                           const struct interface_config *interface, int penalties_fd,
                           struct buf *errors);

bool has_passwords(const struct interface_config *interface); /* In a file. */
/* For the password checker, never the receiver. The caller owns *passwords, which is NULL if the
 * interface has none. On failure appends a line to errors. */
bool passwords_load(const struct interface_config *interface, struct password_file **passwords,
                    struct buf *errors);

#endif
