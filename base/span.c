#include "base/span.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"

struct span span_of(const char *text)
{
    return (struct span){ text, text != NULL ? strlen(text) : 0 };
}

struct span span_head(struct span span, size_t count)
{
    return (struct span){ span.ptr, count < span.len ? count : span.len };
}

struct span span_skip(struct span span, size_t count)
{
    if (count > span.len)
        count = span.len;
    return count == 0 ? span : (struct span){ span.ptr + count, span.len - count };
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

struct span span_trim(struct span span)
{
    while (span.len > 0 && is_blank(span.ptr[0]))
        span = span_skip(span, 1);
    while (span.len > 0 && is_blank(span.ptr[span.len - 1]))
        span.len--;
    return span;
}

bool span_equal(struct span a, struct span b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.ptr, b.ptr, a.len) == 0);
}

bool span_is(struct span span, const char *word)
{
    /* Most words differ in their first letter, whatever its case, and then need no measuring. */
    if (span.len > 0 && (span.ptr[0] | 0x20) != (word[0] | 0x20))
        return false;
    return span.len == strlen(word) && span_starts(span, word);
}

bool span_starts(struct span span, const char *prefix)
{
    size_t len = strlen(prefix);
    return len == 0 || (span.len >= len && strncasecmp(span.ptr, prefix, len) == 0);
}

bool span_is_ascii(struct span span)
{
    uint64_t seen = 0;
    size_t at = 0;
    for (uint64_t words[4]; at + sizeof words <= span.len; at += sizeof words) {
        memcpy(words, span.ptr + at, sizeof words);
        seen |= words[0] | words[1] | words[2] | words[3];
    }
    for (; at < span.len; at++)
        seen |= (unsigned char)span.ptr[at];
    return (seen & UINT64_C(0x8080808080808080)) == 0;
}

bool span_is_visible(struct span span)
{
    for (size_t i = 0; i < span.len; i++)
        if (span.ptr[i] <= ' ' || span.ptr[i] > '~')
            return false;
    return true;
}

bool span_has_control(struct span span)
{
    for (size_t i = 0; i < span.len; i++)
        if (iscntrl((unsigned char)span.ptr[i]))
            return true;
    return false;
}

bool span_has_any(struct span span, const char *bytes)
{
    for (size_t i = 0; i < span.len; i++)
        if (span.ptr[i] != '\0' && strchr(bytes, span.ptr[i]) != NULL)
            return true;
    return false;
}

struct span span_cut(struct span *rest, char separator)
{
    const char *found = rest->len > 0 ? memchr(rest->ptr, separator, rest->len) : NULL;
    struct span head = { rest->ptr, found != NULL ? (size_t)(found - rest->ptr) : rest->len };
    *rest = span_skip(*rest, head.len + 1);
    return head;
}

bool span_to_u64(struct span span, uint64_t *number)
{
    uint64_t value = 0;
    for (size_t i = 0; i < span.len; i++) {
        unsigned digit = (unsigned)(span.ptr[i] - '0');
        if (digit > 9 || value > (UINT64_MAX - digit) / 10)
            return false;
        value = value * 10 + digit;
    }
    *number = value;
    return span.len > 0;
}

char *span_dup(struct span span)
{
    char *copy = xmalloc(span.len + 1);
    span_copy(copy, span.len + 1, span);
    return copy;
}

bool span_copy(char *to, size_t size, struct span span)
{
    size_t len = span.len < size ? span.len : size - 1;
    if (len > 0)
        memcpy(to, span.ptr, len);
    to[len] = '\0';
    return len == span.len;
}

const char *null_if_empty(const char *text)
{
    return text != NULL && text[0] != '\0' ? text : NULL;
}

int compare_texts(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

void lower_case(char *text)
{
    for (; *text != '\0'; text++)
        *text = (char)tolower((unsigned char)*text);
}

void hex_write(char *to, const void *bytes, size_t size)
{
    static const char digits[] = "0123456789abcdef";
    for (const unsigned char *from = bytes; size > 0; size--, from++) {
        *to++ = digits[*from >> 4];
        *to++ = digits[*from & 0xf];
    }
    *to = '\0';
}

size_t utf8_char_length(struct span span)
{
    static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
    if (span.len == 0)
        return 0;
    unsigned char lead = (unsigned char)span.ptr[0];
    if (lead < 0x80)
        return 1;
    size_t len = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    if (lead < 0xc0 || lead > 0xf4 || span.len < len)
        return 0;
    uint32_t code = lead & (0x7fU >> len);
    for (size_t i = 1; i < len; i++) {
        if (((unsigned char)span.ptr[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | ((unsigned char)span.ptr[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= least[len] && code <= 0x10ffff && !surrogate ? len : 0;
}

unsigned utf8_code_point(struct span character)
{
    unsigned point = (unsigned char)character.ptr[0];
    if (character.len > 1)
        point &= 0x7fU >> character.len;
    for (size_t i = 1; i < character.len; i++)
        point = point << 6 | ((unsigned char)character.ptr[i] & 0x3fU);
    return point;
}

bool span_is_utf8(struct span span)
{
    for (size_t len; (len = utf8_char_length(span)) > 0;)
        span = span_skip(span, len);
    return span.len == 0;
}

void utf8_scrub(char *text)
{
    for (size_t at = 0, end = strlen(text); at < end;) {
        size_t len = utf8_char_length((struct span){ text + at, end - at });
        if (len == 0)
            text[at++] = '?';
        at += len;
    }
}
