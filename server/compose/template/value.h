/* server/compose/template/value.h - writes a recipient's value so that it stays a value in the
 * place where it lands. */
#ifndef GODWIT_SERVER_COMPOSE_TEMPLATE_VALUE_H
#define GODWIT_SERVER_COMPOSE_TEMPLATE_VALUE_H

#include "base/json.h"

enum place {
    IN_TEXT,
    IN_LINE, /* Of a header field. The composer then quotes or encodes it. */
    IN_WORD, /* Within an address, a message id or a tag. */
    IN_HTML, /* Its text, or a quoted attribute. */
    IN_HTML_COMMENT,
    IN_CSS,
    AS_URL, /* The value opens the URL, and so names its scheme. */
    AS_URL_IN_HTML,
    IN_URL, /* One part of it. What is written needs no escaping for HTML. */
    IN_MAILTO_URL,
};

/* Of a value that follows this much of a URL. */
enum place place_in_url(struct span before, bool in_html);

/* Appends the value. Returns NULL, or else what is wrong with it, as in "is not ...". */
const char *value_write(const json_t *value, enum place place, struct buf *out);

#endif
