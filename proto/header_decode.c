#include "proto/header_decode.h"

#include <iconv.h>
#include <string.h>

#include "base/base64.h"
#include "base/hex.h"
#include "proto/mime_library.h"

enum {
    WORD_LIMIT = 1000,
    CHARSET_SIZE = 41,
    UTF8_GROWTH = 4,
    ENCODED_GROWTH = 8,
    MOST_WORDS_JOINED = 8
};

/* Windows labels its own, larger charsets with the names of the standards that they grew from. */
static const struct {
    const char *labelled, *written;
} wider_charsets[] = {
    { "iso-8859-1", "CP1252" }, { "latin1", "CP1252" },
    { "iso-8859-9", "CP1254" }, { "tis-620", "CP874" },
    { "shift-jis", "CP932" },   { "sjis", "CP932" },
    { "x-sjis", "CP932" },      { "iso-2022-jp", "ISO-2022-JP-3" },
    { "euc-kr", "CP949" },      { "gbk", "GB18030" },
    { "x-gbk", "GB18030" },
};

static bool decode_q(struct span text, struct buf *out)
{
    for (size_t at = 0; at < text.len; at++) {
        char c = text.ptr[at];
        if (c == '=') {
            int byte = hex_byte(span_skip(text, at + 1));
            if (byte < 0)
                return false;
            c = (char)byte;
            at += 2;
        } else if (c == '_') {
            c = ' ';
        }
        buf_append_byte(out, c);
    }
    return true;
}

void charsets_load_common(void)
{
    static const char *const names[] = { "iso-8859-1",    "iso-8859-2",   "iso-8859-15",
                                         "iso-8859-8",    "windows-1250", "windows-1251",
                                         "windows-1252",  "koi8-r",       "utf-7",
                                         "iso-2022-jp-3", "cp932",        "euc-jp",
                                         "cp949",         "gb18030",      "gbk",
                                         "big5" };
    static iconv_t volatile held[COUNT_OF(names)]; /* An open converter keeps its module loaded. */
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (held[i] == NULL)
            held[i] = iconv_open("UTF-8", names[i]);
}

static bool convert(const char *name, struct span bytes, struct buf *out)
{
    iconv_t converter = iconv_open("UTF-8", name);
    if ((intptr_t)converter == -1)
        return false;
    size_t room = bytes.len * UTF8_GROWTH;
    char *from = (char *)bytes.ptr;
    char *to = buf_reserve(out, room);
    size_t left = room;
    /* Some converters hold the last letter back, in case an accent follows. */
    bool good = iconv(converter, &from, &bytes.len, &to, &left) != (size_t)-1 &&
                iconv(converter, NULL, NULL, &to, &left) != (size_t)-1;
    iconv_close(converter);
    buf_commit(out, good ? room - left : 0);
    return good;
}

/* UTF-8 passes unchecked, as some programs cut a character between two words. */
bool charset_to_utf8(struct span charset, struct span bytes, struct buf *out)
{
    char label[CHARSET_SIZE];
    charset = span_cut(&charset, '*'); /* A language may follow (RFC 2231 5). */
    if (span_is(charset, "utf-8") || bytes.len == 0) {
        buf_append(out, bytes);
        return true;
    }
    if (charset.len == 0 || !span_is_visible(charset) || !span_copy(label, sizeof label, charset))
        return false;
    const char *name = mime_charset_name(label);
    for (size_t i = 0; i < COUNT_OF(wider_charsets); i++)
        if (span_is(span_of(name), wider_charsets[i].labelled) &&
            convert(wider_charsets[i].written, bytes, out))
            return true;
    return (name[0] != '\0' && convert(name, bytes, out)) || convert(label, bytes, out);
}

/* If an encoded word opens *text, appends its bytes and moves *text past it. */
static bool take_word(struct span *text, struct span *charset, struct buf *bytes)
{
    if (!span_starts(*text, "=?"))
        return false;
    struct span rest = span_skip(span_head(*text, WORD_LIMIT), 2);
    *charset = span_cut(&rest, '?');
    struct span encoding = span_cut(&rest, '?');
    struct span encoded = span_cut(&rest, '?');
    bool good = span_starts(rest, "=") &&
                (span_is(encoding, "B") ? encoded.len % 4 == 0 && base64_decode(encoded, bytes)
                                        : span_is(encoding, "Q") && decode_q(encoded, bytes));
    if (good)
        *text = span_skip(*text, (size_t)(rest.ptr + 1 - text->ptr));
    return good;
}

