/* proto/tags.h - the labels that a sender gives a message. A list of them is one text, in which
 * commas part them: "spring,offer". It has no duplicates, and no white space around a tag. */
#ifndef GODWIT_PROTO_TAGS_H
#define GODWIT_PROTO_TAGS_H

#include "base/json.h"

#define TAGS_FIELD "X-Godwit-Tags"

enum { TAGS_LIMIT = 10, TAG_LENGTH_LIMIT = 100 };

/* These add to a list, and return NULL or a sentence that says what is wrong. */
const char *tags_add(struct buf *list, struct span typed);        /* Tags parted by commas. */
const char *tags_add_json(struct buf *list, const json_t *given); /* That, an array, or nothing. */

bool tags_have(struct span list, struct span tag);
json_t *tags_to_json(struct span list);  /* A new array. */
void tags_show_as_array(json_t *object); /* Converts its `tags`, if that is a list. */

#endif
