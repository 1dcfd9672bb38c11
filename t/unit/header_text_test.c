/* Splitting a header from its body, folding its lines, and reading its date. */
#include "t/unit/unit.h"

#include <string.h>

#include "proto/date.h"
#include "proto/header_split.h"
#include "proto/line_length.h"

static void check_split(struct span message, size_t cut, const char *header, const char *body)
{
    struct header_splitter splitter = { 0 };
    struct split_message split;
    struct span pieces[] = { span_head(message, cut), span_skip(message, cut) };
    bool known = false;
    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        while (!known && pieces[i].len > 0)
            known = header_split(&splitter, &pieces[i], &split);
    if (!known)
        header_split_end(&splitter, &split);
    assert_span(split.header, header);
    char *joined =
        xasprintf("%.*s%.*s%.*s", SPAN_ARG(split.body), SPAN_ARG(pieces[0]), SPAN_ARG(pieces[1]));
    assert_span(span_of(joined), body);
    free(joined);
    buf_free(&splitter.held);
}

static const struct split_row {
    const char *message, *header, *body;
} splits[] = {
    { "A: 1\r\n 2\r\nB:\r\n\r\n\r\nbody\r\n\r\n", "A: 1\r\n 2\r\nB:\r\n", "\r\nbody\r\n\r\n" },
    { "A: 1\r\nno colon\r\n\r\nbody\r\n", "A: 1\r\n", "no colon\r\n\r\nbody\r\n" },
    { "A: 1\r\nreport\r\nDate: last night\r\n", "A: 1\r\n", "report\r\nDate: last night\r\n" },
    { "A: 1\r\n 2\r\nDisk 3: failed\r\n", "A: 1\r\n 2\r\n", "Disk 3: failed\r\n" },
    { "A: 1\r\nhttps://a.test/\r\n", "A: 1\r\n", "https://a.test/\r\n" },
    { "<http://a.test>\r\nB: 2\r\n", "", "<http://a.test>\r\nB: 2\r\n" },
    { "File:/a\r\nURL://b\r\nhttp:\r\n", "File:/a\r\nURL://b\r\nhttp:\r\n", "" },
    { "A: 1\r\n: 2\r\n", "A: 1\r\n", ": 2\r\n" },
    { "A: 1\r\nB : 2\r\nword", "A: 1\r\nB : 2\r\n", "word" },
    { "A: 1\r\n\r\n", "A: 1\r\n", "" },
    { "A: 1\r\n", "A: 1\r\n", "" },
    { "\357\273\277A: 1\r\n\r\nbody\r\n", "A: 1\r\n", "body\r\n" },
    { "\357\273\277From a\r\nA: 1\r\n", "A: 1\r\n", "" },
    { "\357\273\277Text\r\n", "", "\357\273\277Text\r\n" },
    { "\357\273A: 1\r\n", "", "\357\273A: 1\r\n" },
    { "A: 1", "A: 1\r\n", "" },
    { "", "", "" },
    { "\r\nA: 1\r\n", "", "A: 1\r\n" },
    { "Just text: so\r\n\r\nmore\r\n", "", "Just text: so\r\n\r\nmore\r\n" },
    { " indented: x\r\n", "", " indented: x\r\n" },
    { "word", "", "word" },
    { "From a@b Fri Dec 25 02:35:04 2026\r\nA: 1\r\n\r\nbody\r\n", "A: 1\r\n", "body\r\n" },
    { "From : a@b\r\nA: 1\r\n\r\n", "From : a@b\r\nA: 1\r\n", "" },
    { "From here on\r\nit is text\r\n", "", "From here on\r\nit is text\r\n" },
    { "From here on\r\n", "", "From here on\r\n" },
};

START_TEST(a_message_splits_the_same_wherever_it_is_cut)
{
    const struct split_row *row = &splits[_i];
    for (size_t cut = 0; cut <= strlen(row->message); cut++)
        check_split(span_of(row->message), cut, row->header, row->body);
}
END_TEST

START_TEST(long_lines_split_too)
{
    char *header = xasprintf("A: %05000d\r\n", 1);
    char *text = xasprintf("%05000d: x\r\n", 2);
    char *message = xasprintf("%s\r\n%s", header, text);
    for (size_t cut = 0; cut <= strlen(message); cut += 37) {
        check_split(span_of(message), cut, header, text);
        check_split(span_of(text), cut, "", text);
    }
    free(header);
    free(text);
    free(message);
}
END_TEST

START_TEST(line_lengths_are_measured_across_cuts)
{
    for (int length = LINE_LIMIT; length <= LINE_LIMIT + 1; length++) {
        char *text = xasprintf("short\r\n%*s\r\nshort\r\n", length, "");
        for (size_t cut = 0; cut <= strlen(text); cut++) {
            size_t column = 0;
            bool fit = lines_fit(&column, span_head(span_of(text), cut)) &&
                       lines_fit(&column, span_skip(span_of(text), cut));
            ck_assert(fit == (length == LINE_LIMIT));
        }
        free(text);
    }
}
END_TEST

