/* storage/bson_json.h - stored documents as JavaScript programs see them, and back. Whatever is
 * nested deeper than JSON_DEPTH_LIMIT is left out. */
#ifndef GODWIT_STORAGE_BSON_JSON_H
#define GODWIT_STORAGE_BSON_JSON_H

#include <bson/bson.h>

#include "base/json.h"

/* A new object, empty if document is empty or not BSON. Whole doubles become integers, dates ISO
 * text, ObjectIds hex and binaries base64; other odd types become null. */
json_t *bson_to_json_object(struct span document);
json_t *bson_value_to_json(const bson_iter_t *value);

/* For a packed document, which may be empty or not BSON at all. Results point into it. */
bool bson_open(struct span document, bson_iter_t *each);
bool bson_find(struct span document, const char *key, bson_iter_t *found);
const char *bson_find_text(struct span document, const char *key); /* Or NULL. */
bool bson_sets(struct span document, const char *key); /* It is there, and not false or null. */
bool bson_view(struct span document, bson_t *view);
void bson_copy_except(struct span document, const char *key, bson_t *copy); /* key may be NULL. */
void bson_move_out(bson_t *document, struct buf *out); /* Appends it, and destroys it. */

/* False unless document is one and has that member. */
bool bson_member(const bson_iter_t *document, const char *key, bson_iter_t *found);
struct span bson_member_text(const bson_iter_t *document, const char *key); /* NUL follows it. */

/* The caller names the items "0", "1" and so on, and then calls bson_append_array_end(). */
void bson_begin_array(bson_t *document, const char *key, bson_t *array);

/* Numbers are written as JavaScript would: int32 if they fit, else double. */
void bson_append_number(bson_t *document, const char *name, int64_t value);
void bson_append_json(bson_t *document, const char *key, const json_t *value);
void bson_from_json_object(const json_t *object, struct buf *out); /* Appends the document. */

#endif
