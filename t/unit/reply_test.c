#include "proto/reply.h"

#include <string.h>

#include "base/buf.h"
#include "proto/capabilities.h"
#include "proto/reply_rule.h"
#include "proto/sasl_client.h"
#include "t/unit/unit.h"

static struct reply_parser parser;

static struct reply parse(const char *wire)
{
    struct span input = span_of(wire);
    struct reply reply = { 0 };
    parser = (struct reply_parser){ 0 };
    ck_assert_int_eq(reply_parse(&parser, &input, &reply), REPLY_COMPLETE);
    return reply;
}

static const struct complete {
    const char *wire, *line;
    int code;
    struct enhanced_status status;
} complete[] = {
    { "250 ok\r\n", "250 ok", 250, { 2, 0, 0 } },
    { "250\r\n", "250", 250, { 2, 0, 0 } },
    { "250\n", "250", 250, { 2, 0, 0 } },
    { "250 2.1.5 ok\n", "250 2.1.5 ok", 250, { 2, 1, 5 } },
    { "250-a\r\n250 b\r\n", "250-a b", 250, { 2, 0, 0 } },
    { "250-\r\n250-\r\n250 \r\n", "250-", 250, { 2, 0, 0 } },
    { "550-5.7.26 Not\t \tsigned.\r\n550-5.7.26  See\r\n550 5.7.26 this \r\n",
      "550-5.7.26 Not signed. See this",
      550,
      { 5, 7, 26 } },
    { "550-Sorry\r\n550 5.1.1 no\r\n", "550-Sorry no", 550, { 5, 1, 1 } },
    { "220-host\r\n521 5.7.1 go away\r\n", "220-host 521 5.7.1 go away", 521, { 5, 7, 1 } },
    { "550 4.2.2 full\r\n", "550 4.2.2 full", 550, { 5, 2, 2 } },
    { "550 5.7.606 banned\r\n", "550 5.7.606 banned", 550, { 5, 7, 606 } },
    { "550-a\r\n550 5.1.2.3 is listed\r\n", "550-a 5.1.2.3 is listed", 550, { 5, 0, 0 } },
    { "550 5.1.1000 x\r\n", "550 5.1.1000 x", 550, { 5, 0, 0 } },
    { "421 RP-001\r\n", "421 RP-001", 421, { 4, 0, 0 } },
    { "451 a\rb\x1b[0m \xff \xc3\xa9\r\n", "451 a b [0m ? \xc3\xa9", 451, { 4, 0, 0 } },
};

START_TEST(reads_the_same_wherever_the_input_is_cut)
{
    const struct complete *row = &complete[_i];
    char *wire = xasprintf("%s354 next\r\n", row->wire);
    for (size_t cut = 0; cut < strlen(row->wire); cut++) {
        parser = (struct reply_parser){ 0 };
        struct reply reply = { 0 };
        struct span head = span_head(span_of(wire), cut);
        struct span tail = span_skip(span_of(wire), cut);
        ck_assert_int_eq(reply_parse(&parser, &head, &reply), REPLY_NEED_MORE);
        ck_assert_uint_eq(head.len, 0);
        ck_assert_int_eq(reply_parse(&parser, &tail, &reply), REPLY_COMPLETE);

        struct failure failure = reply_to_failure(&reply, FAILED_HOST);
        ck_assert_str_eq(failure.cause, row->line);
        ck_assert_int_eq(failure.code, row->code);
        ck_assert_mem_eq(&failure.status, &row->status, sizeof row->status);
        ck_assert(failure.from_peer);

        ck_assert_int_eq(reply_parse(&parser, &tail, &reply), REPLY_COMPLETE);
        assert_span(reply.lines, "354 next\n");
    }
    free(wire);
}
END_TEST

static const char *const malformed[] = {
    "\r\n",         "\n",          "25\r\n",
    "25\n",         "2x0 ok\r\n",  "2500 ok\r\n",
    "099 x",        "650 x\r\n",   "250-a\r\nrest\r\n",
    "\x16\x03\x01", " 250 ok\r\n",
};

START_TEST(refuses_what_is_no_reply_wherever_it_is_cut)
{
    struct span wire = span_of(malformed[_i]);
    for (size_t cut = 0; cut <= wire.len; cut++) {
        parser = (struct reply_parser){ 0 };
        struct reply reply;
        struct span head = span_head(wire, cut);
        struct span tail = span_skip(wire, cut);
        enum reply_result result = reply_parse(&parser, &head, &reply);
        if (result == REPLY_NEED_MORE)
            result = reply_parse(&parser, &tail, &reply);
        ck_assert_int_eq(result, REPLY_MALFORMED);
    }
}
END_TEST

