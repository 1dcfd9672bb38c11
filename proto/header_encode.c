#include "proto/header_encode.h"

#include <string.h>

enum {
    BYTES_OF_A_WORD = 39, /* Keeps a line that opens with "Reply-To: " within 76 characters. */
    LONGEST_PLAIN = 900,  /* Leaves room on the line for a field's name. */
};

static bool may_be_plain(struct span text)
{
    return text.len <= LONGEST_PLAIN && span_is_ascii(text);
}

void header_encode_all(struct span text, struct buf *out)
{
    while (text.len > 0) {
        size_t len = span_head(text, BYTES_OF_A_WORD).len;
        /* Each word must hold whole characters. */
        while (len > 1 && len < text.len && ((unsigned char)text.ptr[len] & 0xc0) == 0x80)
            len--;
        buf_append_text(out, "=?UTF-8?B?");
        buf_append_base64(out, text.ptr, len);
        text = span_skip(text, len);
        buf_append_text(out, text.len > 0 ? "?= " : "?=");
    }
}

/* Takes a word, with the spaces before it and the one after it. Returns it without the last. */
static struct span take_word(struct span *rest)
{
    struct span word = *rest;
    size_t spaces = 0;
    while (spaces < word.len && word.ptr[spaces] == ' ')
        spaces++;
    *rest = span_skip(word, spaces);
    return span_head(word, spaces + span_cut(rest, ' ').len);
}

void header_encode_text(struct span text, struct buf *out)
{
    while (text.len > 0) {
        struct span run = take_word(&text);
        if (may_be_plain(run)) {
            buf_append(out, run);
        } else {
            /* Readers drop a space between encoded words, so neighbours are encoded together. */
            for (struct span rest = text, next; !may_be_plain(next = take_word(&rest)); text = rest)
                run.len += 1 + next.len;
            header_encode_all(run, out);
        }
        if (text.len > 0)
            buf_append_byte(out, ' ');
    }
}

static bool has_any(struct span text, const char *set)
{
    for (size_t i = 0; i < text.len; i++)
        if (strchr(set, text.ptr[i]) != NULL)
            return true;
    return false;
}

void header_encode_name(struct span name, struct buf *out)
{
    if (!may_be_plain(name) || name.len > LONGEST_PLAIN / 2) { /* Quoting may double it. */
        header_encode_all(name, out);
    } else if (!has_any(name, "()<>[]:;@\\,.\"")) {
        buf_append(out, name);
    } else {
        buf_append_byte(out, '"');
        for (size_t i = 0; i < name.len; i++) {
            if (name.ptr[i] == '"' || name.ptr[i] == '\\')
                buf_append_byte(out, '\\');
            buf_append_byte(out, name.ptr[i]);
        }
        buf_append_byte(out, '"');
    }
}

void header_encode_comment(struct span text, struct buf *out)
{
    buf_append_byte(out, '(');
    if (may_be_plain(text) && !has_any(text, "()\\"))
        buf_append(out, text);
    else
        header_encode_all(text, out);
    buf_append_byte(out, ')');
}
