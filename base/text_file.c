#include "base/text_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/wire.h"

enum { READ_SIZE = 16 << 10 };

static struct {
    struct buf *recording;
    bool replaying;
    struct span replayed;
} snapshots;

static size_t mark_length(struct span text)
{
    const struct span byte_order_mark = SPAN("\xef\xbb\xbf");
    return span_starts(text, byte_order_mark.ptr) ? byte_order_mark.len : 0;
}

static int read_from_disk(const char *path, size_t limit, struct buf *bytes)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return errno;
    int error = 0;
    for (ssize_t got = 1; error == 0 && got != 0;) {
        got = read(fd, buf_reserve(bytes, READ_SIZE), READ_SIZE);
        if (got >= 0)
            buf_commit(bytes, (size_t)got);
        else if (errno != EINTR)
            error = errno;
        if (buf_len(bytes) > limit)
            error = EFBIG;
    }
    close(fd);
    return error;
}

static int read_from_snapshot(const char *path, struct buf *bytes)
{
    for (struct wire in = { .rest = snapshots.replayed }; wire_more(&in);) {
        const char *name = wire_text(&in);
        struct span content = wire_span(&in);
        if (strcmp(name, path) == 0) {
            buf_append(bytes, content);
            return 0;
        }
    }
    return ENOENT;
}

int file_read(const char *path, size_t limit, struct buf *bytes)
{
    if (snapshots.replaying)
        return read_from_snapshot(path, bytes);
    int error = read_from_disk(path, limit, bytes);
    if (error == 0 && snapshots.recording != NULL) {
        wire_put_text(snapshots.recording, path);
        wire_put_span(snapshots.recording, buf_peek(bytes));
    }
    return error;
}

void file_snapshot_record(struct buf *snapshot)
{
    snapshots.recording = snapshot;
}

void file_snapshot_replay(struct span snapshot)
{
    snapshots.replaying = true;
    snapshots.replayed = snapshot;
}

void file_snapshot_end(void)
{
    snapshots.recording = NULL;
    snapshots.replaying = false;
}

const char *text_file_read(const char *path, unsigned most_megabytes, struct buf *text)
{
    static char too_large[48];
    int error = file_read(path, (size_t)most_megabytes << 20, text);
    if (error == EFBIG) {
        snprintf(too_large, sizeof too_large, "it is larger than %u MB", most_megabytes);
        return too_large;
    }
    if (error != 0)
        return strerror(error);
    buf_consume(text, mark_length(buf_peek(text)));
    bool has_nul = strlen(buf_text(text)) < buf_len(text);
    return has_nul ? "it holds NUL bytes; save it as UTF-8 text" : NULL;
}

bool write_all(int fd, struct span bytes)
{
    while (bytes.len > 0) {
        ssize_t written = write(fd, bytes.ptr, bytes.len);
        if (written < 0 && errno != EINTR)
            return false;
        bytes = span_skip(bytes, written > 0 ? (size_t)written : 0);
    }
    return true;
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
