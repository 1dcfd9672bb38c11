#include "server/intake/body_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"

enum {
    /* Less than a chunk, which an upload gathers anyway: holding a part back delays no write. */
    HOLD_LIMIT = 250 << 10,
    COPY_LIMIT = 64 << 20,
    ALL_COPIES_LIMIT = 512 << 20, /* Of this process. */
    SLICE = 64 << 10,
};

static int64_t all_copies;

static void drop_copy(struct body_writer *writer, int error)
{
    if (writer->copy != NULL)
        fclose(writer->copy);
    all_copies -= writer->copy_size;
    writer->copy = NULL;
    writer->copy_size = 0;
    writer->copy_error = error;
}

static void forget_part(struct body_writer *writer)
{
    drop_copy(writer, 0);
    body_hash_free(&writer->before_part.hash);
    buf_free(&writer->part_start.chunk);
}

static void on_write(void *arg, struct span bytes)
{
    struct body_writer *writer = arg;
    struct written_body *written = &writer->written;
    written->has_8bit = written->has_8bit || !span_is_ascii(bytes);
    written->size += (int64_t)bytes.len;
    body_hash_update(&written->hash, bytes);
    upload_write(writer->upload, bytes);
}

static void on_mark(void *arg)
{
    struct body_writer *writer = arg;
    forget_part(writer);
    writer->before_part = writer->written;
    writer->before_part.hash = body_hash_copy(&writer->written.hash);
    writer->part_start = upload_mark(writer->upload);
    char *path = xasprintf("%s/godwit-XXXXXX", g_get_tmp_dir());
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0) {
        writer->copy_error = errno;
    } else {
        unlink(path);
        writer->copy = must_allocate(fdopen(fd, "w+"));
    }
    free(path);
}

/* Few parts ever need their copy, so its loss is no failure yet. */
static void on_copy(void *arg, struct span bytes)
{
    struct body_writer *writer = arg;
    if (writer->copy == NULL)
        return;
    writer->copy_size += (int64_t)bytes.len;
    all_copies += (int64_t)bytes.len;
    if (writer->copy_size > COPY_LIMIT)
        drop_copy(writer, EFBIG);
    else if (all_copies > ALL_COPIES_LIMIT)
        drop_copy(writer, EDQUOT);
    else if (fwrite(bytes.ptr, 1, bytes.len, writer->copy) < bytes.len)
        drop_copy(writer, errno);
}

static void on_take_back(void *arg)
{
    struct body_writer *writer = arg;
    body_hash_free(&writer->written.hash);
    writer->written = writer->before_part;
    writer->before_part = (struct written_body){ 0 };
    upload_rewind(writer->upload, &writer->part_start);
    if (writer->copy != NULL && fseek(writer->copy, 0, SEEK_SET) != 0)
        drop_copy(writer, errno);
}

void body_writer_begin(struct body_writer *writer, struct span header, bool in_one_go)
{
    static const struct wrap_events events = { on_write, on_mark, on_copy, on_take_back };
    writer->wrap = body_wrap_new(header, in_one_go ? SIZE_MAX : HOLD_LIMIT, &events, writer);
}

static void encode_slice(struct body_writer *writer)
{
    struct buf slice = { 0 };
    size_t got = fread(buf_reserve(&slice, SLICE), 1, SLICE, writer->copy);
    buf_commit(&slice, got);
    if (ferror(writer->copy)) {
        drop_copy(writer, errno);
    } else if (got > 0) {
        body_wrap_write_again(writer->wrap, buf_peek(&slice));
    } else {
        forget_part(writer);
        body_wrap_resume(writer->wrap);
    }
    buf_free(&slice);
}

static struct failure refuse_for_lost_copy(int error)
{
    if (error == EFBIG)
        return failure_local(FAILED_MESSAGE, 554, STATUS(5, 6, 0),
                             "A line over 998 bytes comes more than %d MiB into an unencoded part",
                             COPY_LIMIT >> 20);
    log_warn("a part with a long line could not be kept in %s: %s", g_get_tmp_dir(),
             strerror(error));
    return failure_local(FAILED_MESSAGE, 452, STATUS(4, 3, 1),
                         "There is no room to encode a line over 998 bytes, try again later");
}

bool body_writer_write(struct body_writer *writer, struct span bytes, struct failure *refusal)
{
    body_wrap_write(writer->wrap, bytes);
    while (body_writer_is_behind(writer)) {
        if (writer->copy == NULL) {
            *refusal = refuse_for_lost_copy(writer->copy_error);
            return false;
        }
        if (upload_congested(writer->upload))
            break;
        encode_slice(writer);
    }
    return true;
}

bool body_writer_is_behind(const struct body_writer *writer)
{
    return writer->wrap != NULL && body_wrap_is_waiting(writer->wrap);
}

struct wrap_result body_writer_end(struct body_writer *writer)
{
    struct wrap_result result = body_wrap_end(writer->wrap);
    forget_part(writer);
    return result;
}

void body_writer_free(struct body_writer *writer)
{
    forget_part(writer);
    body_wrap_free(&writer->wrap);
    body_hash_free(&writer->written.hash);
}
