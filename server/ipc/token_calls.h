/* server/ipc/token_calls.h - how senders keep the OAuth refresh tokens that an endpoint has
 * replaced; see call.h. The queue process cannot read them. */
#ifndef GODWIT_SERVER_IPC_TOKEN_CALLS_H
#define GODWIT_SERVER_IPC_TOKEN_CALLS_H

/* Takes {"key"}. The body of the answer is what was kept, or is empty. A token may be good for one
 * use, so the caller now has a lease on it, and all others on any node get TOKEN_IS_LEASED. */
#define CALL_RECALL_TOKEN "recall_token"
/* Takes {"key"}, and "sealed" if there is a new token. It ends the lease. */
#define CALL_KEEP_TOKEN "keep_token"

enum { TOKEN_KEY_LENGTH = 64, SEALED_TOKEN_LIMIT = 24000, TOKEN_IS_LEASED = 409 };
enum { TOKEN_REQUEST_MS = 30 * 1000, TOKEN_LEASE_MS = TOKEN_REQUEST_MS + 15 * 1000 };

#endif
