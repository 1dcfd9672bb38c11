#include "proto/spf.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>

#include "base/alloc.h"

static const char version[] = "v=spf1";

static const char *const mechanisms[] = {
    [SPF_ALL] = "all", [SPF_INCLUDE] = "include", [SPF_A] = "a",     [SPF_MX] = "mx",
    [SPF_PTR] = "ptr", [SPF_IP4] = "ip4",         [SPF_IP6] = "ip6", [SPF_EXISTS] = "exists",
};

bool spf_is_record(struct span text)
{
    return span_is(span_cut(&text, ' '), version);
}

struct span spf_terms(struct span record)
{
    return span_skip(record, strlen(version));
}

static bool has_macro(struct span text)
{
    return text.len > 0 && memchr(text.ptr, '%', text.len) != NULL;
}

/* The grammar only says how a name ends: in a dot and a label that is not a number. */
static bool is_domain(struct span name)
{
    if (has_macro(name))
        return true;
    if (name.len > 0 && name.ptr[name.len - 1] == '.')
        name.len--;
    size_t start = name.len;
    bool is_number = true;
    for (; start > 0 && name.ptr[start - 1] != '.'; start--) {
        unsigned char c = (unsigned char)name.ptr[start - 1];
        if (!isalnum(c) && c != '-')
            return false;
        is_number &= isdigit(c) != 0;
    }
    return start > 0 && !is_number && name.ptr[start] != '-' && name.ptr[name.len - 1] != '-';
}

static bool is_address(struct span text, int family)
{
    char copy[INET6_ADDRSTRLEN];
    struct in6_addr address;
    return span_copy(copy, sizeof copy, text) && inet_pton(family, copy, &address) == 1;
}

/* Takes the mark and a number off the end of *text, if it ends so. False for a bad number. */
static bool take_length(struct span *text, const char *mark, unsigned *length)
{
    size_t start = text->len;
    while (start > 0 && isdigit((unsigned char)text->ptr[start - 1]))
        start--;
    if (start < strlen(mark) || !span_starts(span_skip(*text, start - strlen(mark)), mark))
        return true;
    struct span digits = span_skip(*text, start);
    uint64_t number;
    if (!span_to_u64(digits, &number) || number > *length || (digits.len > 1 && *digits.ptr == '0'))
        return false;
    *length = (unsigned)number;
    text->len = start - strlen(mark);
    return true;
}

static bool take_lengths(struct span *argument, struct spf_term *term)
{
    if (term->kind == SPF_A || term->kind == SPF_MX)
        return take_length(argument, "//", &term->prefix6) &&
               take_length(argument, "/", &term->prefix4);
    if (term->kind == SPF_IP4 || term->kind == SPF_IP6)
        return take_length(argument, "/", term->kind == SPF_IP4 ? &term->prefix4 : &term->prefix6);
    return true;
}

static bool read_argument(struct span argument, struct spf_term *term)
{
    enum spf_kind kind = term->kind;
    if (!take_lengths(&argument, term))
        return false;
    if (argument.len == 0)
        return kind == SPF_ALL || kind == SPF_A || kind == SPF_MX || kind == SPF_PTR;
    if (kind == SPF_ALL || argument.ptr[0] != ':')
        return false;
    term->target = span_skip(argument, 1);
    if (kind == SPF_IP4 || kind == SPF_IP6)
        return is_address(term->target, kind == SPF_IP4 ? AF_INET : AF_INET6);
    return is_domain(term->target);
}

static struct span name_of(struct span text)
{
    size_t len = 0;
    while (len < text.len &&
           (isalnum((unsigned char)text.ptr[len]) || strchr("-_.", text.ptr[len]) != NULL))
        len++;
    return span_head(text, len > 0 && isalpha((unsigned char)text.ptr[0]) ? len : 0);
}

static bool read_term(struct span text, struct spf_term *term)
{
    struct span name = name_of(text);
    if (name.len > 0 && span_starts(span_skip(text, name.len), "=")) {
        term->kind = span_is(name, "redirect") ? SPF_REDIRECT : SPF_OTHER_MODIFIER;
        term->target = span_skip(text, name.len + 1);
        return (term->kind != SPF_REDIRECT && !span_is(name, "exp")) || is_domain(term->target);
    }
    if (strchr("+-~?", text.ptr[0]) != NULL) {
        term->qualifier = text.ptr[0];
        text = span_skip(text, 1);
        name = name_of(text);
    }
    for (size_t i = 0; i < COUNT_OF(mechanisms); i++) {
        if (span_is(name, mechanisms[i])) {
            term->kind = (enum spf_kind)i;
            return read_argument(span_skip(text, name.len), term);
        }
    }
    return false;
}

bool spf_next(struct span *terms, struct spf_term *term)
{
    struct span text = { 0 };
    while (text.len == 0 && terms->len > 0)
        text = span_cut(terms, ' ');
    if (text.len == 0)
        return false;
    *term = (struct spf_term){ .text = text, .qualifier = '+', .prefix4 = 32, .prefix6 = 128 };
    if (!span_is_visible(text) || !read_term(text, term))
        term->kind = SPF_MALFORMED;
    term->has_macro = has_macro(term->target);
    return true;
}

struct span spf_find_bad_term(struct span record)
{
    unsigned redirects = 0, explanations = 0;
    struct spf_term term;
    for (struct span terms = spf_terms(record); spf_next(&terms, &term);) {
        redirects += term.kind == SPF_REDIRECT;
        explanations += span_starts(term.text, "exp=");
        if (term.kind == SPF_MALFORMED || redirects > 1 || explanations > 1)
            return term.text;
    }
    return (struct span){ 0 };
}
