#include "server/compose/template/markup.h"

#include <glib.h>
#include <string.h>

#define SPACES " \t\r\n\f"

static struct span take_until(struct span *rest, const char *enders)
{
    size_t len = 0;
    while (len < rest->len && strchr(enders, rest->ptr[len]) == NULL)
        len++;
    struct span taken = span_head(*rest, len);
    *rest = span_skip(*rest, len);
    return taken;
}

/* Moves past the end, in any case. False if the text does not hold it. */
static bool pass(struct span *rest, const char *end)
{
    while (rest->len > 0 && !span_starts(*rest, end))
        *rest = span_skip(*rest, 1);
    bool found = rest->len > 0;
    *rest = span_skip(*rest, strlen(end));
    return found;
}

static void read_text(struct markup *markup, struct span *rest)
{
    if (!pass(rest, "<"))
        return;
    if (span_starts(*rest, "!--") && !span_starts(*rest, "!--[if")) {
        *rest = span_skip(*rest, 1); /* "<!-->" is a whole comment. */
        markup->state = MARKUP_COMMENT;
    } else if (rest->len == 0 || g_ascii_isalpha(*rest->ptr) || strchr("/!?", *rest->ptr) != NULL) {
        markup->element = take_until(rest, SPACES ">");
        markup->state = MARKUP_TAG;
    }
}

static void read_tag(struct markup *markup, struct span *rest)
{
    if (*rest->ptr == '>') {
        *rest = span_skip(*rest, 1);
        markup->state = span_is(markup->element, "script")  ? MARKUP_SCRIPT
                        : span_is(markup->element, "style") ? MARKUP_STYLE
                                                            : MARKUP_TEXT;
    } else if (*rest->ptr == '=') {
        do
            *rest = span_skip(*rest, 1);
        while (rest->len > 0 && g_ascii_isspace(*rest->ptr));
        if (span_starts(*rest, "\"") || span_starts(*rest, "'")) {
            markup->quote = *rest->ptr;
            *rest = span_skip(*rest, 1);
            markup->value = rest->ptr;
            markup->state = MARKUP_QUOTED;
        } else {
            take_until(rest, SPACES ">");
        }
    } else {
        struct span name = take_until(rest, SPACES "/=>");
        if (name.len > 0)
            markup->attribute = name;
        else
            *rest = span_skip(*rest, 1);
    }
}

static void read_on(struct markup *markup, struct span *rest)
{
    static const char *const ends[] = {
        [MARKUP_COMMENT] = "-->", [MARKUP_SCRIPT] = "</script", [MARKUP_STYLE] = "</style"
    };
    if (markup->state == MARKUP_TEXT) {
        read_text(markup, rest);
    } else if (markup->state == MARKUP_TAG) {
        read_tag(markup, rest);
    } else if (markup->state == MARKUP_QUOTED) {
        if (pass(rest, (char[]){ markup->quote, '\0' }))
            markup->state = MARKUP_TAG;
    } else if (pass(rest, ends[markup->state])) {
        markup->state = markup->state == MARKUP_COMMENT ? MARKUP_TEXT : MARKUP_TAG;
        markup->element = SPAN("");
    }
}

static bool holds_url(struct span attribute)
{
    static const char *const names[] = { "href",       "src",        "srcset", "background",
                                         "action",     "formaction", "poster", "cite",
                                         "xlink:href", "longdesc",   "data",   "ping" };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (span_is(attribute, names[i]))
            return true;
    return false;
}

static const char *place_in_attribute(struct span name, struct span before, enum place *place)
{
    before = span_trim(before);
    if (span_starts(name, "on") || span_is(name, "srcdoc") ||
        (holds_url(name) &&
         (span_starts(before, "javascript:") ||
          (span_starts(before, "data:") && !span_starts(before, "data:image/")))))
        return "inside a script";
    *place = holds_url(name)          ? place_in_url(before, true)
             : span_is(name, "style") ? IN_CSS
                                      : IN_HTML;
    return NULL;
}

const char *markup_read(struct markup *markup, struct span piece, enum place *place)
{
    for (struct span rest = piece; rest.len > 0;)
        read_on(markup, &rest);
    if (markup->state == MARKUP_TAG)
        return "inside a tag, but not in a quoted attribute value";
    if (markup->state == MARKUP_SCRIPT)
        return "inside a script";
    if (markup->state == MARKUP_QUOTED)
        return place_in_attribute(
            markup->attribute,
            (struct span){ markup->value, (size_t)(piece.ptr + piece.len - markup->value) }, place);
    *place = markup->state == MARKUP_STYLE     ? IN_CSS
             : markup->state == MARKUP_COMMENT ? IN_HTML_COMMENT
                                               : IN_HTML;
    return NULL;
}
