/* t/fuzz/wrap.c - the wrapping of long lines, which is the same wherever a body is cut, leaves no
 * such line unsaid, and changes nothing else. */
#include <string.h>

#include "proto/body_wrap.h"
#include "proto/dot_stuffer.h"
#include "proto/header_split.h"
#include "proto/line_length.h"
#include "t/fuzz/fuzz.h"
#include "t/unit/wrap_output.h"

enum { HOLD = 3000, RUN = 333, MOST_RUNS = 40 };

/* A '~' repeats the byte before it, so that short inputs have long lines. */
static struct buf message_from(struct span input)
{
    struct buf stretched = { 0 }, message = { 0 };
    for (size_t i = 0, runs = 0; i < input.len; i++) {
        if (input.ptr[i] != '~' || i == 0 || ++runs > MOST_RUNS) {
            buf_append_byte(&stretched, input.ptr[i]);
            continue;
        }
        char repeated = buf_peek(&stretched).ptr[buf_len(&stretched) - 1];
        memset(buf_reserve(&stretched, RUN), repeated, RUN);
        buf_commit(&stretched, RUN);
    }
    buf_append_byte(&stretched, '\n');
    dot_stuffer_add(&(struct dot_stuffer){ 0 }, buf_peek(&stretched),
                    &message); /* For its CRLFs. */
    buf_free(&stretched);
    return message;
}

static struct wrap_result wrap_body(struct span header, struct span body, bool in_pieces,
                                    struct buf *out)
{
    struct wrap_output output = { 0 };
    struct body_wrap *wrap = body_wrap_new(header, HOLD, &wrap_output_events, &output);
    while (in_pieces && body.len > 0)
        body_wrap_write(wrap, fuzz_piece(&body));
    body_wrap_write(wrap, body);
    wrap_output_catch_up(&output, wrap, in_pieces ? RUN : SIZE_MAX);
    struct wrap_result result = body_wrap_end(wrap);
    buf_append(out, buf_peek(&output.body));
    wrap_output_free(&output);
    body_wrap_free(&wrap);
    return result;
}

static bool fits(struct span text)
{
    return lines_fit(&(size_t){ 0 }, text);
}

static bool may_be_signed(struct span message)
{
    for (; message.len > 0; message = span_skip(message, 1))
        if (span_starts(message, "sign"))
            return true;
    return false;
}

void fuzz(struct span input)
{
    struct buf message = message_from(input), whole = { 0 }, joined = { 0 }, folded = { 0 };
    struct header_splitter splitter = { 0 };
    struct split_message split;
    struct span rest = buf_peek(&message);
    bool known = false;
    while (rest.len > 0 && !known)
        known = header_split(&splitter, &rest, &split);
    if (!known)
        header_split_end(&splitter, &split);
    struct span body = span_skip(buf_peek(&message), buf_len(&message) - rest.len - split.body.len);

    struct wrap_result result = wrap_body(split.header, body, false, &whole);
    wrap_body(split.header, body, true, &joined);
    assert(span_equal(buf_peek(&whole), buf_peek(&joined)) && has_only_crlf(buf_peek(&whole)));
    assert(!fits(body) || (span_equal(buf_peek(&whole), body) && !result.encoded_whole));
    header_fold(split.header, &folded);
    assert(is_whole_header(buf_peek(&folded)));
    if (!may_be_signed(buf_peek(&message)))
        assert(fits(buf_peek(&folded)) && (fits(buf_peek(&whole)) || result.kept_long_line));
    buf_free(&splitter.held);
    buf_free(&message);
    buf_free(&whole);
    buf_free(&joined);
    buf_free(&folded);
}
