/* t/unit/wrap_output.h - gathers in memory what a body_wrap writes, for its test and its fuzzer. */
#ifndef GODWIT_T_UNIT_WRAP_OUTPUT_H
#define GODWIT_T_UNIT_WRAP_OUTPUT_H

#include "base/buf.h"
#include "proto/body_wrap.h"

struct wrap_output {
    struct buf body, copy;
    size_t mark;
};

static void wrap_output_write(void *arg, struct span bytes)
{
    struct wrap_output *output = arg;
    buf_append(&output->body, bytes);
}

static void wrap_output_mark(void *arg)
{
    struct wrap_output *output = arg;
    output->mark = buf_len(&output->body);
    buf_clear(&output->copy);
}

static void wrap_output_copy(void *arg, struct span bytes)
{
    struct wrap_output *output = arg;
    buf_append(&output->copy, bytes);
}

static void wrap_output_take_back(void *arg)
{
    struct wrap_output *output = arg;
    buf_truncate(&output->body, output->mark);
}

static const struct wrap_events wrap_output_events = { wrap_output_write, wrap_output_mark,
                                                       wrap_output_copy, wrap_output_take_back };

static inline void wrap_output_catch_up(struct wrap_output *output, struct body_wrap *wrap,
                                        size_t cut)
{
    while (body_wrap_is_waiting(wrap)) {
        for (struct span rest = buf_peek(&output->copy); rest.len > 0; rest = span_skip(rest, cut))
            body_wrap_write_again(wrap, span_head(rest, cut));
        body_wrap_resume(wrap);
    }
}

static inline void wrap_output_free(struct wrap_output *output)
{
    buf_free(&output->body);
    buf_free(&output->copy);
}

#endif
