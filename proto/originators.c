#include "proto/originators.h"

#include <string.h>

#include "proto/address.h"
#include "proto/address_list.h"
#include "proto/header.h"

#define BAD_DOMAIN "A sender's domain is not a valid name"
#define NO_ADDRESS "An entry of From or Sender has no address"
#define UNBALANCED "The quotes or brackets in From or Sender do not match"
#define BLANKS " \t\r\n"
#define PUNCTUATION "()<>[],:;@\\\""

/* One field's value. An entry is what stands between two commas. */
struct reading {
    struct span rest;
    struct buf *domains;
    bool is_final;
    size_t addresses;
    struct entry {
        bool has_text, has_address, in_brackets;
        bool has_encoded_word; /* In what would be the local part of an address. */
        bool has_loose_at;     /* As in "Tea @ Home", which only a name may have. */
    } entry;
};

const char *originators_add_domain(struct buf *domains, struct span domain)
{
    struct buf stored = { 0 };
    bool valid = domain.len > 0 && address_store_domain(domain, &stored), known = false;
    for (struct span rest = buf_peek(domains); rest.len > 0 && !known;)
        known = span_equal(span_cut(&rest, ' '), buf_peek(&stored));
    bool fits = known || buf_len(domains) + buf_len(&stored) < ORIGINATOR_DOMAINS_BYTES;
    if (valid && fits && !known) {
        buf_append(domains, buf_peek(&stored));
        buf_append_byte(domains, ' ');
    }
    buf_free(&stored);
    return !valid ? BAD_DOMAIN : fits ? NULL : "From and Sender name too many domains";
}

static bool opens_with(struct span text, const char *set)
{
    return text.len > 0 && strchr(set, text.ptr[0]) != NULL;
}

/* Takes the comment or quoted string that opens *rest. False if it has no end. */
static bool skip_enclosed(struct span *rest)
{
    char closer = rest->ptr[0] == '(' ? ')' : '"';
    size_t depth = 1, at = 1;
    for (; at < rest->len && depth > 0; at++) {
        if (rest->ptr[at] == '\\')
            at++;
        else if (rest->ptr[at] == closer)
            depth--;
        else if (rest->ptr[at] == '(' && closer == ')')
            depth++;
    }
    *rest = span_skip(*rest, at);
    return depth == 0;
}

static bool skip_blanks_and_comments(struct span *rest)
{
    while (opens_with(*rest, BLANKS "(")) {
        if (rest->ptr[0] != '(')
            *rest = span_skip(*rest, 1);
        else if (!skip_enclosed(rest))
            return false;
    }
    return true;
}

static struct span take_word(struct span *rest)
{
    struct span word = *rest;
    while (rest->len > 0 && !opens_with(*rest, BLANKS PUNCTUATION))
        *rest = span_skip(*rest, 1);
    word.len -= rest->len;
    return word;
}

static bool holds_encoded_word(struct span text)
{
    return text.len > 0 && memmem(text.ptr, text.len, "=?", 2) != NULL;
}

/* The obsolete syntax lets a domain go on behind a blank or a comment, where many readers stop. */
static const char *read_domain(struct reading *reading)
{
    struct entry *entry = &reading->entry;
    if (!skip_blanks_and_comments(&reading->rest))
        return UNBALANCED;
    struct span domain = take_word(&reading->rest);
    if (!skip_blanks_and_comments(&reading->rest))
        return UNBALANCED;
    if (opens_with(reading->rest, ".["))
        return BAD_DOMAIN;
    if (!entry->in_brackets && span_is_ascii(domain) && !span_has_any(domain, ".") &&
        !reading->is_final) {
        entry->has_loose_at = true;
        return NULL;
    }
    if (entry->has_encoded_word)
        return "An address in From or Sender holds an encoded word";
    if (reading->rest.len > 0 && !opens_with(reading->rest, "<>,;:"))
        return "Text follows an address in From or Sender; put quotes around a name";
    entry->has_address = true;
    reading->addresses++;
    return originators_add_domain(reading->domains, domain);
}

static const char *end_entry(struct reading *reading)
{
    struct entry ended = reading->entry;
    reading->entry = (struct entry){ 0 };
    if (ended.has_loose_at && !ended.has_address)
        return BAD_DOMAIN;
    if (!reading->is_final)
        return NULL;
    return ended.in_brackets                      ? UNBALANCED
           : ended.has_text && !ended.has_address ? NO_ADDRESS
                                                  : NULL;
}

