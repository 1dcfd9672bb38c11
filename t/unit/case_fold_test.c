#include "proto/case_fold.h"

#include "t/unit/unit.h"

static const struct {
    const char *text, *part;
    bool found;
} searches[] = {
    { "Invoice 7", "VOICE", true },
    { "Ваш СЧЁТ", "счёт", true },
    { "Große Straße", "STRASSE", true },
    { "ΟΔΟΣ", "οδος", true },
    { "İstanbul SIPARIŞI", "istanbul siparişı", true },
    { "Cafe\u0301", "CAFÉ", true },
    { "ＡＢＣ ｶﾞｽ", "abc ガス", true },
    { "\xff É", "é", true },
    { "é", "", true },
    { "Café", "cafe", false },
    { "", "é", false },
};

START_TEST(finds_parts)
{
    ck_assert_int_eq(case_fold_contains(searches[_i].text, searches[_i].part), searches[_i].found);
}
END_TEST

START_TEST(a_name_only_loses_its_capitals)
{
    struct buf out = { 0 };
    case_fold_name(SPAN("ÜNAL\xff＊@Straße.test"), &out);
    assert_span(buf_peek(&out), "ünal\xff＊@straße.test");
    buf_free(&out);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_name_only_loses_its_capitals);
    add_table_test(tests, finds_parts, searches);
}