START_TEST(cuts_a_long_reply_at_any_point_of_a_line)
{
    for (int padding = REPLY_KEPT - 40; padding < REPLY_KEPT + 5; padding++) {
        char *wire = xasprintf("451-4.3.0 %0*d\r\n451-4.3.0 b\r\n451 4.3.0 c\r\n", padding, 0);
        struct reply reply = parse(wire);
        ck_assert_uint_le(reply.lines.len, REPLY_KEPT);
        struct failure failure = reply_to_failure(&reply, FAILED_HOST);
        ck_assert_int_eq(failure.code, 451);
        ck_assert_int_eq(failure.status.subject, 3);
        ck_assert(span_starts(span_of(failure.cause), "451-4.3.0 000"));
        free(wire);
    }
}
END_TEST

START_TEST(gives_up_on_an_endless_reply)
{
    static const char *const pieces[] = { "250-more\r\n", "250 no line end " };
    parser = (struct reply_parser){ 0 };
    enum reply_result result = REPLY_NEED_MORE;
    size_t fed = 0;
    while (result == REPLY_NEED_MORE && fed <= 2 * REPLY_LIMIT) {
        struct span input = span_of(pieces[_i]);
        fed += input.len;
        result = reply_parse(&parser, &input, &(struct reply){ 0 });
    }
    ck_assert_int_eq(result, REPLY_MALFORMED);
    ck_assert_uint_gt(fed, REPLY_LIMIT);
}
END_TEST

static const struct offer {
    const char *wire;
    struct capabilities want;
} offers[] = {
    { "250 PIPELINING\r\n", { 0 } },
    { "250-mx\r\n250-pipelining\r\n250-SIZE 1000\r\n250-8BITMIME\r\n250-SMTPUTF8 \r\n"
      "250-dsn\r\n250-Chunking\r\n250-RequireTLS\r\n250 StartTLS\r\n",
      { true, true, true, true, true, true, true, true, 0 } },
    { "250-mx\r\n250-SIZES\r\n250-X STARTTLS\r\n250 XAUTH PLAIN\r\n", { 0 } },
    { "250-mx\r\n250 AUTH GSSAPI  cram-md5 PLAIN\r\n",
      { .mechanisms = SASL_PLAIN | SASL_CRAM_MD5 } },
    { "250-mx\r\n250 AUTH=LOGIN\r\n", { .mechanisms = SASL_LOGIN } },
};

START_TEST(reads_capabilities)
{
    struct reply reply = parse(offers[_i].wire);
    struct capabilities got = capabilities_read(&reply);
    const struct capabilities *want = &offers[_i].want;
    ck_assert_int_eq(got.pipelining, want->pipelining);
    ck_assert_int_eq(got.chunking, want->chunking);
    ck_assert_int_eq(got.size, want->size);
    ck_assert_int_eq(got.eight_bit_mime, want->eight_bit_mime);
    ck_assert_int_eq(got.smtputf8, want->smtputf8);
    ck_assert_int_eq(got.starttls, want->starttls);
    ck_assert_int_eq(got.dsn, want->dsn);
    ck_assert_int_eq(got.require_tls, want->require_tls);
    ck_assert_uint_eq(got.mechanisms, want->mechanisms);
}
END_TEST

static const struct rule {
    const char *wire;
    enum smtp_stage stage;
    enum ruled_action action;
    const char *category;
} rules[] = {
    { "550 5.1.1 No such user\r\n", STAGE_RCPT, RULED_REJECT, "recipient" },
    { "550 Never heard of them\r\n", STAGE_RCPT, RULED_REJECT, "other" },
    { "553 5.1.8 Bad domain\r\n", STAGE_MAIL, RULED_REJECT, "sender" },
    { "452 4.2.2 Full\r\n", STAGE_RCPT, RULED_DEFER, "capacity" },
    { "452 4.5.3 Too many\r\n", STAGE_RCPT, RULED_DEFER, "envelope" },
    { "421 RP-001\r\n", STAGE_MAIL, RULED_DEFER, "other" },
    { "550 5.7.26 Not signed\r\n", STAGE_DATA, RULED_REJECT, "auth" },
    { "554 5.7.1 No\r\n", STAGE_HANDSHAKE, RULED_REJECT, "policy" },
    { "421 4.7.0 Busy\r\n", STAGE_HANDSHAKE, RULED_DEFER, "network" },
    { "535 5.7.8 Wrong\r\n", STAGE_AUTH, RULED_DEFER, "auth" },
};

START_TEST(rules_on_a_refusal)
{
    struct reply reply = parse(rules[_i].wire);
    struct failure refusal = reply_to_failure(&reply, FAILED_HOST);
    struct ruling ruling = reply_rule(&refusal, rules[_i].stage);
    ck_assert_int_eq(ruling.action, rules[_i].action);
    ck_assert_str_eq(ruling.category, rules[_i].category);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, reads_the_same_wherever_the_input_is_cut, complete);
    add_table_test(tests, refuses_what_is_no_reply_wherever_it_is_cut, malformed);
    tcase_add_test(tests, cuts_a_long_reply_at_any_point_of_a_line);
    tcase_add_loop_test(tests, gives_up_on_an_endless_reply, 0, 2);
    add_table_test(tests, reads_capabilities, offers);
    add_table_test(tests, rules_on_a_refusal, rules);
}
