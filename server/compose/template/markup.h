/* server/compose/template/markup.h - follows a template's HTML far enough to know where each
 * placeholder stands. Outlook's conditional comments count as markup, as they do for Outlook. */
#ifndef GODWIT_SERVER_COMPOSE_TEMPLATE_MARKUP_H
#define GODWIT_SERVER_COMPOSE_TEMPLATE_MARKUP_H

#include "server/compose/template/value.h"

/* Starts zeroed. It points into the text that it has read. */
struct markup {
    enum {
        MARKUP_TEXT,
        MARKUP_COMMENT,
        MARKUP_SCRIPT,
        MARKUP_STYLE,
        MARKUP_TAG,
        MARKUP_QUOTED,
    } state;
    struct span element, attribute;
    char quote;
    const char *value; /* Where the quoted value began. */
};

/* Reads the next piece of one text, up to a placeholder. Returns NULL and sets *place, or names a
 * place where no escaping would make a value safe, as in "inside ...". */
const char *markup_read(struct markup *markup, struct span piece, enum place *place);

#endif
