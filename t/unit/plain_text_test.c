/* Long pieces are skipped over in blocks, and must come out as they do byte by byte. */
#include "proto/plain_text.h"

#include "proto/data_decoder.h"
#include "proto/dot_stuffer.h"
#include "t/unit/unit.h"

static const char *const oddities[] = {
    "\r\n", "\r", "\n", "\r\r\n", "\n\n", "\r\n.", "\r\n..", "\n.", "\r.", "\r\n\n", "\r\n.\r\n",
};

static void decode_and_stuff(struct span text, size_t piece_size, struct buf *out)
{
    struct data_decoder decoder = { 0 };
    struct dot_stuffer stuffer = { 0 };
    for (struct span rest = text; rest.len > 0; rest = span_skip(rest, piece_size))
        for (struct span piece = span_head(rest, piece_size);
             piece.len > 0 && !data_ended(&decoder);)
            buf_append(out, data_decode(&decoder, &piece));
    for (struct span rest = text; rest.len > 0; rest = span_skip(rest, piece_size))
        dot_stuffer_add(&stuffer, span_head(rest, piece_size), out);
    dot_stuffer_end(&stuffer, out);
}

START_TEST(an_oddity_is_seen_wherever_it_falls)
{
    for (int before = 0; before < 200; before++) {
        char *text = xasprintf("%*s%s%70s\r\n%70s\r\n", before, "", oddities[_i], "a", "b");
        struct buf bytewise = { 0 }, out = { 0 };
        decode_and_stuff(span_of(text), 1, &bytewise);
        for (size_t piece_size = 65; piece_size < 400; piece_size += 32) {
            buf_clear(&out);
            decode_and_stuff(span_of(text), piece_size, &out);
            assert_span(buf_peek(&out), buf_text(&bytewise));
        }
        buf_free(&bytewise);
        buf_free(&out);
        free(text);
    }
}
END_TEST

START_TEST(ordinary_lines_are_skipped)
{
    char *text = xasprintf("%70s\r\n%70s\r\n", "a.", ".b");
    ck_assert_uint_eq(plain_text_length(span_of(text)), 128);
    free(text);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, an_oddity_is_seen_wherever_it_falls, oddities);
    tcase_add_test(tests, ordinary_lines_are_skipped);
}