/* If an encoded word opens text, appends what it says and returns its length. Some programs cut a
 * character between two words, so one that cannot be converted is joined with those after it. */
static size_t decode_word(struct span text, struct buf *out)
{
    struct span rest = text, charset, next_charset;
    struct buf bytes = { 0 };
    bool good = take_word(&rest, &charset, &bytes);
    for (int words = 1; good && !charset_to_utf8(charset, buf_peek(&bytes), out); words++) {
        while (rest.len > 0 && span_has_any(span_head(rest, 1), " \t\r\n"))
            rest = span_skip(rest, 1);
        good = words < MOST_WORDS_JOINED && take_word(&rest, &next_charset, &bytes) &&
               span_equal(charset, next_charset);
    }
    buf_free(&bytes);
    return good ? text.len - rest.len : 0;
}

void header_decode(struct span value, struct buf *out)
{
    struct buf word = { 0 };
    size_t word_end = SIZE_MAX; /* In out, while only blanks have followed an encoded word. */
    while (value.len > 0) {
        buf_clear(&word);
        size_t length = decode_word(value, &word);
        char c = value.ptr[0];
        if (length > 0) {
            if (word_end != SIZE_MAX)
                buf_truncate(out, word_end);
            buf_append(out, buf_peek(&word));
            word_end = buf_len(out);
        } else if (c != '\r' && c != '\n') {
            buf_append_byte(out, c);
            if (c != ' ' && c != '\t')
                word_end = SIZE_MAX;
        }
        value = span_skip(value, length > 0 ? length : 1);
    }
    buf_free(&word);
}

static struct span whole_characters(struct span text, size_t limit)
{
    size_t end = limit;
    while (end < text.len && end > 0 && limit - end < 3 && (text.ptr[end] & 0xc0) == 0x80)
        end--;
    return span_head(text, end);
}

void header_show(struct span value, size_t limit, struct buf *out)
{
    struct buf converted = { 0 };
    size_t start = buf_len(out);
    value = whole_characters(value, ENCODED_GROWTH * limit);
    if (!span_is_utf8(value) && convert("CP1252", value, &converted))
        value = buf_peek(&converted);
    header_decode(value, out);
    buf_truncate(out, start + whole_characters(span_skip(buf_peek(out), start), limit).len);
    buf_free(&converted);
}

void header_show_author(struct span value, size_t limit, struct buf *out)
{
    const char *bracket = value.len > 0 ? memrchr(value.ptr, '<', value.len) : NULL;
    struct span name = span_head(value, bracket != NULL ? (size_t)(bracket - value.ptr) : 0);
    struct span address = span_skip(value, name.len);
    size_t start = buf_len(out);
    header_show(name, limit > address.len ? limit - address.len : 0, out);
    header_show(address, limit - (buf_len(out) - start), out);
}

void header_decode_name(struct span before, struct buf *out)
{
    struct buf name = { 0 };
    bool quoted = false;
    bool bracketed = false;
    size_t comments = 0;
    for (size_t at = 0; at < before.len; at++) {
        char c = before.ptr[at];
        if (c == '\\' && (quoted || comments > 0)) {
            at++;
            if (quoted && at < before.len)
                buf_append_byte(&name, before.ptr[at]);
        } else if (comments > 0 || (c == '(' && !quoted)) {
            comments = comments + (c == '(') - (c == ')');
        } else if (c == '"') {
            quoted = !quoted;
        } else if (!quoted && (c == '<' || c == '>')) {
            bracketed = c == '<';
        } else if (!quoted && !bracketed && (c == ',' || c == ':' || c == ';')) {
            buf_clear(&name);
        } else if (!bracketed) {
            buf_append_byte(&name, c);
        }
    }
    header_decode(span_trim(buf_peek(&name)), out);
    buf_free(&name);
}
