#include "proto/originators.h"

#include <string.h>

#include "t/unit/unit.h"

#define FAULT NULL
#define SAME ""

/* What is listed for the header as it was received, and as it would be sent. */
static const struct row {
    const char *header, *received, *final;
} rows[] = {
    { "From: me@own.test", "own.test ", SAME },
    { "fROM :\tMe <ME@Own.TEST>", "own.test ", SAME },
    { "From:\r\n Me\r\n\t<me@own.test>", "own.test ", SAME },
    { "From: me@own.test,\r\n boss@other.test", "own.test other.test ", SAME },
    { "From: me@own.test\r\nTo: a@b.test\r\nFrom: boss@other.test", "own.test other.test ", SAME },
    { "From: me@own.test\r\nSender: boss@other.test", "own.test other.test ", SAME },
    { "From: me@own.test\r\nSender:\r\nReply-To: jo@other.test", "own.test ", SAME },
    { "From: Team: me@own.test, boss@other.test;", "own.test other.test ", SAME },
    { "From: me@own.test; boss@other.test", "own.test other.test ", SAME },
    { "From: <me@own.test> <boss@other.test>", "own.test other.test ", SAME },
    { "From: <me@own.test> boss@other.test", "own.test other.test ", SAME },
    { "From: boss@other.test <me@own.test>", "other.test own.test ", SAME },
    { "From: <@own.test:boss@other.test>", "own.test other.test ", SAME },
    { "From: <@other.test:me@own.test>", "other.test own.test ", SAME },
    { "From: boss (x) @ (y) other.test (me@own.test)", "other.test ", SAME },
    { "From: ,me@own.test,,", "own.test ", SAME },

    /* Names and comments are free text. */
    { "From: \"jo@other.test via Shop\" <me@own.test>", "own.test ", SAME },
    { "From: \"a \\\" <boss@other.test>\" <me@own.test>", "own.test ", SAME },
    { "From: me@own.test (a (nested\\)) boss@other.test)", "own.test ", SAME },
    { "From: \"boss@other.test\"@own.test", "own.test ", SAME },
    { "From: =?utf-8?q?boss=40other.test?= <me@own.test>", "own.test ", SAME },
    { "From: [Shop] J\xc3\xb6 :) <me@own.test>", "own.test ", SAME },

    { "From: me@B\xc3\x9c"
      "cher.test, you@xn--bcher-kva.test",
      "xn--bcher-kva.test ", SAME },
    { "From: me@\xd0\xbewn.test", "xn--wn-emc.test ", SAME },
    { "From: boss@other\xe3\x80\x82test", "other.test ", SAME },

    /* These pass only once they are mended. */
    { "Subject: none", "", FAULT },
    { "Sender: me@own.test", "own.test ", FAULT },
    { "From:", "", FAULT },
    { "From: root", "", FAULT },
    { "From: nobody:;", "", FAULT },
    { "From: \"boss@other.test\" <>", "", FAULT },
    { "From: =?utf-8?q?boss=40other.test?=", "", FAULT },
    { "From: \"boss@other.test\", me@own.test", "own.test ", FAULT },
    { "From: <\"boss@other.test\"> me@own.test", "own.test ", FAULT },
    { "From: Tea @ Home <me@own.test>", "own.test ", "home own.test " },
    { "From: Me <me@own.test", "own.test ", FAULT },
    { "From: me@own.test\r\nFrom: Boss", "own.test ", FAULT },
    { "From: [\"] <boss@other.test> [\"] <me@own.test>", "own.test ", FAULT },
    { "From: \\\"<boss@other.test>\" <me@own.test>", "own.test ", FAULT },
    { "From: me@own.test\r\nSubject: a\rFrom: boss@other.test", "own.test ", FAULT },

    { "From: boss@other.test(x).own.test", FAULT, FAULT },
    { "From: boss@other.test\r\n .own.test", FAULT, FAULT },
    { "From: me@own. test", FAULT, FAULT },
    { "From: boss@other.test@own.test", FAULT, FAULT },
    { "From: me@own.test boss@other.test", FAULT, FAULT },
    { "From: me@own.test\rFrom: boss@other.test", FAULT, FAULT },
    { "From: boss@other.test.", FAULT, FAULT },
    { "From: me@[192.0.2.1]", FAULT, FAULT },
    { "From: me@", FAULT, FAULT },
    { "From: \"Me <me@own.test>", FAULT, FAULT },
    { "From: me@own.test (<boss@other.test>", FAULT, FAULT },
    { "From: \"\x01\" <me@own.test>", FAULT, FAULT },
    { "From: =?utf-8?q?boss=40other.test=00?=@own.test", FAULT, FAULT },
    { "From: =?utf-8?q?boss@other.test?= <me@own.test>", FAULT, FAULT },
};