static const char *read_punctuation(struct reading *reading, char mark)
{
    struct entry *entry = &reading->entry;
    bool was_in_brackets = entry->in_brackets;
    switch (mark) {
    case '@':
        return read_domain(reading);
    case '<':
        *entry = (struct entry){ .has_text = true, .in_brackets = true };
        return reading->is_final && was_in_brackets ? UNBALANCED : NULL;
    case '>':
        entry->in_brackets = false;
        return reading->is_final && !entry->has_address ? NO_ADDRESS : NULL;
    case ':':
        /* What came before was a group's name or a route. */
        *entry = (struct entry){ .in_brackets = was_in_brackets };
        return NULL;
    case ',':
    case ';':
        return end_entry(reading);
    case '[':
        /* A reader that takes this for a literal would not see a quote or a comment open in it. */
        for (struct span ahead = reading->rest; !opens_with(ahead, "][");
             ahead = span_skip(ahead, 1))
            if (ahead.len == 0 || opens_with(ahead, "\"("))
                return reading->is_final ? UNBALANCED : NULL;
        return NULL;
    case '\\':
        return reading->is_final && opens_with(reading->rest, "\"(") ? UNBALANCED : NULL;
    default:
        return NULL;
    }
}

static const char *read_token(struct reading *reading)
{
    struct span token = reading->rest;
    if (token.ptr[0] != '"' && opens_with(token, PUNCTUATION)) {
        reading->rest = span_skip(token, 1);
        return read_punctuation(reading, token.ptr[0]);
    }
    if (token.ptr[0] != '"')
        take_word(&reading->rest);
    else if (!skip_enclosed(&reading->rest))
        return UNBALANCED;
    token.len -= reading->rest.len;
    reading->entry.has_text = true;
    reading->entry.has_encoded_word |= holds_encoded_word(token);
    return NULL;
}

static bool has_stray_control(struct span value)
{
    for (size_t i = 0; i < value.len; i++) {
        unsigned char byte = (unsigned char)value.ptr[i];
        if (byte == 0 || ((byte < ' ' || byte == 0x7f) && strchr(BLANKS, byte) == NULL))
            return true;
    }
    return false;
}

static const char *read_field(struct buf *domains, struct span value, bool is_final)
{
    struct reading reading = { .rest = value, .domains = domains, .is_final = is_final };
    const char *fault = has_stray_control(value) ? "From or Sender holds a control byte" : NULL;
    while (fault == NULL && reading.rest.len > 0) {
        if (!skip_blanks_and_comments(&reading.rest))
            fault = UNBALANCED;
        else if (reading.rest.len > 0)
            fault = read_token(&reading);
    }
    if (fault == NULL)
        fault = end_entry(&reading);
    if (fault == NULL && is_final && reading.addresses == 0)
        fault = NO_ADDRESS;
    /* Signing picks its key with this reader, so what it finds counts too. */
    for (struct span address; fault == NULL && is_final && address_list_next(&value, &address);)
        if (address_domain(address).len > 0)
            fault = originators_add_domain(domains, address_domain(address));
    return fault;
}

static const char *read_header(struct buf *domains, struct span header, bool is_final)
{
    const char *fault = NULL;
    bool has_from = false;
    for (struct header_field field; fault == NULL && header_next(&header, &field);) {
        bool is_from = span_is(field.name, "from");
        has_from |= is_from;
        if (is_from || (span_is(field.name, "sender") && field.value.len > 0))
            fault = read_field(domains, field.value, is_final);
    }
    return fault == NULL && is_final && !has_from ? "The message has no From field" : fault;
}

const char *originators_add_received(struct buf *domains, struct span header)
{
    return read_header(domains, header, false);
}

/* A next hop may take a bare CR for a line's end, and so find one more field behind it. */
static bool has_bare_cr(struct span header)
{
    for (span_cut(&header, '\r'); header.len > 0; span_cut(&header, '\r'))
        if (header.ptr[0] != '\n')
            return true;
    return false;
}

const char *originators_add_final(struct buf *domains, struct span header)
{
    return has_bare_cr(header) ? "The header holds a bare CR" : read_header(domains, header, true);
}
