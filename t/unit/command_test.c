#include "t/unit/unit.h"

#include "base/buf.h"
#include "proto/command.h"

/* Reads wire in two pieces, as a session would, and notes each command as "verb:argument|". */
static void read_all(struct span wire, size_t cut, struct buf *log)
{
    struct command_reader reader = { 0 };
    struct command command;
    struct span input = span_head(wire, cut);
    for (int piece = 0; piece < 2; piece++) {
        while (command_read(&reader, &input, &command))
            buf_printf(log, "%d:%.*s|", command.verb, SPAN_ARG(command.argument));
        input = span_skip(wire, cut - input.len);
    }
}

/* The line is followed by a QUIT, which must come through unharmed. */
static void check_at_every_cut(struct span line, enum verb verb, const char *argument)
{
    struct buf wire = { 0 };
    struct buf log = { 0 };
    buf_append(&wire, line);
    buf_append_text(&wire, "QUIT\r\n");
    char *expected = xasprintf("%d:%s|%d:|", verb, argument, VERB_QUIT);
    for (size_t cut = 0; cut <= buf_len(&wire); cut++) {
        buf_clear(&log);
        read_all(buf_peek(&wire), cut, &log);
        assert_span(buf_peek(&log), expected);
    }
    free(expected);
    buf_free(&wire);
    buf_free(&log);
}

static const struct line_row {
    const char *wire;
    enum verb verb;
    const char *argument;
} lines[] = {
    { "EHLO a.example\r\n", VERB_EHLO, "a.example" },
    { "mAiL  FROM:<a@b> SIZE=1 \r\n", VERB_MAIL, "FROM:<a@b> SIZE=1" },
    { "noop\n", VERB_NOOP, "" },
    { "STARTTLS\r\n", VERB_STARTTLS, "" },
    { "\r\n", VERB_UNKNOWN, "" },
    { "DATAX\r\n", VERB_UNKNOWN, "" },
    { "POST / HTTP/1.1\r\n", VERB_HTTP, "/ HTTP/1.1" },
    { "NOOP\rRSET\r\n", VERB_MALFORMED, "" },
};

START_TEST(a_line_reads_the_same_wherever_it_is_cut)
{
    check_at_every_cut(span_of(lines[_i].wire), lines[_i].verb, lines[_i].argument);
}
END_TEST

START_TEST(a_nul_spoils_a_line)
{
    check_at_every_cut(SPAN("RCPT TO:<a@b>\0x\r\n"), VERB_MALFORMED, "");
}
END_TEST

START_TEST(a_long_line_is_reported_once_and_skipped)
{
    static const int lengths[] = { COMMAND_LIMIT, COMMAND_LIMIT + 1, COMMAND_LIMIT + 8 };
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        int length = lengths[i];
        char *line = xasprintf("%*s\r\n", length - 2, "RSET");
        check_at_every_cut(span_of(line), length > COMMAND_LIMIT ? VERB_TOO_LONG : VERB_RSET, "");
        free(line);
    }
}
END_TEST

static const struct path_row {
    const char *argument, *address, *parameters; /* No address: refused. */
} paths[] = {
    { "FROM:<a@b>", "a@b", "" },
    { "from : <a@b>  SIZE=1 BODY=7BIT", "a@b", "SIZE=1 BODY=7BIT" },
    { "FROM:<>", "", "" },
    { "FROM:<@x.example,@y.example:a@b>", "a@b", "" },
    { "FROM:<\"a> \\\"b\"@c> X", "\"a> \\\"b\"@c", "X" },
    { "FROM:<a@[IPv6:::1]>", "a@[IPv6:::1]", "" },
    { "FROM:<@x.example:>", NULL, NULL },
    { "FROM:<@x.example>", NULL, NULL },
    { "FROM:", NULL, NULL },
    { "FROM:<<a@b>", NULL, NULL },
    { "FROM:a@b, <c@d>", NULL, NULL },
    { "FROM:<a@b <c@d> e@f>", NULL, NULL },
    { "FROMAGE:<a@b>", NULL, NULL },
    { "FROM:<a@b", NULL, NULL },
    { "FROM:<\"a@b>", NULL, NULL },
    { "FROM:<\"a\\", NULL, NULL },
    { "TO:<a@b>", NULL, NULL },
    { "FROM", NULL, NULL },
    { "", NULL, NULL },
};

START_TEST(a_path_is_split_from_its_parameters)
{
    const struct path_row *row = &paths[_i];
    struct command_path path;
    ck_assert(command_parse_path(span_of(row->argument), "FROM", &path) == (row->address != NULL));
    if (row->address != NULL) {
        assert_span(path.address, row->address);
        assert_span(path.parameters, row->parameters);
        ck_assert(!path.loose);
    }
}
END_TEST

