/* t/fuzz/data.c - DATA and BDAT: the same message wherever the input is cut, and again once
 * relayed. */
#include "proto/data_decoder.h"
#include "proto/dot_stuffer.h"
#include "t/fuzz/fuzz.h"

static void decode(struct data_decoder *decoder, struct span input, struct buf *out)
{
    while (input.len > 0 && !data_ended(decoder))
        buf_append(out, data_decode(decoder, &input));
}

static void check_relayed(struct span message)
{
    struct dot_stuffer stuffer = { 0 };
    struct data_decoder next_hop = { 0 };
    struct buf wire = { 0 }, arrived = { 0 };
    for (struct span rest = message; rest.len > 0;)
        dot_stuffer_add(&stuffer, fuzz_piece(&rest), &wire);
    dot_stuffer_end(&stuffer, &wire);
    decode(&next_hop, buf_peek(&wire), &arrived);
    assert(data_ended(&next_hop) && span_equal(buf_peek(&arrived), message));
    buf_free(&wire);
    buf_free(&arrived);
}

void fuzz(struct span input)
{
    for (int mode = 0; mode < 4; mode++) {
        struct data_decoder at_once = { .chunked = mode & 1, .in_header = mode & 2 };
        struct data_decoder in_pieces = at_once;
        struct buf whole = { 0 }, joined = { 0 };
        decode(&at_once, input, &whole);
        for (struct span rest = input; rest.len > 0;)
            decode(&in_pieces, fuzz_piece(&rest), &joined);
        if (at_once.chunked) {
            buf_append(&whole, data_missing_line_end(&at_once));
            buf_append(&joined, data_missing_line_end(&in_pieces));
        }
        assert(data_ended(&at_once) == data_ended(&in_pieces));
        if (at_once.chunked || data_ended(&at_once)) {
            assert(span_equal(buf_peek(&whole), buf_peek(&joined)));
            assert(has_only_crlf(buf_peek(&whole)));
            check_relayed(buf_peek(&whole));
        }
        buf_free(&whole);
        buf_free(&joined);
    }
}
