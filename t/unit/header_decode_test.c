#include "proto/header_decode.h"

#include "t/unit/unit.h"

static const struct row {
    const char *value, *decoded; /* NULL if it stays as it is. */
} values[] = {
    { "two\r\n lines", "two lines" },
    { "=?UTF-8?Q?caf=C3=a9_au?= lait", "café au lait" },
    { "=?iso-8859-1*fr?b?Y2Fm6Q==?=", "café" },
    { "a =?utf-8?q?=C3?=\r\n =?utf-8?B?qQ==?= b =?utf-8?q?\?=", "a é b " },
    { "=?ks_c_5601-1987?b?x9Gx24xj?=", "한글똠" },
    { "=?ISO-8859-8-I?q?=F9=EC=E5=ED?= =?windows-1255?q?=F9=EC=E5=ED?=", "שלוםשלום" },
    { "=?gb2312?q?=D6=EC=E9F=BB=F9?= =?GB2312?q?=80?=", "朱镕基€" },
    { "=?Shift_JIS?q?=87=40=FB=FC=5C?= =?windows-31j?q?=87=8A?=", "①髙\\㈱" },
    { "=?latin1?q?=93=80=94?= =?iso-8859-1?q?=96?= =?iso-8859-1?q?=81=E9?=", "“€”–\xc2\x81é" },
    { "=?gb2312?q?=D6=EC=BB?=\r\n =?gb2312?b?+Q==?= a", "朱基 a" },
    { "=?gb2312?q?=D6?= =?euc-kr?q?=EC?=", NULL },
    { "=?no-such-charset?q?a?=", NULL },
    { "=?\?q?a?= =?us-ascii?q?=FF?=", NULL },
    { "=?utf-8?x?a?= =?utf-8?q?=4?= =?utf-8?b?YQ?= =?utf-8?b?====?= =?utf-8?b?!!!!?=", NULL },
    { "=?utf-8?q?unfinished", NULL },
    { "=?", NULL },
};

START_TEST(decodes_values)
{
    const struct row *row = &values[_i];
    struct buf out = { 0 };
    header_decode(span_of(row->value), &out);
    assert_span(buf_peek(&out), row->decoded != NULL ? row->decoded : row->value);
    buf_free(&out);
}
END_TEST

static const struct {
    void (*show)(struct span value, size_t limit, struct buf *out);
    const char *value;
    size_t limit;
    const char *shown;
} cuts[] = {
    { header_show, "=?utf-8?q?a=E2=82=ACb?=", 3, "a" },
    { header_show, "a€b", 4, "a€" },
    { header_show, "€€€€€€€€€€€€", 4, "€" },
    { header_show, "\x93z\xe9ro\x94", 20, "“zéro”" },
    { header_show_author, "=?utf-8?q?Zo=C3=AB?= <z@a.test>", 40, "Zoë <z@a.test>" },
    { header_show_author, "Zoë Long <z@a.test>", 13, "Zo<z@a.test>" },
    { header_show_author, "z@a.test (Zoë)", 13, "z@a.test (Zo" },
    { header_show_author, "", 13, "" },
};

START_TEST(shows_whole_characters)
{
    struct buf out = { 0 };
    cuts[_i].show(span_of(cuts[_i].value), cuts[_i].limit, &out);
    assert_span(buf_peek(&out), cuts[_i].shown);
    buf_free(&out);
}
END_TEST

static const struct row names[] = {
    { "", "" },
    { " Ann Lee <", "Ann Lee" },
    { "\"Lee, \\\"Ann\\\" <x>\" (a (nested) \\) remark) <", "Lee, \"Ann\" <x>" },
    { "Team: nobody, =?utf-8?q?Zo=C3=AB?= <", "Zoë" },
    { "Team: ", "" },
    { "Ann <@route:", "Ann" },
    { "\"cut\\", "cut" },
};

START_TEST(decodes_names)
{
    struct buf out = { 0 };
    header_decode_name(span_of(names[_i].value), &out);
    assert_span(buf_peek(&out), names[_i].decoded);
    buf_free(&out);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, decodes_values, values);
    add_table_test(tests, shows_whole_characters, cuts);
    add_table_test(tests, decodes_names, names);
}
