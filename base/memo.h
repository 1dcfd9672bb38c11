/* base/memo.h - remembers values by key for a while. When it is full, the oldest makes room. */
#ifndef GODWIT_BASE_MEMO_H
#define GODWIT_BASE_MEMO_H

#include <sys/queue.h>

#include "base/index.h"

enum { MEMO_LIMIT = 1024, MEMO_KEY_LIMIT = 4096 };

struct memo {
    struct index index;
    TAILQ_HEAD(, memo_entry) entries;
    size_t count;
    void (*free_value)(void *value);
};

void memo_init(struct memo *memo, void (*free_value)(void *value));
void memo_free(struct memo *memo);

/* Takes over the value and copies the key. Under a key that is too long, nothing is kept. */
void memo_put(struct memo *memo, struct span key, void *value, int64_t ttl_ms);
/* Takes over the value. It is kept only if the key has one, and for no longer than that one. */
void memo_replace(struct memo *memo, struct span key, void *value);
void *memo_get(struct memo *memo, struct span key); /* NULL, or borrowed until the next call. */
void memo_forget(struct memo *memo, struct span key);

#endif
