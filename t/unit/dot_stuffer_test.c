#include "proto/dot_stuffer.h"

#include "t/unit/unit.h"

static void stuff(struct span message, size_t first_cut, size_t second_cut, struct buf *out)
{
    struct dot_stuffer stuffer = { 0 };
    buf_clear(out);
    dot_stuffer_add(&stuffer, span_head(message, first_cut), out);
    dot_stuffer_add(&stuffer, span_skip(span_head(message, second_cut), first_cut), out);
    dot_stuffer_add(&stuffer, span_skip(message, second_cut), out);
    dot_stuffer_end(&stuffer, out);
}

static const struct row {
    const char *message, *wire;
} rows[] = {
    { "", ".\r\n" },
    { "a\r\n", "a\r\n.\r\n" },
    { "a", "a\r\n.\r\n" },
    { ".", "..\r\n.\r\n" },
    { "a\r\n.\r\nb\r\n", "a\r\n..\r\nb\r\n.\r\n" },
    { "..a.\r\n .\r\n", "...a.\r\n .\r\n.\r\n" },
    { "a\n.\nb", "a\r\n..\r\nb\r\n.\r\n" },
    { "a\r.\rb\r", "a\r\n..\r\nb\r\n.\r\n" },
    { "a\r\n.\n", "a\r\n..\r\n.\r\n" },
    { "\r\r\n\n\r", "\r\n\r\n\r\n\r\n.\r\n" },
    { "a \t\r\n\r\n\r\n\xff\r\n", "a \t\r\n\r\n\r\n\xff\r\n.\r\n" },
};

START_TEST(only_mends_line_ends_for_bdat)
{
    struct dot_stuffer stuffer = { .for_bdat = true };
    struct buf out = { 0 };
    dot_stuffer_add(&stuffer, SPAN(".\n..a\r.\r\nb"), &out);
    dot_stuffer_end(&stuffer, &out);
    assert_span(buf_peek(&out), ".\r\n..a\r\n.\r\nb\r\n");
    buf_free(&out);
}
END_TEST

START_TEST(writes_the_same_wherever_the_message_is_cut)
{
    struct span message = span_of(rows[_i].message);
    struct buf out = { 0 };
    for (size_t first = 0; first <= message.len; first++)
        for (size_t second = first; second <= message.len; second++) {
            stuff(message, first, second, &out);
            assert_span(buf_peek(&out), rows[_i].wire);
        }
    buf_free(&out);
}
END_TEST

static void stuff_by_the_byte(struct span message, struct buf *out)
{
    bool line_start = true;
    buf_clear(out);
    for (size_t i = 0; i < message.len; i++) {
        char c = message.ptr[i];
        if (c == '\r' && i + 1 < message.len && message.ptr[i + 1] == '\n')
            continue;
        if (c == '.' && line_start)
            buf_append_byte(out, '.');
        line_start = c == '\r' || c == '\n';
        buf_append(out, line_start ? SPAN("\r\n") : (struct span){ &c, 1 });
    }
    buf_append_text(out, line_start ? ".\r\n" : "\r\n.\r\n");
}

START_TEST(agrees_with_the_plain_way)
{
    uint64_t seed = 1;
    struct buf got = { 0 };
    struct buf want = { 0 };
    for (int round = 0; round < 20000; round++) {
        char bytes[24];
        struct span message = { bytes, seeded_below(&seed, sizeof bytes) };
        for (size_t i = 0; i < message.len; i++)
            bytes[i] = "\r\n.a"[seeded_below(&seed, 5)];
        size_t second = seeded_below(&seed, (uint32_t)message.len + 1);
        stuff(message, seeded_below(&seed, (uint32_t)second + 1), second, &got);
        stuff_by_the_byte(message, &want);
        if (!span_equal(buf_peek(&got), buf_peek(&want)))
            ck_abort_msg("they differ in round %d", round);
    }
    buf_free(&got);
    buf_free(&want);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, writes_the_same_wherever_the_message_is_cut, rows);
    tcase_add_test(tests, only_mends_line_ends_for_bdat);
    tcase_add_test(tests, agrees_with_the_plain_way);
}
