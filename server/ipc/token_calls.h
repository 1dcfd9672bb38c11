/* server/ipc/token_calls.h - how senders keep the OAuth refresh tokens that an endpoint has
 * replaced; see call.h. The queue process cannot read them. */
#ifndef GODWIT_SERVER_IPC_TOKEN_CALLS_H
#define GODWIT_SERVER_IPC_TOKEN_CALLS_H

/* Takes {"key"}. The body of the answer is what was kept, or is empty. */
#define CALL_RECALL_TOKEN "recall_token"
/* Takes {"key", "sealed"}. */
#define CALL_KEEP_TOKEN "keep_token"

enum { TOKEN_KEY_LENGTH = 64, SEALED_TOKEN_LIMIT = 24000 };

#endif
