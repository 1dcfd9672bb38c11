/* server/dkim/stored_keys.h - reads the entries of a message's `dkim.keys`, and keeps the keys
 * that were used last, parsed. */
#ifndef GODWIT_SERVER_DKIM_STORED_KEYS_H
#define GODWIT_SERVER_DKIM_STORED_KEYS_H

#include <bson/bson.h>
#include <sys/queue.h>

#include "base/index.h"
#include "proto/dkim.h"
#include "storage/bson_json.h"

enum { KEY_CACHE_SIZE = 1024 };

struct key_cache {
    struct index by_pem;
    TAILQ_HEAD(, cached_key) by_use; /* The longest unused comes first. */
    size_t count;
};

void key_cache_init(struct key_cache *cache);
void key_cache_free(struct key_cache *cache);

/* Returns NULL, or the problem as static text. The order points into the entry, and its key lasts
 * for the next KEY_CACHE_SIZE - 1 calls. Its domain is as written, unchecked. */
const char *stored_key_read(struct key_cache *cache, const bson_iter_t *entry,
                            struct dkim_order *order);

/* False unless document is one and has that member, with a value that is neither null nor false. */
bool stored_member(const bson_iter_t *document, const char *name, bson_iter_t *found);

#endif
