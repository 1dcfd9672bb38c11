#include "proto/report/text.h"

#include <assert.h>
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "proto/address.h"
#include "proto/reply_rule_pattern.h"

enum { SEARCHED_LIMIT = 8 << 10 };

bool wording_is_in(struct wording *wording, struct span text)
{
    if (wording->compiled == NULL) {
        struct buf error = { 0 };
        wording->compiled = pattern_new(span_of(wording->regex), &error);
        assert(wording->compiled != NULL);
    }
    char *utf8 = span_dup(span_head(text, SEARCHED_LIMIT));
    utf8_scrub(utf8);
    bool found = pattern_match(wording->compiled, span_of(utf8)) == PATTERN_MATCHES;
    free(utf8);
    return found;
}

static bool is_wide(char c)
{
    return (unsigned char)c > 0x7f;
}

static bool is_in_name(char c, const char *punctuation, bool wide_too)
{
    return isalnum((unsigned char)c) || (is_wide(c) && wide_too) ||
           (c != '\0' && strchr(punctuation, c) != NULL);
}

/* Some languages put no space around an address, so only brackets or blanks on both sides show
 * that letters outside ASCII belong to it. */
static struct span address_around(struct span text, size_t at, bool wide_too)
{
    size_t start = at, end = at + 1;
    if (at > 1 && text.ptr[at - 1] == '"') {
        const char *quote = memrchr(text.ptr, '"', at - 1);
        start = quote != NULL ? (size_t)(quote - text.ptr) : at;
    } else {
        while (start > 0 && is_in_name(text.ptr[start - 1], ".#$%&'*+-/=^_~", wide_too))
            start--;
        while (start < at && strchr(".'*-=", text.ptr[start]) != NULL)
            start++;
    }
    while (end < text.len && is_in_name(text.ptr[end], ".-_", wide_too) &&
           !span_starts(span_skip(text, end), ".."))
        end++;
    while (text.ptr[end - 1] == '.' || text.ptr[end - 1] == '-')
        end--;
    if (start == at || end == at + 1 || end - start > ADDRESS_LIMIT)
        return SPAN("");
    return (struct span){ text.ptr + start, end - start };
}

static bool stands_apart(struct span text, struct span address)
{
    const char *end = address.ptr + address.len;
    return (address.ptr > text.ptr && address.ptr[-1] == '<') ||
           span_equal(span_trim(text), address) || (end < text.ptr + text.len && *end == '>');
}

bool text_next_address(struct span *rest, struct span *address)
{
    for (const char *at; rest->len > 0 && (at = memchr(rest->ptr, '@', rest->len)) != NULL;) {
        size_t offset = (size_t)(at - rest->ptr);
        *address = address_around(*rest, offset, true);
        if (address->len > 0 && !stands_apart(*rest, *address))
            *address = address_around(*rest, offset, false);
        if (address->len > 0) {
            *rest = span_skip(*rest, (size_t)(address->ptr - rest->ptr) + address->len);
            return true;
        }
        *rest = span_skip(*rest, offset + 1);
    }
    return false;
}

struct span text_first_address(struct span text)
{
    struct span address;
    return text_next_address(&text, &address) ? address : SPAN("");
}

bool text_same_address(struct span a, struct span b)
{
    return a.len == b.len && a.len > 0 && strncasecmp(a.ptr, b.ptr, a.len) == 0;
}

struct span text_before(struct span text, const char *point)
{
    return span_head(text, (size_t)(point - text.ptr));
}

void text_append_words(struct buf *out, struct span text)
{
    bool gap = false, begun = false;
    for (size_t i = 0; i < text.len; i++) {
        if ((unsigned char)text.ptr[i] <= ' ' || text.ptr[i] == 0x7f) {
            gap = begun;
            continue;
        }
        if (gap)
            buf_append_byte(out, ' ');
        buf_append_byte(out, text.ptr[i]);
        gap = false;
        begun = true;
    }
}

char *text_dup_line(struct span text)
{
    struct buf words = { 0 };
    text_append_words(&words, span_head(text, REPORT_LINE_LIMIT));
    char *line = span_dup(buf_peek(&words));
    utf8_scrub(line);
    buf_free(&words);
    return line;
}
