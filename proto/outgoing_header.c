#include "proto/outgoing_header.h"

#include <string.h>

#include "proto/address.h"
#include "proto/header.h"
#include "proto/line_length.h"

/* Three words on one line stay under 998 bytes, and so does the longest address that is stored. */
enum { WORD_LIMIT = 255, FOLD_AFTER = 200 };

static bool is_set(const char *text)
{
    return text != NULL && text[0] != '\0';
}

static bool is_special(unsigned char c)
{
    return c == '(' || c == ')' || c == '<' || c == '>' || c == ';' || c == '\\' || c == '"';
}

/* Nothing in it can end a line, a comment or a clause, or make the header need SMTPUTF8. */
static void append_word(struct buf *out, const char *text)
{
    struct span word = span_head(span_of(text), WORD_LIMIT);
    char *to = buf_reserve(out, word.len);
    for (size_t i = 0; i < word.len; i++) {
        unsigned char c = (unsigned char)word.ptr[i];
        to[i] = (char)(c <= ' ' || c >= 0x7f || is_special(c) ? '?' : c);
    }
    buf_commit(out, word.len);
}

static void append_clause(struct buf *out, const char *before, const char *word, const char *after)
{
    buf_append_text(out, before);
    append_word(out, word);
    buf_append_text(out, after);
}

static void append_recipient(struct buf *out, const char *recipient)
{
    struct span address = span_head(span_of(recipient), ADDRESS_LIMIT);
    char *to = buf_reserve(out, address.len);
    for (size_t i = 0; i < address.len; i++)
        to[i] = (char)((unsigned char)address.ptr[i] < ' ' ? '?' : address.ptr[i]);
    buf_commit(out, address.len);
}

static void append_address_literal(struct buf *out, const char *address)
{
    append_clause(out, strchr(address, ':') != NULL ? "[IPv6:" : "[", address, "]");
}

/* A person's machine and login are private. An HTTP caller names its own user's address. */
static bool is_private(const struct received *received)
{
    bool by_http = span_is(span_of(received->protocol), "HTTP");
    return !received->shows_user &&
           (is_set(received->user) || (by_http && is_set(received->origin)));
}

/* RFC 5321 4.4: the name that the client gave, then in a comment its PTR name and its address. */
static void append_source(const struct received *received, struct buf *out)
{
    buf_append_text(out, " from ");
    if (is_set(received->helo))
        append_word(out, received->helo);
    else if (is_set(received->origin))
        append_address_literal(out, received->origin);
    else
        buf_append_text(out, "localhost");
    if (is_set(received->origin)) {
        buf_append_text(out, " (");
        /* With no PTR name, the stored host is the address in brackets. */
        if (is_set(received->origin_host) && received->origin_host[0] != '[')
            append_clause(out, "", received->origin_host, " ");
        append_address_literal(out, received->origin);
        buf_append_byte(out, ')');
    }
    if (is_set(received->user))
        append_clause(out, "\r\n (Authenticated sender: ", received->user, ")");
    buf_append_text(out, "\r\n");
}

/* The operator's own text, which may be several words. */
static void append_product(struct buf *out, const char *product)
{
    size_t start = buf_len(out);
    append_word(out, product);
    for (size_t i = 0; start + i < buf_len(out); i++)
        if (product[i] == ' ')
            out->data[out->start + start + i] = ' ';
}

/* Makes room for three more words. */
static void fold_if_long(struct buf *out, size_t line_start)
{
    if (buf_len(out) - line_start > FOLD_AFTER)
        buf_append_text(out, "\r\n");
}

static void append_received(const struct received *received, struct buf *out)
{
    buf_append_text(out, "Received:");
    if (!is_private(received))
        append_source(received, out);
    size_t by_line = buf_len(out);
    append_clause(out, " by ", received->by, " (");
    append_product(out, received->product);
    buf_append_byte(out, ')');
    fold_if_long(out, by_line);
    append_clause(out, " with ", is_set(received->protocol) ? received->protocol : "SMTP", "");
    append_clause(out, " id ", received->id, "");
    if (is_set(received->seq))
        append_clause(out, ".", received->seq, "");
    if (is_set(received->recipient)) {
        buf_append_text(out, "\r\n for <");
        append_recipient(out, received->recipient);
        buf_append_byte(out, '>');
    }
    if (is_set(received->tls_version)) {
        append_clause(out, "\r\n (version=", received->tls_version, "");
        append_clause(out, " cipher=", received->tls_cipher, ")");
    }
    char date[HEADER_DATE_SIZE];
    header_format_date(date, received->arrival_ms);
    buf_append_text(out, ";\r\n ");
    buf_append_text(out, date);
    buf_append_text(out, "\r\n");
}

static bool has_field(struct span header, const char *name)
{
    return header_find(header, name, &(struct header_field){ 0 });
}

void outgoing_header_write(const struct outgoing_header *header, struct span stored,
                           struct buf *out)
{
    if (header->add_to && !has_field(stored, "To") && !has_field(stored, "Cc") &&
        !has_field(stored, "Bcc") && !header_signs(stored, "To")) {
        buf_append_text(out, "To: ");
        append_recipient(out, header->received.recipient);
        buf_append_text(out, "\r\n");
    }
    append_received(&header->received, out);
    header_fold(stored, out); /* A hook or another program may have left a long line. */
    if (header->add_mime_version && !has_field(stored, "MIME-Version") &&
        (has_field(stored, "Content-Type") || has_field(stored, "Content-Transfer-Encoding") ||
         has_field(stored, "Content-Disposition")) &&
        !header_signs(stored, "MIME-Version"))
        buf_append_text(out, "MIME-Version: 1.0\r\n");
}
