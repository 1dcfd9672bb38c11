#include "proto/plain_text.h"

enum { BLOCK = 64 };

/* Has no branch, so that loops over it vectorise. */
static inline unsigned char needs_care(const char *at)
{
    return (unsigned char)(((at[0] == '\r') ^ (at[1] == '\n')) |
                           ((at[0] == '\n') & (at[1] == '.')));
}

size_t plain_text_length(struct span text)
{
    if (text.len == 0 || text.ptr[0] == '\n')
        return 0;
    size_t len = 0;
    for (; len + BLOCK < text.len; len += BLOCK) {
        unsigned char found = 0;
        for (size_t i = 0; i < BLOCK; i++)
            found |= needs_care(text.ptr + len + i);
        if (found)
            break;
    }
    return len > 0 && text.ptr[len - 1] == '\r' ? len - 1 : len;
}
