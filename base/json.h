/* base/json.h - what Jansson leaves to its caller. Jansson's own allocations cannot fail here. */
#ifndef GODWIT_BASE_JSON_H
#define GODWIT_BASE_JSON_H

#include <jansson.h>

#include "base/buf.h"

enum { JSON_DEPTH_LIMIT = 32 };

/* New strings in which malformed UTF-8 and NUL have become '?'. NULL text gives JSON null. */
json_t *json_of_span(struct span text);
json_t *json_of_text(const char *text);
json_t *json_of_time(int64_t unix_ms); /* As "2026-12-25T02:35:04.000Z". */

/* A NULL text sets nothing. */
void json_set_text(json_t *object, const char *key, const char *text);
void json_set_int(json_t *object, const char *key, int64_t number);

/* A value of another type, or none, reads as NULL, empty, 0 or false. So does a NULL object. */
const char *json_get_text(const json_t *object, const char *key);
const char *text_in(const json_t *object, const char *key);  /* As above, but never NULL. */
int64_t json_get_int(const json_t *object, const char *key); /* A real is cut to fit. */
struct span json_span(const json_t *string);
bool json_is_truthy(const json_t *value); /* As in JavaScript. */

void json_write(const json_t *value, struct buf *out); /* Compact; keys keep their order. */

/* What reading the text would take, roughly, whether or not it is well-formed. */
struct json_extent {
    int64_t depth, values;
};

struct json_extent json_measure(struct span text);
/* Any value nested no deeper than JSON_DEPTH_LIMIT; else NULL and, unless it is NULL, *error.
 * Half of a surrogate pair reads as U+FFFD. */
json_t *json_read(struct span text, struct buf *error);

#endif
