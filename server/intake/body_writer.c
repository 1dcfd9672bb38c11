#include "server/intake/body_writer.h"

#include <errno.h>
#include <glib.h>
#include <string.h>

#include "base/log.h"

/* Less than a chunk, which an upload gathers anyway: holding a part back delays no write. */
enum { HOLD_LIMIT = 250 << 10 };

static void forget_part(struct body_writer *writer)
{
    part_copy_free(&writer->copy);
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
    part_copy_start(&writer->copy);
}

static void on_copy(void *arg, struct span bytes)
{
    struct body_writer *writer = arg;
    part_copy_write(&writer->copy, bytes);
}

static void on_take_back(void *arg)
{
    struct body_writer *writer = arg;
    body_hash_free(&writer->written.hash);
    writer->written = writer->before_part;
    writer->before_part = (struct written_body){ 0 };
    upload_rewind(writer->upload, &writer->part_start);
}

void body_writer_begin(struct body_writer *writer, struct span header, bool in_one_go)
{
    static const struct wrap_events events = { on_write, on_mark, on_copy, on_take_back };
    writer->wrap = body_wrap_new(header, in_one_go ? SIZE_MAX : HOLD_LIMIT, &events, writer);
}

static void encode_slice(struct body_writer *writer)
{
    struct buf slice = { 0 };
    if (part_copy_read(&writer->copy, &slice)) {
        body_wrap_write_again(writer->wrap, buf_peek(&slice));
    } else if (writer->copy.area != NULL) {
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
                             PART_COPY_LIMIT >> 20);
    log_warn("a part with a long line could not be kept in %s: %s", g_get_tmp_dir(),
             strerror(error));
    return failure_local(FAILED_MESSAGE, 452, STATUS(4, 3, 1),
                         "There is no room to encode a line over 998 bytes, try again later");
}

bool body_writer_write(struct body_writer *writer, struct span bytes, struct failure *refusal)
{
    body_wrap_write(writer->wrap, bytes);
    while (body_writer_is_behind(writer)) {
        if (writer->copy.area == NULL) {
            *refusal = refuse_for_lost_copy(writer->copy.error);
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
