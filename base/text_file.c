#include "base/text_file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { READ_SIZE = 16 << 10 };

static size_t mark_length(struct span text)
{
    const struct span byte_order_mark = SPAN("\xef\xbb\xbf");
    return span_starts(text, byte_order_mark.ptr) ? byte_order_mark.len : 0;
}

/* Stops once it has more than `limit`. Returns 0 or an errno. */
static int read_past(const char *path, size_t limit, struct buf *text)
{
    FILE *file = fopen(path, "re");
    if (file == NULL)
        return errno;
    while (buf_len(text) <= limit && !feof(file) && !ferror(file))
        buf_commit(text, fread(buf_reserve(text, READ_SIZE), 1, READ_SIZE, file));
    int error = ferror(file) ? errno : 0;
    fclose(file);
    return error;
}

const char *text_file_read(const char *path, unsigned most_megabytes, struct buf *text)
{
    static char too_large[48];
    size_t limit = (size_t)most_megabytes << 20;
    int error = read_past(path, limit, text);
    if (error != 0)
        return strerror(error);
    if (buf_len(text) > limit) {
        snprintf(too_large, sizeof too_large, "it is larger than %u MB", most_megabytes);
        return too_large;
    }
    buf_consume(text, mark_length(buf_peek(text)));
    bool has_nul = strlen(buf_text(text)) < buf_len(text);
    return has_nul ? "it holds NUL bytes; save it as UTF-8 text" : NULL;
}

/* Files that were joined have a byte order mark at any line. */
struct span text_next_line(struct span *text)
{
    size_t len = 0;
    while (len < text->len && text->ptr[len] != '\r' && text->ptr[len] != '\n')
        len++;
    struct span line = span_head(*text, len), rest = span_skip(*text, len);
    *text = span_skip(rest, span_starts(rest, "\r\n") ? 2 : 1);
    return span_trim(span_skip(line, mark_length(line)));
}