static const struct path_row loose_paths[] = {
    { "FROM:a@b", "a@b", "" },
    { "FROM: a@b SIZE=1 AUTH=<>", "a@b", "SIZE=1 AUTH=<>" },
    { "FROM:a@b (Disk Alert) SIZE=1", "a@b", "SIZE=1" },
    { "FROM:\"a b\"@c", "\"a b\"@c", "" },
    { "FROM:<Disk Alert <a@b>> SIZE=1", "a@b", "SIZE=1" },
    { "FROM:<a@b <a@b> >", "a@b", "" },
    { "FROM:Alert, Disk <a@b>", "a@b", "" },
    { "FROM:\"x@y, <z>\"<a@b>", "a@b", "" },
    { "FROM:<<a@b>>", "a@b", "" },
    { "FROM:< a@b >", "a@b", "" },
    { "FROM:<a@b >", "a@b", "" },
    { "FROM:<a@b (Disk)>", "a@b", "" },
    { "FROM:<'a@b'>", "a@b", "" },
    { "FROM:\"a@b\" SIZE=1", "a@b", "SIZE=1" },
    { "FROM:<\"a@b\">", "a@b", "" },
    { "FROM:\"a@b\"@c", "\"a@b\"@c", "" },
    { "FROM:<a@b.>", "a@b", "" },
    { "FROM:<a@b>SIZE=1", "a@b", "SIZE=1" },
    { "FROM <a@b>", "a@b", "" },
    { "FROM:< >", "", "" },
};

START_TEST(a_loose_path_is_read_and_marked)
{
    struct command_path path;
    ck_assert(command_parse_path(span_of(loose_paths[_i].argument), "FROM", &path) && path.loose);
    assert_span(path.address, loose_paths[_i].address);
    assert_span(path.parameters, loose_paths[_i].parameters);
}
END_TEST

static const struct parameter_row {
    const char *text;
    enum parameter_result as_mail, as_rcpt;
} parameters[] = {
    { "", PARAMETERS_OK, PARAMETERS_OK },
    { "body=8bitmime RET=HDRS ENVID=x AUTH=<>", PARAMETERS_OK, PARAMETER_UNKNOWN },
    { "NOTIFY=NEVER ORCPT=rfc822;a@b", PARAMETER_UNKNOWN, PARAMETERS_OK },
    { "NOTIFY", PARAMETER_UNKNOWN, PARAMETER_MALFORMED },
    { "SIZE=-1", PARAMETER_MALFORMED, PARAMETER_UNKNOWN },
    { "SIZE=99999999999999999999", PARAMETER_MALFORMED, PARAMETER_UNKNOWN },
    { "BODY=BINARYMIME", PARAMETER_MALFORMED, PARAMETER_UNKNOWN },
    { "SMTPUTF8=yes", PARAMETER_MALFORMED, PARAMETER_UNKNOWN },
    { "SIZE=1 REQUIRETLS", PARAMETERS_OK, PARAMETER_UNKNOWN },
    { "SIZE=1 MT-PRIORITY=3", PARAMETER_UNKNOWN, PARAMETER_UNKNOWN },
};

START_TEST(parameters_are_checked)
{
    struct mail_parameters mail;
    struct span text = span_of(parameters[_i].text);
    ck_assert_int_eq(command_parse_mail_parameters(text, &mail), parameters[_i].as_mail);
    ck_assert_int_eq(command_parse_rcpt_parameters(text, &(struct dsn_rcpt){ 0 }),
                     parameters[_i].as_rcpt);
}
END_TEST

START_TEST(values_are_read)
{
    struct mail_parameters mail;
    command_parse_mail_parameters(SPAN("SIZE=5000000000  smtputf8"), &mail);
    ck_assert(mail.size == UINT64_C(5000000000) && mail.smtputf8);

    uint64_t size;
    bool last;
    ck_assert(command_parse_bdat(SPAN("12"), &size, &last) && size == 12 && !last);
    ck_assert(command_parse_bdat(SPAN("0 last"), &size, &last) && size == 0 && last);
    ck_assert(!command_parse_bdat(SPAN(""), &size, &last));
    ck_assert(!command_parse_bdat(SPAN("-1"), &size, &last));
    ck_assert(!command_parse_bdat(SPAN("1 LAST X"), &size, &last));
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, a_line_reads_the_same_wherever_it_is_cut, lines);
    tcase_add_test(tests, a_nul_spoils_a_line);
    tcase_add_test(tests, a_long_line_is_reported_once_and_skipped);
    add_table_test(tests, a_loose_path_is_read_and_marked, loose_paths);
    add_table_test(tests, a_path_is_split_from_its_parameters, paths);
    add_table_test(tests, parameters_are_checked, parameters);
    tcase_add_test(tests, values_are_read);
}
