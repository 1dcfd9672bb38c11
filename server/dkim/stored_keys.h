/* server/dkim/stored_keys.h - the entries of a message's `dkim.keys`. A sender gets each private
 * key replaced by a name, which it gives back to have something signed with that key. */
#ifndef GODWIT_SERVER_DKIM_STORED_KEYS_H
#define GODWIT_SERVER_DKIM_STORED_KEYS_H

#include <bson/bson.h>

#include "proto/dkim.h"
#include "storage/bson_json.h"

#define STORED_KEY_PREFIX "stored:"
enum { STORED_KEY_NAME_SIZE = sizeof STORED_KEY_PREFIX + 64 };

void stored_key_name(struct span pem, char name[STORED_KEY_NAME_SIZE]);

/* Returns an envelope or a row's fields with names in place of keys. That is the document itself if
 * it has no key, and otherwise lies in the empty *copy. */
struct span stored_keys_withhold(struct span document, struct buf *copy);
struct span stored_keys_find(struct span document, const char *name); /* The PEM, or empty. */

/* Returns NULL, or the problem as static text. The order and *key, which is PEM or a name, point
 * into the entry. The order's domain is as written, unchecked. */
const char *stored_key_read(const bson_iter_t *entry, struct dkim_order *order, struct span *key);

/* False unless document is one and has that member, with a value that is neither null nor false. */
bool stored_member(const bson_iter_t *document, const char *name, bson_iter_t *found);

#endif
