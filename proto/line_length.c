#include "proto/line_length.h"

#include <string.h>

#include "proto/header.h"
#include "proto/header_decode.h"
#include "proto/header_encode.h"

enum {
    ENCODED_SUBJECT_LIMIT = 64 << 10,
    SIGNATURES_LIMIT = 16 << 10,
};

/* Every body passes here, so it leaps to the last line end within reach of each line's start. */
bool lines_fit(size_t *column, struct span bytes)
{
    while (bytes.len > 0) {
        struct span reach = span_head(bytes, LINE_LIMIT + 2 - *column);
        const char *end = memrchr(reach.ptr, '\n', reach.len);
        if (end == NULL) {
            *column += bytes.len;
            return *column - (bytes.ptr[bytes.len - 1] == '\r') <= LINE_LIMIT;
        }
        *column = 0;
        bytes = span_skip(bytes, (size_t)(end - bytes.ptr) + 1);
    }
    return true;
}

size_t line_break_position(struct span line, size_t most)
{
    for (size_t at = most; at > most / 2; at--)
        if (line.ptr[at] == ' ')
            return at;
    size_t at = most;
    while (at > most - 3 && (line.ptr[at] & 0xc0) == 0x80)
        at--;
    return at;
}

/* The end of the last list item that fits, or failing that any place. */
static size_t word_break_position(struct span word, size_t most)
{
    size_t found = 0;
    bool quoted = false, bracketed = false;
    for (size_t at = 0; at < most; at++) {
        char c = word.ptr[at];
        if (quoted && c == '\\')
            at++;
        else if (c == '"')
            quoted = !quoted;
        else if (!quoted && (c == '<' || c == '>'))
            bracketed = c == '<';
        bool ends_item = c == ',' || c == ';' || (c == '>' && word.ptr[at + 1] == '<');
        if (ends_item && !quoted && !bracketed)
            found = at + 1;
    }
    return found > 0 ? found : line_break_position(word, most);
}

static size_t skip_while(struct span line, size_t at, bool blank)
{
    while (at < line.len && (line.ptr[at] == ' ' || line.ptr[at] == '\t') == blank)
        at++;
    return at;
}

static bool append_folded_line(struct buf *out, struct span line)
{
    bool is_exact = true;
    for (size_t column = 0; line.len > 0;) {
        size_t blanks = skip_while(line, 0, true);
        struct span word = span_head(line, skip_while(line, blanks, false));
        line = span_skip(line, word.len);
        if (column + word.len > LINE_LIMIT && word.len == blanks) {
            /* A line of blanks alone could be taken for the header's end. */
            buf_append(out, column == 0 ? SPAN(" ") : SPAN(""));
            return false;
        }
        if (column + word.len > LINE_LIMIT && column > 0) {
            buf_append(out, SPAN("\r\n"));
            column = 0;
        }
        if (word.len > LINE_LIMIT) {
            is_exact = false;
            word = span_skip(word, blanks > 0 ? blanks - 1 : 0);
        }
        while (column + word.len > LINE_LIMIT) {
            size_t len = word_break_position(word, LINE_LIMIT - column);
            buf_append(out, span_head(word, len));
            buf_append(out, SPAN("\r\n "));
            word = span_skip(word, len);
            column = 1;
        }
        buf_append(out, word);
        column += word.len;
    }
    return is_exact;
}

static bool is_one_line_of_utf8(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if ((unsigned char)text.ptr[i] < ' ' && text.ptr[i] != '\t')
            return false;
    return span_is_utf8(text);
}

/* Readers drop the folds between encoded words, so the text stays what it was. */
static void append_encoded_subject(struct buf *out, struct span text)
{
    struct buf encoded = { 0 };
    header_encode_text(text, &encoded);
    buf_append(out, SPAN("Subject:"));
    for (struct span rest = span_trim(buf_peek(&encoded)); rest.len > 0;) {
        size_t blanks = skip_while(rest, 0, true);
        struct span word = span_head(rest, skip_while(rest, blanks, false));
        buf_append_text(out, blanks == 0 ? " " : "");
        buf_append(out, word);
        buf_append(out, SPAN("\r\n"));
        rest = span_skip(rest, word.len);
    }
    buf_free(&encoded);
}

/* Replaces what stands in `out` from `start` on, if the field is a Subject that can be read. */
static void encode_if_subject(struct buf *out, size_t start, struct span text)
{
    struct header_field field;
    if (text.len > ENCODED_SUBJECT_LIMIT || !header_find(text, "subject", &field))
        return;
    struct buf decoded = { 0 };
    header_decode(field.value, &decoded);
    if (span_trim(buf_peek(&decoded)).len > 0 && is_one_line_of_utf8(buf_peek(&decoded))) {
        buf_truncate(out, start);
        append_encoded_subject(out, buf_peek(&decoded));
    }
    buf_free(&decoded);
}

bool append_folded_field(struct buf *out, struct span field)
{
    size_t start = buf_len(out);
    bool is_exact = true;
    for (struct span rest = field; rest.len > 0;) {
        struct span line = span_cut(&rest, '\n');
        line.len -= line.len > 0 && line.ptr[line.len - 1] == '\r';
        if (line.len > LINE_LIMIT)
            is_exact &= append_folded_line(out, line);
        else
            buf_append(out, line);
        buf_append(out, SPAN("\r\n"));
    }
    if (!is_exact)
        encode_if_subject(out, start, field);
    return is_exact;
}

/* Appends the names in each signature's h= tag, with a colon after each. */
static void list_signed_names(struct span header, struct buf *names)
{
    for (struct header_field field; header_next(&header, &field);) {
        while (header_is_signature(field.name) && field.value.len > 0) {
            struct span list = span_cut(&field.value, ';');
            if (!span_is(span_trim(span_cut(&list, '=')), "h"))
                continue;
            while (list.len > 0 && buf_len(names) < SIGNATURES_LIMIT) {
                buf_append(names, span_head(span_trim(span_cut(&list, ':')), LINE_LIMIT));
                buf_append_byte(names, ':');
            }
        }
    }
}

static bool is_signed(struct span name, struct span signed_names)
{
    char *wanted = span_dup(name);
    bool found = header_is_signature(name);
    while (!found && signed_names.len > 0)
        found = span_is(span_cut(&signed_names, ':'), wanted);
    free(wanted);
    return found;
}

bool header_signs(struct span header, const char *name)
{
    struct buf signed_names = { 0 };
    list_signed_names(header, &signed_names);
    bool found = is_signed(span_of(name), buf_peek(&signed_names));
    buf_free(&signed_names);
    return found;
}

bool header_fold(struct span header, struct buf *out)
{
    if (lines_fit(&(size_t){ 0 }, header)) {
        buf_append(out, header);
        return true;
    }
    struct buf signed_names = { 0 };
    list_signed_names(header, &signed_names);
    bool is_exact = true;
    for (struct header_field field; header_next(&header, &field);) {
        if (!lines_fit(&(size_t){ 0 }, field.line) &&
            is_signed(field.name, buf_peek(&signed_names))) {
            buf_append(out, field.line);
            buf_append(out, SPAN("\r\n"));
            is_exact = false;
        } else {
            is_exact &= append_folded_field(out, field.line);
        }
    }
    buf_free(&signed_names);
    return is_exact;
}
