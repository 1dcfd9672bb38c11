/* server/queue/dispatch/refresh_tokens.h - answers the calls of server/ipc/token_calls.h from the
 * store, so that a token outlives its sender and reaches the others, on every node. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_REFRESH_TOKENS_H
#define GODWIT_SERVER_QUEUE_DISPATCH_REFRESH_TOKENS_H

#include "server/queue/client/context.h"

void refresh_tokens_start(const struct queue_context *queue);

#endif
