#include "t/unit/unit.h"

#include "base/base64.h"

static const struct {
    const char *text, *bytes; /* NULL if it is refused. */
} cases[] = {
    { "", "" },        { "YQ==", "a" },  { "YQ", "a" }, { "YWI", "ab" },  { " YW\r\nJj\n", "abc" },
    { "Pz8/", "???" }, { "Pz8_", NULL }, { "Y", NULL }, { "Y*Q=", NULL }, { "YQ==Yg==", NULL },
};

START_TEST(decodes_whole_or_not_at_all)
{
    struct buf out = { 0 };
    ck_assert(base64_decode(span_of(cases[_i].text), &out) == (cases[_i].bytes != NULL));
    ck_assert_str_eq(buf_text(&out), cases[_i].bytes != NULL ? cases[_i].bytes : "");
    buf_free(&out);
}
END_TEST

START_TEST(takes_the_url_alphabet_when_asked)
{
    struct buf out = { 0 };
    ck_assert(base64_decode_url_too(SPAN("Pz8_Pj4-"), &out));
    assert_span(buf_peek(&out), "???"
                                ">>>");
    buf_free(&out);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, decodes_whole_or_not_at_all, cases);
    tcase_add_test(tests, takes_the_url_alphabet_when_asked);
}
