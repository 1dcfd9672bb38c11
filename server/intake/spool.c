#include "server/intake/spool.h"

#include <errno.h>
#include <glib.h>
#include <string.h>

#include "base/log.h"
#include "proto/body_wrap.h"
#include "proto/line_length.h"
#include "proto/mime_header.h"

enum { HOLD_LIMIT = 250 << 10 };

struct wrapping {
    struct spool *spool;
    struct buf *header;
    struct body_wrap *wrap;
    struct spool wrapped;
    struct part_copy part;
    int64_t part_start;
    struct timer turn; /* Each takes one slice, so that other clients are served meanwhile. */
    loop_fn *done;
    void *arg;
};

void spool_start(struct spool *spool)
{
    *spool = (struct spool){ 0 };
    part_copy_start(&spool->copy);
}

void spool_write(struct spool *spool, struct span bytes)
{
    spool->has_long_line = spool->has_long_line || !lines_fit(&spool->column, bytes);
    part_copy_write(&spool->copy, bytes);
}

bool spool_is_lost(const struct spool *spool, struct failure *refusal)
{
    int error = spool->copy.error;
    if (error == EFBIG) {
        *refusal =
            failure_local(FAILED_MESSAGE, 552, STATUS(5, 3, 4),
                          "A body of more than %d MiB cannot be filtered", PART_COPY_LIMIT >> 20);
    } else if (error != 0) {
        log_warn("a body could not be kept in %s: %s", g_get_tmp_dir(), strerror(error));
        *refusal = failure_local(FAILED_MESSAGE, 452, STATUS(4, 3, 1),
                                 "There is no room to filter the message, try again later");
    }
    return error != 0;
}

void spool_rewind(struct spool *spool)
{
    spool->copy.read = 0;
}

bool spool_read(struct spool *spool, struct buf *out)
{
    return part_copy_read(&spool->copy, out);
}

void spool_replace(struct spool *spool, struct spool *body)
{
    struct spool taken = *body;
    *body = (struct spool){ 0 };
    spool_free(spool);
    *spool = taken;
}

static void on_write(void *arg, struct span bytes)
{
    struct wrapping *wrapping = arg;
    part_copy_write(&wrapping->wrapped.copy, bytes);
}

static void on_mark(void *arg)
{
    struct wrapping *wrapping = arg;
    wrapping->part_start = wrapping->wrapped.copy.size;
    part_copy_free(&wrapping->part);
    part_copy_start(&wrapping->part);
}

static void on_copy(void *arg, struct span bytes)
{
    struct wrapping *wrapping = arg;
    part_copy_write(&wrapping->part, bytes);
}

static void on_take_back(void *arg)
{
    struct wrapping *wrapping = arg;
    part_copy_truncate(&wrapping->wrapped.copy, wrapping->part_start);
}

/* False once nothing is left, or a copy is lost. */
static bool wrap_slice(struct wrapping *wrapping, struct buf *slice)
{
    if (!body_wrap_is_waiting(wrapping->wrap)) {
        if (!spool_read(wrapping->spool, slice))
            return false;
        body_wrap_write(wrapping->wrap, buf_peek(slice));
    } else if (part_copy_read(&wrapping->part, slice)) {
        body_wrap_write_again(wrapping->wrap, buf_peek(slice));
    } else if (wrapping->part.error == 0) {
        body_wrap_resume(wrapping->wrap);
    } else {
        return false;
    }
    return true;
}

static void end_wrapping(struct wrapping *wrapping)
{
    struct wrapping ended = *wrapping;
    int error = body_wrap_is_waiting(ended.wrap) ? ended.part.error : ended.spool->copy.error;
    if (error != 0) {
        spool_free(ended.spool);
        ended.spool->copy.error = error;
    } else {
        if (body_wrap_end(ended.wrap).encoded_whole)
            mime_header_set_quoted_printable(ended.header, true);
        spool_replace(ended.spool, &wrapping->wrapped);
    }
    ended.done(ended.arg);
}

static void on_turn(void *arg)
{
    struct wrapping *wrapping = arg;
    struct buf slice = { 0 };
    if (wrap_slice(wrapping, &slice))
        timer_start(&wrapping->turn, 0);
    else
        end_wrapping(wrapping);
    buf_free(&slice);
}

void spool_wrap(struct spool *spool, struct buf *header, loop_fn *done, void *arg)
{
    static const struct wrap_events events = { on_write, on_mark, on_copy, on_take_back };
    struct wrapping *wrapping = spool->wrapping = xmalloc(sizeof *wrapping);
    *wrapping = (struct wrapping){ .spool = spool, .header = header, .done = done, .arg = arg };
    wrapping->wrap = body_wrap_new(buf_peek(header), HOLD_LIMIT, &events, wrapping);
    spool_start(&wrapping->wrapped);
    spool_rewind(spool);
    timer_init(&wrapping->turn, on_turn, wrapping);
    timer_start(&wrapping->turn, 0);
}

void spool_free(struct spool *spool)
{
    struct wrapping *wrapping = spool->wrapping;
    if (wrapping != NULL) {
        timer_stop(&wrapping->turn);
        body_wrap_free(&wrapping->wrap);
        part_copy_free(&wrapping->wrapped.copy);
        part_copy_free(&wrapping->part);
        free(wrapping);
    }
    part_copy_free(&spool->copy);
    *spool = (struct spool){ 0 };
}
