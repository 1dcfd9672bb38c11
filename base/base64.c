#include "base/base64.h"

#include <glib.h>

/* GLib alone would skip whatever is not Base64, and drop an end that has no padding. */
static bool decode(struct span text, bool url_too, struct buf *out)
{
    char *digits = buf_reserve(out, text.len + sizeof "==");
    gsize size = 0;
    bool padded = false;
    for (size_t i = 0; i < text.len; i++) {
        char byte = text.ptr[i];
        if (url_too && (byte == '-' || byte == '_'))
            byte = byte == '-' ? '+' : '/';
        if (!padded && (g_ascii_isalnum(byte) || byte == '+' || byte == '/'))
            digits[size++] = byte;
        else if (byte == '=')
            padded = true;
        else if (!g_ascii_isspace(byte))
            return false;
    }
    if (size % 4 == 1 || (size == 0 && padded))
        return false;
    while (size % 4 != 0)
        digits[size++] = '=';
    digits[size] = '\0';
    if (size > 0)
        g_base64_decode_inplace(digits, &size);
    buf_commit(out, size);
    return true;
}

bool base64_decode(struct span text, struct buf *out)
{
    return decode(text, false, out);
}

bool base64_decode_url_too(struct span text, struct buf *out)
{
    return decode(text, true, out);
}
