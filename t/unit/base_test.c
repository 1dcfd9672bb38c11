#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/index.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/wire.h"
#include "t/unit/unit.h"

static const struct {
    const char *text;
    bool valid;
} utf8_rows[] = {
    { "plain", true },
    { "caf\xc3\xa9 \xe2\x82\xac \xf0\x9f\x90\xa6", true },
    { "\xc3", false },
    { "\xc0\xaf", false },
    { "\xe0\x80\xaf", false },
    { "\xed\xa0\x80", false },
    { "\xf4\x90\x80\x80", false },
    { "\x80", false },
};

START_TEST(utf8_is_checked_and_mended)
{
    char *text = xstrdup(utf8_rows[_i].text);
    ck_assert_int_eq(span_is_utf8(span_of(text)), utf8_rows[_i].valid);
    utf8_scrub(text);
    ck_assert(span_is_utf8(span_of(text)));
    ck_assert_int_eq(strcmp(text, utf8_rows[_i].text) == 0, utf8_rows[_i].valid);
    free(text);
}
END_TEST

START_TEST(small_text_helpers)
{
    ck_assert_ptr_null(null_if_empty(NULL));
    ck_assert_ptr_null(null_if_empty(""));
    ck_assert_str_eq(null_if_empty("a"), "a");
    char text[] = "Caf\xc3\x89.AZ[";
    lower_case(text);
    ck_assert_str_eq(text, "caf\xc3\x89.az[");
    hex_write(text, "\0\x9f\xa0", 3);
    ck_assert_str_eq(text, "009fa0");
}
END_TEST

START_TEST(numbers_do_not_overflow)
{
    uint64_t number = 0;
    ck_assert(span_to_u64(SPAN("18446744073709551615"), &number) && number == UINT64_MAX);
    ck_assert(!span_to_u64(SPAN("18446744073709551616"), &number));
    ck_assert(!span_to_u64(SPAN(""), &number));
    ck_assert(!span_to_u64(SPAN("-1"), &number));
}
END_TEST

START_TEST(a_buf_is_a_queue_that_stays_small)
{
    struct buf buf = { 0 };
    uint64_t seed = 1;
    unsigned char written = 0, read = 0;
    for (int round = 0; round < 5000; round++) {
        for (uint32_t count = seeded_below(&seed, 100); count > 0 && buf_len(&buf) < 500; count--)
            buf_append_byte(&buf, (char)written++);
        struct span head = span_head(buf_peek(&buf), seeded_below(&seed, 90));
        for (size_t i = 0; i < head.len; i++)
            if ((unsigned char)head.ptr[i] != read++)
                ck_abort_msg("round %d", round);
        buf_consume(&buf, head.len);
    }
    ck_assert_uint_le(buf.capacity, 2048);
    buf_free(&buf);
}
END_TEST

START_TEST(a_cut_wire_is_bad_wherever_it_is_cut)
{
    struct buf out = { 0 };
    wire_put_int(&out, -7);
    wire_put_text(&out, "text");
    wire_put_span(&out, SPAN("a\0b"));
    for (size_t len = 0; len <= buf_len(&out); len++) {
        struct wire in = { .rest = span_head(buf_peek(&out), len) };
        int64_t number = wire_int(&in);
        const char *text = wire_text(&in);
        struct span bytes = wire_span(&in);
        bool same = number == -7 && strcmp(text, "text") == 0 && span_equal(bytes, SPAN("a\0b"));
        ck_assert_int_eq(wire_finished(&in), len == buf_len(&out));
        ck_assert_int_eq(same, len == buf_len(&out));
    }
    buf_free(&out);
}
END_TEST

START_TEST(an_index_finds_what_it_holds)
{
    struct index index = { 0 };
    struct index_entry entries[2];
    index_add(&index, &entries[0], SPAN("a"), &entries[0]);
    index_add(&index, &entries[1], SPAN(""), &entries[1]);
    ck_assert_ptr_eq(index_find(&index, SPAN("a")), &entries[0]);
    ck_assert_ptr_null(index_find(&index, SPAN("A")));
    index_remove(&index, &entries[0]);
    ck_assert_ptr_eq(index_any(&index), &entries[1]);
    index_remove(&index, &entries[1]);
    ck_assert_ptr_null(index_any(&index));
}
END_TEST

START_TEST(no_text_forges_a_log_line)
{
    int fd = memfd_create("log", 0);
    log_set_output(dup(fd), LOG_AS_LINES);
    log_event(LEVEL_INFO, "EVENT", FIELD_TEXT("a", "x\nerror \"y\" \x1b\xff"),
              FIELD_TEXT("b", NULL), FIELD_TEXT("c", ""), FIELD_INT("d", 0));
    log_debug("not shown");
    char line[256] = "";
    ck_assert_int_gt(pread(fd, line, sizeof line - 1, 0), 0);
    ck_assert_str_eq(strstr(line, "EVENT"),
                     "EVENT a=\"x\\x0aerror \\\"y\\\" \\x1b\\xff\" c=\"\" d=0\n");
    close(fd);
}
END_TEST

static struct buf logged;

static void read_log(struct ev_loop *loop, ev_io *watcher, int events)
{
    buf_commit(&logged, (size_t)read(watcher->fd, buf_reserve(&logged, 65536), 65536));
    if (strstr(buf_text(&logged), "log lines were dropped") != NULL)
        loop_stop();
}

START_TEST(a_stalled_log_reader_costs_lines_and_not_time)
{
    int fds[2];
    ck_assert_int_eq(pipe(fds), 0);
    loop_open();
    log_set_output(fds[1], LOG_AS_LINES);
    log_use_loop();
    for (int i = 0; i < 50000; i++)
        log_info("line %d", i);
    ev_io reader;
    ev_io_init(&reader, read_log, fds[0], EV_READ);
    ev_io_start(process_loop, &reader);
    loop_run();
    ck_assert_ptr_nonnull(strstr(buf_text(&logged), "line 10000\n"));
    ck_assert_ptr_null(strstr(buf_text(&logged), "line 49999\n"));
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, utf8_is_checked_and_mended, utf8_rows);
    tcase_add_test(tests, small_text_helpers);
    tcase_add_test(tests, numbers_do_not_overflow);
    tcase_add_test(tests, a_buf_is_a_queue_that_stays_small);
    tcase_add_test(tests, a_cut_wire_is_bad_wherever_it_is_cut);
    tcase_add_test(tests, an_index_finds_what_it_holds);
    tcase_add_test(tests, no_text_forges_a_log_line);
    tcase_add_test(tests, a_stalled_log_reader_costs_lines_and_not_time);
}
