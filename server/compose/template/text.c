#include "server/compose/template/text.h"

#include <glib.h>
#include <string.h>

#include "proto/header_encode.h"
#include "server/compose/template/markup.h"

enum { NAME_LIMIT = 100, EXCERPT = 30 };

struct piece {
    struct span before;
    char *name; /* NULL for two braces. */
    enum place place;
};

struct template_text {
    char *text;
    enum text_kind kind;
    struct piece *pieces;
    size_t count;
    struct span end;
};

static const char *find(struct span text, const char *pair)
{
    return text.len > 0 ? memmem(text.ptr, text.len, pair, 2) : NULL;
}

static bool is_name(struct span name)
{
    for (size_t i = 0; i < name.len; i++)
        if (!g_ascii_isalnum(name.ptr[i]) && strchr("_-. ", name.ptr[i]) == NULL &&
            (unsigned char)name.ptr[i] < 0x80)
            return false;
    return name.len > 0 && name.len <= NAME_LIMIT;
}

/* A List- field holds "<URL> (comment), <URL>", or URLs without brackets. */
static enum place place_among_urls(struct span before)
{
    size_t start = before.len;
    while (start > 0 && strchr("<(", before.ptr[start - 1]) == NULL &&
           !span_starts(span_skip(before, start - 1), ", "))
        start--;
    return place_in_url(span_skip(before, start), false);
}

/* Returns NULL, or where the placeholder may not stand. */
static const char *find_place(const struct template_text *pattern, struct markup *markup,
                              struct piece *piece)
{
    size_t offset = (size_t)(piece->before.ptr + piece->before.len - pattern->text);
    switch (pattern->kind) {
    case TEXT_FIXED:
        return "in a field that takes no values";
    case TEXT_HTML:
        return markup_read(markup, piece->before, &piece->place);
    case TEXT_PLAIN:
        piece->place = IN_TEXT;
        break;
    case TEXT_LINE:
        piece->place = IN_LINE;
        break;
    case TEXT_WORD:
    case TEXT_ADDRESS:
        piece->place = IN_WORD;
        break;
    case TEXT_URLS:
        piece->place = place_among_urls((struct span){ pattern->text, offset });
        break;
    }
    return NULL;
}

/* Takes the text up to the end of the placeholder that opens there. */
static bool add_piece(struct template_text *pattern, struct markup *markup, const char *opening,
                      struct buf *error)
{
    struct span before = { pattern->end.ptr, (size_t)(opening - pattern->end.ptr) };
    struct span rest = span_skip(pattern->end, before.len + 2);
    const char *closing = find(rest, "}}");
    size_t len = closing != NULL ? (size_t)(closing - rest.ptr) : 0;
    struct span name = span_trim(span_head(rest, len));
    bool is_braces = span_is(name, "\"{{\"");
    if (!is_braces && !is_name(name)) {
        buf_printf(error, "\"{{%.*s\" is no placeholder: write {{name}}, or {{\"{{\"}} for braces",
                   SPAN_ARG(span_head(rest, closing != NULL && len < EXCERPT ? len + 2 : EXCERPT)));
        return false;
    }
    pattern->pieces = xreallocarray(pattern->pieces, pattern->count + 1, sizeof *pattern->pieces);
    struct piece *piece = &pattern->pieces[pattern->count++];
    *piece = (struct piece){ .before = before, .name = is_braces ? NULL : span_dup(name) };
    pattern->end = span_skip(rest, len + 2);
    const char *forbidden = find_place(pattern, markup, piece);
    if (forbidden == NULL || is_braces)
        return true;
    buf_printf(error, "{{%s}} stands %s", piece->name, forbidden);
    return false;
}

struct template_text *template_text_new(struct span text, enum text_kind kind, size_t *room,
                                        struct buf *error)
{
    struct template_text *pattern = xmalloc(sizeof *pattern);
    *pattern = (struct template_text){ .text = span_dup(text), .kind = kind };
    pattern->end = (struct span){ pattern->text, text.len };
    struct markup markup = { 0 };
    for (const char *opening; (opening = find(pattern->end, "{{")) != NULL; --*room) {
        if (*room == 0)
            buf_printf(error, "there are more than %d placeholders", PLACEHOLDER_LIMIT);
        if (*room == 0 || !add_piece(pattern, &markup, opening, error)) {
            template_text_free(pattern);
            return NULL;
        }
    }
    return pattern;
}

void template_text_free(struct template_text *pattern)
{
    for (size_t i = 0; i < pattern->count; i++)
        free(pattern->pieces[i].name);
    free(pattern->pieces);
    free(pattern->text);
    free(pattern);
}

/* "order.total" is that key, or else a key within an object. */
static const json_t *look_up(const json_t *values, const char *name)
{
    const json_t *value = json_object_get(values, name);
    if (value != NULL)
        return value;
    for (struct span rest = span_of(name); rest.len > 0 && values != NULL;) {
        char key[NAME_LIMIT + 1];
        span_copy(key, sizeof key, span_cut(&rest, '.'));
        values = json_object_get(values, key);
    }
    return values;
}

static const char *sample_for(const struct template_text *pattern, const struct piece *piece)
{
    if (piece->place == AS_URL || piece->place == AS_URL_IN_HTML)
        return "https://example.com";
    if (pattern->kind != TEXT_ADDRESS)
        return "a";
    return piece == pattern->pieces && strchr(pattern->text, '@') == NULL ? "a@example.com"
                                                                          : "example.com";
}

static const char *write_value(const struct piece *piece, const struct values *values,
                               struct buf *out)
{
    const json_t *value = look_up(values->own, piece->name);
    if (value == NULL || json_is_null(value))
        value = look_up(values->shared, piece->name);
    return value_write(value, piece->place, out);
}

/* The composer lets an encoded word pass, and a mail reader would decode it. */
static void keep_line_literal(struct buf *line)
{
    if (find(buf_peek(line), "=?") == NULL)
        return;
    struct buf encoded = { 0 };
    header_encode_all(span_trim(buf_peek(line)), &encoded);
    buf_free(line);
    *line = encoded;
}

bool template_text_fill(const struct template_text *pattern, const struct values *values,
                        size_t limit, struct buf *out, struct buf *error)
{
    for (size_t i = 0; i < pattern->count && buf_len(out) <= limit; i++) {
        const struct piece *piece = &pattern->pieces[i];
        buf_append(out, piece->before);
        const char *fault = NULL;
        if (piece->name == NULL)
            buf_append_text(out, "{{");
        else if (values == NULL)
            buf_append_text(out, sample_for(pattern, piece));
        else
            fault = write_value(piece, values, out);
        if (fault != NULL) {
            buf_printf(error, "The value \"%s\" %s", piece->name, fault);
            return false;
        }
    }
    buf_append(out, pattern->end);
    if (pattern->kind == TEXT_LINE)
        keep_line_literal(out);
    if (buf_len(out) > limit)
        buf_append_text(error, "With its values, the message is too large");
    return buf_len(out) <= limit;
}
