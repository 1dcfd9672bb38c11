#include "proto/mime_header.h"

#include <string.h>

#include "proto/header.h"

/* Takes the word at the front, past white space and a comment. */
static struct span take_token(struct span *rest)
{
    *rest = span_trim(*rest);
    if (span_starts(*rest, "(")) {
        span_cut(rest, ')');
        *rest = span_trim(*rest);
    }
    size_t len = 0;
    while (len < rest->len && strchr(" \t\r\n;(", rest->ptr[len]) == NULL)
        len++;
    struct span token = span_head(*rest, len);
    *rest = span_skip(*rest, len);
    return token;
}

static enum mime_encoding encoding_named(struct span value)
{
    struct span name = take_token(&value);
    if (span_is(name, "base64"))
        return MIME_BASE64;
    if (span_is(name, "quoted-printable"))
        return MIME_QUOTED_PRINTABLE;
    /* The spellings "7-bit" and "8bits" are about too. */
    bool unencoded = name.len == 0 || span_starts(name, "7") || span_starts(name, "8") ||
                     span_is(name, "binary");
    return unencoded ? MIME_UNENCODED : MIME_UNKNOWN_ENCODING;
}

struct mime_header mime_header_read(struct span header)
{
    struct mime_header read = { 0 };
    for (struct header_field field; header_next(&header, &field);) {
        if (span_is(field.name, "content-type") && read.type.len == 0) {
            read.type = take_token(&field.value);
            read.parameters = field.value;
        } else if (span_is(field.name, "content-transfer-encoding") &&
                   read.encoding == MIME_UNENCODED) {
            read.encoding = encoding_named(field.value);
        } else {
            read.has_signature |= header_is_signature(field.name);
        }
    }
    return read;
}

/* out may be NULL. */
static void take_quoted(struct span *rest, struct buf *out)
{
    size_t at = 1;
    for (; at < rest->len && rest->ptr[at] != '"'; at++) {
        at += rest->ptr[at] == '\\' && at + 1 < rest->len;
        if (out != NULL && rest->ptr[at] != '\r' && rest->ptr[at] != '\n')
            buf_append_byte(out, rest->ptr[at]);
    }
    *rest = span_skip(*rest, at + 1);
}

void mime_header_append_parameter(const struct mime_header *header, const char *parameter,
                                  struct buf *out)
{
    for (struct span rest = header->parameters; rest.len > 0;) {
        struct span name = span_trim(span_cut(&rest, '='));
        size_t start = name.len;
        while (start > 0 && strchr(" \t\n;)", name.ptr[start - 1]) == NULL)
            start--;
        bool wanted = span_is(span_skip(name, start), parameter);
        rest = span_trim(rest);
        if (span_starts(rest, "\""))
            take_quoted(&rest, wanted ? out : NULL);
        else if (wanted)
            buf_append(out, take_token(&rest));
        if (wanted)
            return;
    }
}

void mime_header_set_quoted_printable(struct buf *header, bool is_message)
{
    struct buf changed = { 0 };
    struct span rest = buf_peek(header);
    for (struct header_field field; header_next(&rest, &field);) {
        if (!span_is(field.name, "content-transfer-encoding")) {
            buf_append(&changed, field.line);
            buf_append(&changed, SPAN("\r\n"));
        }
    }
    if (is_message && header_count(buf_peek(header), "mime-version") == 0)
        buf_append(&changed, SPAN("MIME-Version: 1.0\r\n"));
    buf_append(&changed, SPAN("Content-Transfer-Encoding: quoted-printable\r\n"));
    buf_free(header);
    *header = changed;
}
