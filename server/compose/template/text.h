/* server/compose/template/text.h - one text of a template, cut at its placeholders. A
 * placeholder is {{name}}, and {{"{{"}} stands for two braces. Values are never read for more. */
#ifndef GODWIT_SERVER_COMPOSE_TEMPLATE_TEXT_H
#define GODWIT_SERVER_COMPOSE_TEMPLATE_TEXT_H

#include "base/json.h"

enum { PLACEHOLDER_LIMIT = 10000 };

enum text_kind {
    TEXT_FIXED, /* It may have no placeholder. */
    TEXT_PLAIN,
    TEXT_HTML,
    TEXT_LINE,
    TEXT_WORD,
    TEXT_ADDRESS,
    TEXT_URLS, /* Of a List- field. */
};

struct template_text;

/* A name is looked up in the first and then in the second. Either may be NULL. */
struct values {
    const json_t *own, *shared;
};

/* Copies the text, and takes its placeholders out of *room. On failure returns NULL, and appends
 * the cause to error. */
struct template_text *template_text_new(struct span text, enum text_kind kind, size_t *room,
                                        struct buf *error);
void template_text_free(struct template_text *pattern);

/* Fills the empty `out` with at most `limit` bytes. Without values, it takes samples that fit each
 * place. On failure appends the cause to error. */
bool template_text_fill(const struct template_text *pattern, const struct values *values,
                        size_t limit, struct buf *out, struct buf *error);

#endif
