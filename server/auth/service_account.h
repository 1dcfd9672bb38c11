/* server/auth/service_account.h - the key files of Google's service accounts, and the signed
 * assertions (RFC 7523) that a token endpoint takes from them. */
#ifndef GODWIT_SERVER_AUTH_SERVICE_ACCOUNT_H
#define GODWIT_SERVER_AUTH_SERVICE_ACCOUNT_H

#include <openssl/types.h>

#include "base/index.h"
#include "server/config/config.h"

struct service_account {
    struct index_entry entry;
    char *email, *token_url;
    EVP_PKEY *key;
};

/* Reads each file that the zone's logins name, once, into an empty index by path. It borrows the
 * paths. A failure appends a line. Free the accounts either way. */
bool service_accounts_load(const struct zone_config *zone, struct index *accounts,
                           struct buf *errors);
void service_accounts_free(struct index *accounts);

/* Appends a JWT that asks to act as the user. False if this system's OpenSSL will not sign it. */
bool service_account_assert(const struct service_account *account, const char *user,
                            const char *scope, int64_t now_ms, struct buf *out);

#endif
