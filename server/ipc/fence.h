/* server/ipc/fence.h - until when this node's claims are certainly its own, as one word of memory
 * that the queue process shares with senders and store workers. So one that was frozen knows before
 * it reads any channel. */
#ifndef GODWIT_SERVER_IPC_FENCE_H
#define GODWIT_SERVER_IPC_FENCE_H

#include <stdbool.h>
#include <stdint.h>

#define FENCE_FOREVER INT64_MAX

bool fence_share(void);      /* In the master, once. On failure see errno. */
int fence_fd(bool writable); /* For a child. It stays the master's. */
bool fence_join(int fd);     /* In the child; closes fd. On failure see errno. */

void fence_set(int64_t until_ms); /* In the queue process, by elapsed_ms(). At first, for ever. */
bool fence_allows_delivery(void); /* And writes to the store. */

#endif
