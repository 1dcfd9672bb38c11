/* server/ctl/sendmail/header.c - the recipients in a header, and the changes that it needs. */
#include <string.h>

#include "proto/address.h"
#include "proto/address_list.h"
#include "proto/header.h"
#include "proto/header_encode.h"
#include "server/ctl/sendmail/sendmail.h"

static bool is_resent(struct span name)
{
    return span_starts(name, "Resent-");
}

static struct span without_resent(struct span name)
{
    return is_resent(name) ? span_skip(name, strlen("Resent-")) : name;
}

static bool names_recipients(struct span name)
{
    name = without_resent(name);
    return span_is(name, "To") || span_is(name, "Cc") || span_is(name, "Bcc");
}

static bool names_addresses(struct span name)
{
    struct span kind = without_resent(name);
    return names_recipients(name) || span_is(kind, "From") || span_is(kind, "Sender") ||
           span_is(kind, "Reply-To");
}

/* A message that is sent on goes only to its new recipients. */
void header_list_recipients(struct span header, struct buf *lists)
{
    struct header_field field;
    bool resent = false;
    for (struct span rest = header; header_next(&rest, &field);)
        resent |= names_recipients(field.name) && is_resent(field.name);
    for (struct span rest = header; header_next(&rest, &field);) {
        if (names_recipients(field.name) && is_resent(field.name) == resent) {
            buf_append(lists, field.value);
            buf_append_byte(lists, '\0');
        }
    }
}

static bool is_bare_name(struct span address, const char *domain)
{
    struct buf whole = { 0 }, stored = { 0 };
    buf_printf(&whole, "%.*s@%s", SPAN_ARG(address), domain);
    bool is_bare = memchr(address.ptr, '@', address.len) == NULL &&
                   address_store(buf_peek(&whole), false, &stored) == NULL;
    buf_free(&whole);
    buf_free(&stored);
    return is_bare;
}

static void append_qualified(const struct header_field *field, const char *domain, struct buf *out)
{
    struct span unwritten = field->line, rest = field->value, address;
    while (address_list_next_or_name(&rest, &address)) {
        if (!is_bare_name(address, domain))
            continue;
        size_t len = (size_t)(address.ptr - unwritten.ptr) + address.len;
        buf_append(out, span_head(unwritten, len));
        buf_printf(out, "@%s", domain);
        unwritten = span_skip(unwritten, len);
    }
    buf_append(out, unwritten);
}

static void append_name(const char *given, struct buf *out)
{
    char *name = xstrdup(given);
    utf8_scrub(name);
    struct buf phrase = { 0 };
    header_encode_name(span_of(name), &phrase);
    /* An encoded word gets a line of its own, to keep within RFC 2047's 76 characters. */
    for (struct span rest = buf_peek(&phrase); rest.len > 0;) {
        buf_append(out, span_cut(&rest, ' '));
        buf_append_text(out, span_is_ascii(span_of(name)) ? " " : "\r\n ");
    }
    buf_free(&phrase);
    free(name);
}

void header_prepare(struct span header, const char *domain, const char *author,
                    const char *full_name, struct buf *out)
{
    if (header_count(header, "From") == 0) {
        buf_append_text(out, "From: ");
        if (full_name != NULL && full_name[0] != '\0')
            append_name(full_name, out);
        buf_printf(out, "<%s>\r\n", author);
    }
    for (struct header_field field; header_next(&header, &field);) {
        if (span_is(without_resent(field.name), "Bcc"))
            continue;
        if (names_addresses(field.name))
            append_qualified(&field, domain, out);
        else
            buf_append(out, field.line);
        buf_append_text(out, "\r\n");
    }
}
