#include "base/hex.h"

#include <ctype.h>
#include <string.h>

static int digit_value(char digit)
{
    return digit <= '9' ? digit - '0' : tolower((unsigned char)digit) - 'a' + 10;
}

int hex_byte(struct span text)
{
    if (text.len < 2 || !isxdigit((unsigned char)text.ptr[0]) ||
        !isxdigit((unsigned char)text.ptr[1]))
        return -1;
    return digit_value(text.ptr[0]) * 16 + digit_value(text.ptr[1]);
}

bool hex_decode(struct span text, struct buf *out)
{
    for (int byte; (byte = hex_byte(text)) >= 0; text = span_skip(text, 2))
        buf_append_byte(out, (char)byte);
    return text.len == 0;
}

void percent_decode(struct span text, struct buf *out)
{
    char *to = buf_reserve(out, text.len);
    size_t len = 0;
    for (size_t i = 0; i < text.len; i++) {
        int byte = text.ptr[i] == '%' ? hex_byte(span_skip(text, i + 1)) : -1;
        to[len++] = (char)(byte >= 0 ? byte : text.ptr[i]);
        i += byte >= 0 ? 2 : 0;
    }
    buf_commit(out, len);
}

void percent_encode(struct span text, struct buf *out)
{
    for (size_t i = 0; i < text.len; i++) {
        unsigned char byte = (unsigned char)text.ptr[i];
        if (isalnum(byte) || (byte != '\0' && strchr("-._~", byte) != NULL))
            buf_append_byte(out, (char)byte);
        else
            buf_printf(out, "%%%02X", byte);
    }
}
