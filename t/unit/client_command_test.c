#include "proto/mail_command.h"
#include "proto/sasl_client.h"
#include "t/unit/unit.h"

static const struct command_path {
    const char *address;
    bool safe;
} paths[] = {
    { "", true },
    { "a@b.test", true },
    { "\"a> b\\\"\\\\\"@b.test", true },
    { "\xc3\xa9@b.test", true },
    { "a@[IPv6:::1]", true },
    { "a@b.test>\r\nRSET", false },
    { "\"a\nb\"@b.test", false },
    { "a@b.test> NOTIFY=NEVER", false },
    { "a b@b.test", false },
    { "\"a@b.test", false },
    { "\"a\\\"@b.test", false },
    { "a\\\"> X=\"@b.test", false },
    { "\xe9@b.test", false },
};

START_TEST(tells_safe_paths)
{
    ck_assert_int_eq(path_is_safe(span_of(paths[_i].address)), paths[_i].safe);
}
END_TEST

static const struct mail {
    bool wanted, offered;
    const char *command;
} mails[] = {
    { true, true, "MAIL FROM:<a@b> SIZE=5000000000 BODY=8BITMIME SMTPUTF8" },
    { false, true, "MAIL FROM:<a@b> SIZE=5000000000" },
    { true, false, "MAIL FROM:<a@b>" },
};

START_TEST(uses_only_what_is_offered)
{
    const struct mail *row = &mails[_i];
    struct capabilities offers = { .size = row->offered,
                                   .eight_bit_mime = row->offered,
                                   .smtputf8 = row->offered };
    struct buf out = { 0 };
    mail_command_write(&(struct mail_command){ .sender = "a@b",
                                               .size = 5000000000,
                                               .eight_bit = row->wanted,
                                               .smtputf8 = row->wanted },
                       &offers, &out);
    assert_span(buf_peek(&out), row->command);
    buf_free(&out);
}
END_TEST

/* The CRAM-MD5 exchange is the example in RFC 2195. */
static const struct exchange {
    enum sasl_mechanism mechanism;
    const char *initial, *challenge, *answers[3];
} exchanges[] = {
    { SASL_PLAIN, "AHRpbQB0YW5zdGFhZnRhbnN0YWFm", "", { "AHRpbQB0YW5zdGFhZnRhbnN0YWFm" } },
    { SASL_LOGIN, "", "anything", { "dGlt", "dGFuc3RhYWZ0YW5zdGFhZg==" } },
    { SASL_CRAM_MD5,
      "",
      "PDE4OTYuNjk3MTcwOTUyQHBvc3RvZmZpY2UucmVzdG9uLm1jaS5uZXQ+",
      { "dGltIGI5MTNhNjAyYzdlZGE3YTQ5NWI0ZTZlNzMzNGQzODkw" } },
    { SASL_CRAM_MD5, "", "not base64!", { NULL } },
    { SASL_CRAM_MD5, "", "", { NULL } },
    { SASL_XOAUTH2, "dXNlcj10aW0BYXV0aD1CZWFyZXIgdGFuc3RhYWZ0YW5zdGFhZgEB", "e30=", { "" } },
    { SASL_OAUTHBEARER,
      "bixhPXRpbSwBaG9zdD1hLnRlc3QBcG9ydD01ODcBYXV0aD1CZWFyZXIgdGFuc3RhYWZ0YW5zdGFhZgEB",
      "e30=",
      { "AQ==" } },
};

START_TEST(answers_challenges_and_then_no_more)
{
    const struct exchange *row = &exchanges[_i];
    struct sasl_client client = { .mechanism = row->mechanism,
                                  .user = "tim",
                                  .pass = "tanstaaftanstaaf",
                                  .host = "a.test",
                                  .port = 587 };
    struct buf out = { 0 };
    sasl_client_start(&client, &out);
    assert_span(buf_peek(&out), row->initial);
    for (const char *const *answer = row->answers; *answer != NULL; answer++) {
        buf_clear(&out);
        ck_assert(sasl_client_answer(&client, span_of(row->challenge), &out));
        assert_span(buf_peek(&out), *answer);
    }
    ck_assert(!sasl_client_answer(&client, span_of(row->challenge), &out));
    buf_free(&out);
}
END_TEST

START_TEST(holds_back_credentials_too_long_for_the_command)
{
    char *token = xasprintf("%0600d", 0);
    struct sasl_client client = { .mechanism = SASL_PLAIN, .user = "tim", .pass = token };
    struct buf out = { 0 };
    sasl_client_start(&client, &out);
    ck_assert_uint_eq(buf_len(&out), 0);
    ck_assert(sasl_client_answer(&client, SPAN(""), &out));
    ck_assert_uint_eq(buf_len(&out), 808);
    buf_free(&out);
    free(token);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, tells_safe_paths, paths);
    add_table_test(tests, uses_only_what_is_offered, mails);
    add_table_test(tests, answers_challenges_and_then_no_more, exchanges);
    tcase_add_test(tests, holds_back_credentials_too_long_for_the_command);
}
