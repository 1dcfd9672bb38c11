#include "proto/address_list.h"

#include <string.h>

static bool is_one_of(char c, const char *set)
{
    return c != '\0' && strchr(set, c) != NULL;
}

/* The length of the comment, quoted string or literal that opens text. Only comments nest. */
static size_t enclosed_length(struct span text, char closer)
{
    size_t depth = 1;
    for (size_t at = 1; at < text.len; at++) {
        if (text.ptr[at] == '\\')
            at++;
        else if (closer == ')' && text.ptr[at] == '(')
            depth++;
        else if (text.ptr[at] == closer && --depth == 0)
            return at + 1;
    }
    return text.len;
}

/* Takes a run of text up to a blank, a comment or punctuation. */
static struct span take_word(struct span *rest, bool *has_at)
{
    struct span word = *rest;
    while (rest->len > 0 && !is_one_of(rest->ptr[0], " \t\r\n(<>,:;")) {
        char c = rest->ptr[0];
        bool encloses = c == '"' || (c == '[' && *has_at);
        *has_at |= c == '@';
        *rest = span_skip(*rest, encloses ? enclosed_length(*rest, c == '"' ? '"' : ']') : 1);
    }
    word.len -= rest->len;
    return word;
}

/* Takes one entry with its separator. Angle brackets beat a name that looks like an address.
 * *words runs from the first to the last word that stands where an address would. */
static struct span take_entry(struct span *rest, struct span *words)
{
    enum { BEFORE_BRACKETS, IN_BRACKETS, AFTER_BRACKETS } place = BEFORE_BRACKETS;
    struct span address = { 0 };
    *words = address;
    while (rest->len > 0) {
        bool has_at = false;
        struct span word = take_word(rest, &has_at);
        if (has_at && word.ptr[0] != '@' && address.len == 0 && place != AFTER_BRACKETS)
            address = word;
        if (word.len > 0 && place != AFTER_BRACKETS) {
            const char *start = words->len > 0 ? words->ptr : word.ptr;
            *words = (struct span){ start, (size_t)(word.ptr - start) + word.len };
        }
        if (rest->len == 0)
            break;
        char c = rest->ptr[0];
        *rest = span_skip(*rest, c == '(' ? enclosed_length(*rest, ')') : 1);
        if ((c == ',' || c == ';') && place != IN_BRACKETS)
            break;
        if ((c == '<' || c == ':') && place != AFTER_BRACKETS)
            address.len = words->len = 0;
        if (c == '<' && place == BEFORE_BRACKETS)
            place = IN_BRACKETS;
        if (c == '>' && place == IN_BRACKETS)
            place = AFTER_BRACKETS;
    }
    return address;
}

static bool find_next(struct span *rest, struct span *address, bool or_name)
{
    while (rest->len > 0) {
        struct span words;
        *address = take_entry(rest, &words);
        if (address->len == 0 && or_name)
            *address = words;
        if (address->len > 0)
            return true;
    }
    return false;
}

bool address_list_next(struct span *rest, struct span *address)
{
    return find_next(rest, address, false);
}

bool address_list_next_or_name(struct span *rest, struct span *address)
{
    return find_next(rest, address, true);
}
