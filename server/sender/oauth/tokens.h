/* server/sender/oauth/tokens.h - the OAuth access tokens of one sender process. Logins with the
 * same credentials share one token, and all who wait for it share one request. A token that is in
 * use is renewed at half its life. After a failure the endpoint is left alone for a while. */
#ifndef GODWIT_SERVER_SENDER_OAUTH_TOKENS_H
#define GODWIT_SERVER_SENDER_OAUTH_TOKENS_H

#include <openssl/x509_vfy.h>
#include <sys/queue.h>

#include "base/index.h"
#include "base/loop.h"
#include "server/net/resolver.h"
#include "server/sender/hosts/result.h"

struct tokens;

/* Exactly one of the two is NULL. Both are valid during the call. */
typedef void token_done_fn(void *arg, const char *token, const struct result *failure);

/* A zeroed one is idle. Its fields are private. */
struct token_waiter {
    LIST_ENTRY(token_waiter) link;
    const struct relay_config *relay;
    token_done_fn *done;
    void *arg;
};

/* Borrows all. `accounts` is from service_accounts_load(), and `trusted` may be NULL for the
 * system's authorities. on_quiet is scheduled whenever tokens_are_rotating() may have changed. */
struct tokens *tokens_new(struct resolver *resolver, X509_STORE *trusted,
                          const struct index *accounts, struct task *on_quiet);
void tokens_free(struct tokens **handle); /* Nobody may wait. Clears *handle. */

/* For a relay whose login is by OAuth. `refused` is a token that the relay has just turned down,
 * or NULL. done runs once, perhaps before this returns, unless the wait is cancelled. */
void tokens_get(struct tokens *tokens, struct token_waiter *waiter,
                const struct relay_config *relay, const char *refused, token_done_fn *done,
                void *arg);
void tokens_cancel(struct token_waiter *waiter); /* Harmless when idle. */
/* False if the relay has lately refused a fresh one too, so that another would fare no better. */
bool tokens_can_replace(struct tokens *tokens, const struct relay_config *relay,
                        const char *refused);

/* Whether a request is out whose answer may hold the only copy of a new refresh token. It is false
 * a moment after tokens_wind_down(), at the latest. */
bool tokens_are_rotating(const struct tokens *tokens);
void tokens_wind_down(struct tokens *tokens);

#endif
