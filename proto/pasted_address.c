#include "proto/pasted_address.h"

#include <string.h>

#include "base/hex.h"
#include "proto/address.h"

/* Web pages and address books put invisible characters around an address. */
#define BLANKS                                                                                     \
    " ", "\t", "\r", "\n", "\u00a0", "\u200b", "\u200e", "\u200f", "\u202a", "\u202c", "\u202f",   \
        "\u3000", "\ufeff"

/* NOLINTBEGIN(misc-misleading-bidirectional): they are written as escapes. */
static const char *const openers[] = { BLANKS, ",", ";", NULL };
static const char *const closers[] = { BLANKS, ",", ";", ".", NULL };
/* NOLINTEND(misc-misleading-bidirectional) */
static const struct {
    const char *open, *close;
} quotes[] = {
    { "\"", "\"" }, { "'", "'" },           { "`", "`" },
    { "(", ")" },   { "\u201c", "\u201d" }, { "\u2018", "\u2019" },
};

static bool has(struct span text, char byte)
{
    return text.len > 0 && memchr(text.ptr, byte, text.len) != NULL;
}

static bool ends_with(struct span text, const char *end)
{
    return text.len >= strlen(end) && span_is(span_skip(text, text.len - strlen(end)), end);
}

/* Removes one thing from around the text, or returns it as it is. */
static struct span peel(struct span text)
{
    for (const char *const *opener = openers; *opener != NULL; opener++)
        if (span_starts(text, *opener))
            return span_skip(text, strlen(*opener));
    for (const char *const *closer = closers; *closer != NULL; closer++)
        if (ends_with(text, *closer))
            return span_head(text, text.len - strlen(*closer));
    for (size_t i = 0; i < COUNT_OF(quotes); i++) {
        struct span inner = span_skip(text, strlen(quotes[i].open));
        if (span_starts(text, quotes[i].open) && ends_with(inner, quotes[i].close))
            return span_head(inner, inner.len - strlen(quotes[i].close));
    }
    return text;
}

static struct span peel_all(struct span text)
{
    for (struct span inner; (inner = peel(text)).len < text.len;)
        text = inner;
    return text;
}

/* A name that holds some other address may be a second entry, so then the text stays as it is. */
static struct span in_brackets(struct span text)
{
    struct span inner = text, name = peel_all(span_cut(&inner, '<'));
    if (!ends_with(inner, ">"))
        return text;
    inner = peel_all(span_head(inner, inner.len - 1));
    bool repeats =
        name.len <= inner.len && span_equal(span_skip(inner, inner.len - name.len), name);
    return !has(name, '@') || repeats ? inner : text;
}

void pasted_unwrap(struct span text, struct buf *bare)
{
    text = in_brackets(peel_all(text));
    if (span_starts(text, "mailto:")) {
        text = span_skip(text, strlen("mailto:"));
        percent_decode(peel_all(span_cut(&text, '?')), bare);
    } else {
        buf_append(bare, span_skip(text, span_starts(text, "@")));
    }
}

const char *pasted_address_fault(struct span bare)
{
    if (span_starts(bare, "*@") || has(address_domain(bare), '*'))
        return "patterns do not work";
    struct buf stored = { 0 };
    const struct address_fault *fault = address_store(bare, false, &stored);
    buf_free(&stored);
    return fault != NULL ? fault->cause : NULL;
}

const char *pasted_domain_fault(struct span bare)
{
    if (has(bare, '@'))
        return "it holds an @";
    struct buf address = { 0 };
    buf_append_text(&address, "a@");
    buf_append(&address, bare);
    const char *fault = pasted_address_fault(buf_peek(&address));
    buf_free(&address);
    return fault == NULL || has(bare, '*') ? fault : "it is not a valid name";
}
