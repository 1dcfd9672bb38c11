/* base/buf.h - a growing byte queue. A zeroed buf is empty and ready. It has no ceiling of its
 * own: whoever fills one from a peer checks buf_len() against that peer's limit first. */
#ifndef GODWIT_BASE_BUF_H
#define GODWIT_BASE_BUF_H

#include "base/alloc.h"
#include "base/span.h"

struct buf {
    char *data;
    size_t start, end, capacity;
};

void buf_free(struct buf *buf);  /* Leaves it empty and usable. */
void buf_clear(struct buf *buf); /* Keeps the memory. */

static inline size_t buf_len(const struct buf *buf)
{
    return buf->end - buf->start;
}

struct span buf_peek(const struct buf *buf); /* Valid until buf next changes. */
const char *buf_text(struct buf *buf);       /* The same, NUL-terminated. */

void buf_append(struct buf *buf, struct span more); /* more must not point into buf. */
void buf_append_text(struct buf *buf, const char *text);
void buf_append_lower(struct buf *buf, struct span more); /* In ASCII only. */
void buf_append_byte(struct buf *buf, char byte);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2);
/* The bytes must not lie in buf. Hex is in lower case; Base64 is padded, and on one line. */
void buf_append_hex(struct buf *buf, const void *bytes, size_t size);
void buf_append_base64(struct buf *buf, const void *bytes, size_t size);

/* Room for count more bytes at the end; buf_commit() says how many were written there. */
char *buf_reserve(struct buf *buf, size_t count);
void buf_commit(struct buf *buf, size_t count);

/* Dropping more than buf holds is a bug and aborts. */
void buf_consume(struct buf *buf, size_t count); /* From the front. */
void buf_truncate(struct buf *buf, size_t len);  /* Keeps the first len bytes. */

#endif
