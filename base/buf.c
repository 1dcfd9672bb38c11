#include "base/buf.h"

#include <assert.h>
#include <ctype.h>
#include <openssl/evp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { LEAST_CAPACITY = 256 };

void buf_free(struct buf *buf)
{
    free(buf->data);
    *buf = (struct buf){ 0 };
}

void buf_clear(struct buf *buf)
{
    buf->start = buf->end = 0;
}

struct span buf_peek(const struct buf *buf)
{
    return (struct span){ buf->data != NULL ? buf->data + buf->start : "", buf_len(buf) };
}

const char *buf_text(struct buf *buf)
{
    *buf_reserve(buf, 1) = '\0';
    return buf->data + buf->start;
}

/* Kept apart, so that the usual case of having room is a few instructions in each caller. */
__attribute__((noinline)) static void make_room(struct buf *buf, size_t count)
{
    /* Sliding only over at least as many consumed bytes keeps appending linear. */
    size_t len = buf_len(buf);
    if (buf->data != NULL && buf->start > 0 && buf->start >= len) {
        memmove(buf->data, buf->data + buf->start, len);
        buf->start = 0;
        buf->end = len;
    }
    if (buf->data == NULL || buf->capacity - buf->end < count) {
        size_t doubled = buf->capacity > 0 ? buf->capacity * 2 : LEAST_CAPACITY;
        buf->capacity = buf->end + count > doubled ? buf->end + count : doubled;
        buf->data = xreallocarray(buf->data, buf->capacity, 1);
    }
}

char *buf_reserve(struct buf *buf, size_t count)
{
    if (buf->data == NULL || buf->capacity - buf->end < count)
        make_room(buf, count);
    return buf->data + buf->end;
}

void buf_commit(struct buf *buf, size_t count)
{
    assert(count <= buf->capacity - buf->end);
    buf->end += count;
}

void buf_append(struct buf *buf, struct span more)
{
    if (more.len == 0)
        return;
    memcpy(buf_reserve(buf, more.len), more.ptr, more.len);
    buf->end += more.len;
}

void buf_append_text(struct buf *buf, const char *text)
{
    buf_append(buf, span_of(text));
}

void buf_append_lower(struct buf *buf, struct span more)
{
    char *to = buf_reserve(buf, more.len);
    for (size_t i = 0; i < more.len; i++)
        to[i] = (char)tolower((unsigned char)more.ptr[i]);
    buf->end += more.len;
}

void buf_append_byte(struct buf *buf, char byte)
{
    *buf_reserve(buf, 1) = byte;
    buf->end++;
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    for (size_t wanted = 128;;) {
        char *tail = buf_reserve(buf, wanted);
        size_t room = buf->capacity - buf->end;
        va_list args;
        va_start(args, format);
        int length = vsnprintf(tail, room, format, args);
        va_end(args);
        assert(length >= 0);
        if ((size_t)length < room) {
            buf->end += (size_t)length;
            return;
        }
        wanted = (size_t)length + 1;
    }
}

void buf_append_hex(struct buf *buf, const void *bytes, size_t size)
{
    hex_write(buf_reserve(buf, 2 * size + 1), bytes, size);
    buf->end += 2 * size;
}

void buf_append_base64(struct buf *buf, const void *bytes, size_t size)
{
    unsigned char *text = (unsigned char *)buf_reserve(buf, (size + 2) / 3 * 4 + 1);
    buf_commit(buf, (size_t)EVP_EncodeBlock(text, bytes, (int)size));
}

void buf_consume(struct buf *buf, size_t count)
{
    assert(count <= buf_len(buf));
    buf->start += count;
    if (buf->start == buf->end)
        buf_clear(buf);
}

void buf_truncate(struct buf *buf, size_t len)
{
    assert(len <= buf_len(buf));
    buf->end = buf->start + len;
}