START_TEST(folding_only_adds_line_breaks_before_white_space)
{
    uint64_t seed = 4;
    for (int round = 0; round < 200; round++) {
        struct buf field = { 0 };
        struct buf folded = { 0 };
        struct buf unfolded = { 0 };
        buf_append_text(&field, "References:");
        for (uint32_t words = seeded_below(&seed, 30); words > 0; words--)
            buf_printf(&field, "%s%0*d", words % 3 == 0 ? " \t" : " ",
                       (int)seeded_below(&seed, words % 2 == 0 ? 997 : 40), 0);
        append_folded_field(&folded, buf_peek(&field));
        ck_assert(lines_fit(&(size_t){ 0 }, buf_peek(&folded)));
        for (struct span rest = buf_peek(&folded); rest.len > 0;) {
            struct span line = span_cut(&rest, '\n');
            ck_assert(span_trim(line).len > 0 && (buf_len(&unfolded) == 0 || *line.ptr == ' '));
            buf_append(&unfolded, span_head(line, line.len - 1));
        }
        assert_span(buf_peek(&unfolded), buf_text(&field));
        buf_free(&field);
        buf_free(&folded);
        buf_free(&unfolded);
    }
}
END_TEST

START_TEST(a_list_without_spaces_is_folded_between_its_items)
{
    static const char *const items[] = { "\"a,b\"<a@example.test>,", "<1,2@example.test>", "a=b;" };
    struct buf field = { 0 }, out = { 0 };
    buf_append_text(&field, "A: ");
    for (int i = 0; i < 600; i++)
        buf_append_text(&field, items[_i]);
    ck_assert(!append_folded_field(&out, buf_peek(&field)));
    ck_assert(lines_fit(&(size_t){ 0 }, buf_peek(&out)));
    size_t count = 0;
    for (struct span rest = span_skip(buf_peek(&out), 2); rest.len > 0;)
        for (struct span line = span_trim(span_cut(&rest, '\n')); line.len > 0; count++) {
            assert_span(span_head(line, strlen(items[_i])), items[_i]);
            line = span_skip(line, strlen(items[_i]));
        }
    ck_assert_uint_eq(count, 600);
    buf_free(&field);
    buf_free(&out);
}
END_TEST

START_TEST(only_fields_that_the_client_has_not_signed_are_folded)
{
    char *kept =
        xasprintf("DKIM-Signature: v=1; h=from :\r\n TO; b=x\r\nTo: %0900d %0900d\r\n", 0, 0);
    char *header = xasprintf("%sCc: %0900d %0900d\r\nA: b%2000s\r\n", kept, 0, 0, "");
    char *want = xasprintf("%sCc: %0900d\r\n %0900d\r\nA: b\r\n", kept, 0, 0);
    struct buf out = { 0 };
    header_fold(span_of(header), &out);
    ck_assert(span_equal(buf_peek(&out), span_of(want)));
    buf_free(&out);
    free(kept);
    free(header);
    free(want);
}
END_TEST

static const struct date_row {
    const char *text;
    int64_t unix_seconds; /* 0 if it is no date. */
    bool well_formed;
} dates[] = {
    { "Fri, 25 Dec 2026 02:35:04 +0000", 1798166104, true },
    { "25 dec 2026\r\n 04:05:04 +0130 (11 Jan)", 1798166104, true },
    { "Thu, 24 Dec 26 21:35:04 EST", 1798166104, true },
    { "Thu, 24 Dec 2026 18:35 -0800", 1798166100, true },
    { "1 Jan 99 00:00:00 GMT", 915148800, true },
    { "Fri Dec 25 02:35:04 2026", 1798166104, false },
    { "Fri Dec 25 2026 03:35:04 GMT+0100 (CET)", 1798166104, false },
    { "25-Dec-2026 02:35:04", 1798166104, false },
    { "2026-12-25T04:35:04.845+02:00", 1798166104, false },
    { "Friday, 25 December 2026 02:35:04 +0000", 1798166104, false },
    { "Fri, 25 Dec 2026 2:35:04 +0000", 1798166104, false },
    { "Fri, 25 Dec 2026 03:35:04 +01:00", 1798166104, false },
    { "December 24th, 2026 9:35:04 PM EST", 1798166104, false },
    { "mar., 25 dec. 2026 02:35:04 +0000", 1798166104, false },
    { "mar., 14 août 2018 09:00:00 +0200", 0, false },
    { "mar, 14 ago 2018 09:00:00 +0200", 0, false },
    { "", 0, false },
    { "yesterday", 0, false },
    { "Invalid Date", 0, false },
    { "32 Dec 2026 02:35:04 +0000", 0, false },
    { "25 Dec 2026 02:61:04 +0000", 0, false },
    { "25 Dec 99999999999999999999 02:35:04", 0, false },
    { "2026-13-25", 0, false },
};

START_TEST(dates_are_read)
{
    int64_t unix_ms = 0;
    ck_assert(date_parse(span_of(dates[_i].text), &unix_ms) == (dates[_i].unix_seconds != 0));
    ck_assert_int_eq(unix_ms, dates[_i].unix_seconds * 1000);
    ck_assert(unix_ms == 0 ||
              date_is_well_formed(span_of(dates[_i].text)) == dates[_i].well_formed);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, a_message_splits_the_same_wherever_it_is_cut, splits);
    tcase_add_test(tests, long_lines_split_too);
    tcase_add_test(tests, line_lengths_are_measured_across_cuts);
    tcase_add_test(tests, folding_only_adds_line_breaks_before_white_space);
    tcase_add_loop_test(tests, a_list_without_spaces_is_folded_between_its_items, 0, 3);
    tcase_add_test(tests, only_fields_that_the_client_has_not_signed_are_folded);
    add_table_test(tests, dates_are_read, dates);
}
