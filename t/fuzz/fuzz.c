#include "t/fuzz/fuzz.h"

#include <string.h>

#include "base/log.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    log_set_level(LEVEL_SILENT);
    fuzz((struct span){ (const char *)data, size });
    return 0;
}

struct span fuzz_piece(struct span *rest)
{
    struct span piece = span_head(*rest, 1 + ((unsigned char)rest->ptr[0] + rest->len) % 13);
    *rest = span_skip(*rest, piece.len);
    return piece;
}

bool has_only_crlf(struct span text)
{
    for (size_t i = 0; i < text.len; i++) {
        if (text.ptr[i] == '\r' && (i + 1 == text.len || text.ptr[i + 1] != '\n'))
            return false;
        if (text.ptr[i] == '\n' && (i == 0 || text.ptr[i - 1] != '\r'))
            return false;
    }
    return true;
}

bool is_whole_header(struct span header)
{
    return header.len == 0 ||
           (has_only_crlf(header) && header.ptr[0] != '\r' && header.ptr[header.len - 1] == '\n' &&
            memmem(header.ptr, header.len, "\r\n\r\n", 4) == NULL);
}