static void assert_listed(const char *(*add)(struct buf *, struct span), const char *expected,
                          const char *text)
{
    struct buf header = { 0 }, domains = { 0 };
    buf_printf(&header, "%s\r\n", text);
    const char *fault = add(&domains, buf_peek(&header));
    ck_assert_msg((fault != NULL) == (expected == FAULT), "%s: %s", text,
                  fault != NULL ? fault : buf_text(&domains));
    if (fault == NULL)
        assert_span(buf_peek(&domains), expected);
    buf_free(&header);
    buf_free(&domains);
}

START_TEST(lists_every_domain_or_finds_a_fault)
{
    const struct row *row = &rows[_i];
    bool same = row->final != FAULT && row->final[0] == '\0';
    assert_listed(originators_add_received, row->received, row->header);
    assert_listed(originators_add_final, same ? row->received : row->final, row->header);
}
END_TEST

START_TEST(the_list_is_bounded)
{
    struct buf header = { 0 }, domains = { 0 };
    for (int i = 0; i < 1000; i++)
        buf_printf(&header, "From: me@d%d.test\r\n", i);
    ck_assert_ptr_nonnull(originators_add_final(&domains, buf_peek(&header)));
    ck_assert_uint_le(buf_len(&domains), ORIGINATOR_DOMAINS_BYTES);
    buf_free(&header);
    buf_free(&domains);
}
END_TEST

START_TEST(a_field_that_passes_names_a_domain_whatever_it_holds)
{
    static const char *const pieces[] = { "me@own.test",
                                          "boss@other.test",
                                          "@",
                                          "\"",
                                          "(",
                                          ")",
                                          "<",
                                          ">",
                                          "[",
                                          "]",
                                          "\\",
                                          ",",
                                          ":",
                                          ";",
                                          " ",
                                          ".",
                                          "x" };
    uint64_t seed = 1;
    size_t passed = 0;
    for (int round = 0; round < 20000; round++) {
        struct buf header = { 0 }, domains = { 0 };
        buf_append_text(&header, "From: ");
        for (uint32_t left = seeded_below(&seed, 7); left > 0; left--)
            buf_append_text(&header, pieces[seeded_below(&seed, COUNT_OF(pieces))]);
        const char *text = buf_text(&header);
        if (originators_add_final(&domains, buf_peek(&header)) == NULL) {
            bool is_hidden = strpbrk(text, "\"(") != NULL;
            passed++;
            ck_assert_msg(buf_len(&domains) > 0, "%s", text);
            if (!is_hidden && strstr(text, "other.test") != NULL)
                ck_assert_msg(strstr(buf_text(&domains), "other.test") != NULL, "%s", text);
        }
        buf_free(&header);
        buf_free(&domains);
    }
    ck_assert_uint_gt(passed, 500);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, lists_every_domain_or_finds_a_fault, rows);
    tcase_add_test(tests, the_list_is_bounded);
    tcase_add_test(tests, a_field_that_passes_names_a_domain_whatever_it_holds);
}
