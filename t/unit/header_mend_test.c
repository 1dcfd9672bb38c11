/* From and Message-ID as clients write them. */
#include "t/unit/unit.h"

#include "proto/author.h"
#include "proto/message_id.h"

static const struct row {
    const char *value, *mended; /* NULL if it is to stay as it is. */
} authors[] = {
    { "a@b.test", NULL },
    { "Ann B. Roe <a@b.test>", NULL },
    { "\"Roe, Ann\" <a@b.test>", NULL },
    { "a@b.test (Roe, Ann)", NULL },
    { "=?UTF-8?Q?Zo=C3=AB?=\r\n <a@b.test>", NULL },
    { "a@b.test, Bo <c@d.test>", NULL },
    { "Robots:;", NULL },
    { "", "<s@origin.test>" },
    { "<>", "<s@origin.test>" },
    { "Disk\r\n Alert", "\"Disk Alert\" <s@origin.test>" },
    { "\"Cron\" <root>", "\"Cron\" <s@origin.test>" },
    { "Cron <root@>", "\"Cron\" <s@origin.test>" },
    { "=?UTF-8?Q?Zo=C3=AB?=", "=?UTF-8?Q?Zo=C3=AB?= <s@origin.test>" },
    { "Roe, Ann <a@b.test>", "\"Roe, Ann\" <a@b.test>" },
    { "[Shop] Orders <a@b.test>", "\"[Shop] Orders\" <a@b.test>" },
    { "a@b.test <a@b.test>", "\"a@b.test\" <a@b.test>" },
    { "Ann a@b.test", "\"Ann\" <a@b.test>" },
    { "Ann <a@b.test", "\"Ann\" <a@b.test>" },
};

START_TEST(an_author_is_mended_only_if_malformed)
{
    const struct row *row = &authors[_i];
    struct buf out = { 0 };
    ck_assert(author_is_well_formed(span_of(row->value)) == (row->mended == NULL));
    if (row->mended != NULL) {
        author_mend(&out, span_of(row->value), "s@origin.test", "relay.test");
        assert_span(buf_peek(&out), row->mended);
    }
    buf_free(&out);
}
END_TEST

static const struct row ids[] = {
    { "<1@a.test>", NULL },
    { "(app) <1.x$y@[192.0.2.1]> (app)", NULL },
    { "1@a.test", "<1@a.test>" },
    { "<1@a.test", "<1@a.test>" },
    { "1@a.test>", "<1@a.test>" },
    { "<<1@a.test>>", "<1@a.test>" },
    { "< 1@a.test >", "<1@a.test>" },
    { "\"1@a.test\"", "<1@a.test>" },
    { "<1>", "<1@origin.test>" },
    { "1@", "<1@origin.test>" },
    { "", "" }, /* A new one. */
    { "<>", "" },
    { "<order 1@a.test>", "" },
    { "<1@a@b>", "" },
};

START_TEST(a_message_id_is_mended_only_if_malformed)
{
    const struct row *row = &ids[_i];
    struct buf out = { 0 };
    ck_assert(message_id_is_well_formed(span_of(row->value)) == (row->mended == NULL));
    message_id_mend(&out, span_of(row->value), "s@origin.test", "relay.test");
    ck_assert(message_id_is_well_formed(buf_peek(&out)));
    if (row->mended != NULL && row->mended[0] == '\0')
        assert_span(span_skip(buf_peek(&out), 37), "@origin.test>");
    else if (row->mended != NULL)
        assert_span(buf_peek(&out), row->mended);
    buf_free(&out);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, an_author_is_mended_only_if_malformed, authors);
    add_table_test(tests, a_message_id_is_mended_only_if_malformed, ids);
}
