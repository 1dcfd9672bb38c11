/* server/sender/oauth/grant.h - one request to a token endpoint, by whichever grant a login has.
 *
 * An endpoint may replace a refresh token and retire the old one. The new one is then kept in the
 * store, encrypted with a key that only the login's own settings give. Senders take turns to
 * use it. */
#ifndef GODWIT_SERVER_SENDER_OAUTH_GRANT_H
#define GODWIT_SERVER_SENDER_OAUTH_GRANT_H

#include "base/loop.h"
#include "proto/oauth.h"
#include "server/auth/service_account.h"
#include "server/ipc/call.h"
#include "server/net/http_client.h"

struct grant {
    /* Set by the owner, and borrowed. */
    const struct relay_login *login;
    const struct service_account *account; /* If the login names one. */
    struct http_client *http;
    /* From the loop, or before grant_ask() returns. `shortage` is as in struct http_response. */
    void (*done)(void *arg, const struct oauth_answer *answer, const char *shortage);
    void *arg;

    /* Zeroed by the owner. */
    int64_t asked_ms;
    struct timer lease_retry;
    struct call *recall;
    struct http_call *request;
    char *refresh_token; /* The latest that replaced the login's own. */
};

void grant_ask(struct grant *grant); /* It must be idle. */
bool grant_is_busy(const struct grant *grant);
void grant_clear(struct grant *grant); /* Cancels it. */

#endif
