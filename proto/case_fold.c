#include "proto/case_fold.h"

#include <glib.h>
#include <string.h>

enum { LONGEST_CHARACTER = 6 }; /* The room that GLib asks for. */

/* Appends the form that all spellings of the text share. */
static void fold(struct span text, struct buf *out)
{
    if (span_is_ascii(text)) {
        buf_append_lower(out, text);
        return;
    }
    char *valid = g_utf8_make_valid(text.ptr, (gssize)text.len);
    char *plain = g_utf8_normalize(valid, -1, G_NORMALIZE_NFKD);
    char *folded = g_utf8_casefold(plain, -1);
    char *composed = g_utf8_normalize(folded, -1, G_NORMALIZE_NFKC);
    for (struct span rest = span_of(composed); rest.len > 0;) {
        /* Turkish has an i with a dot and one without, each in both cases. All four become i. */
        bool dotted = span_starts(rest, "i\u0307"), dotless = span_starts(rest, "\u0131");
        buf_append(out, dotted || dotless ? SPAN("i") : span_head(rest, 1));
        rest = span_skip(rest, dotted ? strlen("i\u0307") : dotless ? strlen("\u0131") : 1);
    }
    g_free(valid);
    g_free(plain);
    g_free(folded);
    g_free(composed);
}

bool case_fold_contains(const char *text, const char *part)
{
    if (part[0] == '\0' || (span_is_ascii(span_of(text)) && span_is_ascii(span_of(part))))
        return strcasestr(text, part) != NULL;
    struct buf whole = { 0 }, wanted = { 0 };
    fold(span_of(text), &whole);
    fold(span_of(part), &wanted);
    bool found = strstr(buf_text(&whole), buf_text(&wanted)) != NULL;
    buf_free(&whole);
    buf_free(&wanted);
    return found;
}

void case_fold_name(struct span name, struct buf *out)
{
    for (size_t length; name.len > 0; name = span_skip(name, length)) {
        length = utf8_char_length(name);
        if (length > 1) {
            gunichar lower = g_unichar_tolower(utf8_code_point(span_head(name, length)));
            buf_commit(out, (size_t)g_unichar_to_utf8(lower, buf_reserve(out, LONGEST_CHARACTER)));
        } else {
            length = 1;
            buf_append_lower(out, span_head(name, 1));
        }
    }
}
