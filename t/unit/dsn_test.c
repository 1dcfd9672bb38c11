#include "proto/dsn.h"

#include <string.h>

#include "proto/header.h"
#include "t/unit/unit.h"

static struct failure failure;
static struct dsn dsn;
static struct buf notice;

static void set_up(void)
{
    failure = failure_local(FAILED_RECIPIENT, 550, STATUS(5, 1, 1), "550 5.1.1 No such user");
    failure.from_peer = true;
    dsn = (struct dsn){
        .action = DSN_FAILED,
        .daemon_name = "Mail Delivery Subsystem",
        .daemon_address = "mailer-daemon@relay.test",
        .reporting_mta = "relay.test",
        .notice_id = "b2",
        .queue_id = "a1",
        .sender = "alice@origin.test",
        .recipient = "gone@example.test",
        .remote_mta = "mx.example.test",
        .failure = &failure,
        .original_header = SPAN("Message-ID: <m@origin.test>\r\nSubject: Hi\r\n"),
        .arrival_ms = 1000,
        .now_ms = 61000,
        .retry_until_ms = 86400000,
    };
}

static void tear_down(void)
{
    buf_free(&notice);
}

static const char *compose(void)
{
    buf_clear(&notice);
    dsn_compose(&dsn, &notice);
    return buf_text(&notice);
}

static void assert_has(const char *text)
{
    ck_assert_msg(strstr(compose(), text), "no \"%s\" in:\n%.2000s", text, compose());
}

static void assert_lacks(const char *text)
{
    ck_assert_msg(!strstr(compose(), text), "\"%s\" in:\n%.2000s", text, compose());
}

START_TEST(composes_a_failure)
{
    ck_assert_str_eq(compose(),
                     "From: Mail Delivery Subsystem <mailer-daemon@relay.test>\r\n"
                     "To: alice@origin.test\r\n"
                     "Subject: Delivery Status Notification (Failure: gone@example.test)\r\n"
                     "Date: Thu, 01 Jan 1970 00:01:01 +0000\r\n"
                     "Message-ID: <b2@relay.test>\r\n"
                     "In-Reply-To: <m@origin.test>\r\n"
                     "References: <m@origin.test>\r\n"
                     "X-Failed-Recipients: gone@example.test\r\n"
                     "Auto-Submitted: auto-replied\r\n"
                     "MIME-Version: 1.0\r\n"
                     "Content-Type: multipart/report; report-type=delivery-status;\r\n"
                     " boundary=\"=_b2\"\r\n"
                     "\r\n--=_b2\r\n"
                     "Content-Type: text/plain; charset=utf-8\r\n\r\n"
                     "Your message could not be delivered to:\r\n\r\n"
                     "    gone@example.test\r\n\r\n"
                     "The server mx.example.test answered:\r\n\r\n"
                     "    550 5.1.1 No such user\r\n\r\n"
                     "No further attempt will be made.\r\n"
                     "\r\n--=_b2\r\n"
                     "Content-Type: message/delivery-status\r\n\r\n"
                     "Reporting-MTA: dns; relay.test\r\n"
                     "X-ZoneMTA-Queue-ID: a1\r\n"
                     "X-ZoneMTA-Sender: rfc822; alice@origin.test\r\n"
                     "Arrival-Date: Thu, 01 Jan 1970 00:00:01 +0000\r\n\r\n"
                     "Final-Recipient: rfc822; gone@example.test\r\n"
                     "Action: failed\r\n"
                     "Status: 5.1.1\r\n"
                     "Remote-MTA: dns; mx.example.test\r\n"
                     "Diagnostic-Code: smtp; 550 5.1.1 No such user\r\n"
                     "Last-Attempt-Date: Thu, 01 Jan 1970 00:01:01 +0000\r\n"
                     "\r\n--=_b2\r\n"
                     "Content-Type: text/rfc822-headers\r\n\r\n"
                     "Message-ID: <m@origin.test>\r\nSubject: Hi\r\n"
                     "\r\n--=_b2--\r\n");
}
END_TEST

START_TEST(a_delay_never_reads_as_a_failure)
{
    dsn.action = DSN_DELAYED;
    assert_has("(Delay: gone@example.test)\r\n");
    assert_has("Action: delayed\r\nStatus: 4.1.1\r\n");
    assert_has("Will-Retry-Until: Fri, 02 Jan 1970 00:00:00 +0000\r\n");
    assert_lacks("X-Failed-Recipients");
}
END_TEST

START_TEST(our_own_words_are_not_put_in_the_peers_mouth)
{
    failure = failure_local(FAILED_HOST, 451, STATUS(4, 4, 1), "connection refused");
    dsn.remote_mta = "";
    dsn.arrival_ms = 0;
    assert_has("Action: failed\r\nStatus: 4.4.1\r\n"
               "Diagnostic-Code: X-Godwit; connection refused\r\n");
    assert_lacks("answered");
    assert_lacks("Arrival-Date");
}
END_TEST

START_TEST(a_missing_status_follows_the_code)
{
    failure.status = STATUS(0, 0, 0);
    assert_has("Status: 5.0.0\r\n");
    failure.code = 421;
    assert_has("Status: 4.0.0\r\n");
}
END_TEST

START_TEST(an_ascii_sender_gets_a_seven_bit_notice)
{
    dsn.daemon_name = "Büro";
    dsn.recipient = "jü+😀@例.test";
    dsn.original_header = SPAN("Subject: é \r\n");
    failure_set_cause(&failure, SPAN("550 né"));
    assert_has("From: =?UTF-8?Q?B=C3=BCro?= <");
    assert_has("Final-Recipient: utf-8; j\\x{FC}\\x{2B}\\x{1F600}@\\x{4F8B}.test\r\n");
    assert_has("    550 n=C3=A9\r\n");
    assert_has("quoted-printable\r\n\r\nSubject: =C3=A9=20\r\n");
    ck_assert(span_is_ascii(buf_peek(&notice)));
}
END_TEST

START_TEST(an_international_sender_gets_a_global_notice)
{
    dsn.sender = "zoë@origin.test";
    dsn.recipient = "jü@例.test";
    dsn.original_header = SPAN("Subject: é\r\n");
    assert_has("To: zoë@origin.test\r\n");
    assert_has("Content-Type: message/global-delivery-status\r\n");
    assert_has("Final-Recipient: utf-8; jü@例.test\r\n");
    assert_has("message/global-headers\r\nContent-Transfer-Encoding: 8bit\r\n\r\nSubject: é\r\n");
}
END_TEST

START_TEST(a_name_cannot_pose_as_an_address)
{
    dsn.daemon_name = "<a@b>,";
    assert_has("From: =?UTF-8?Q?=3Ca=40b=3E=2C?= <mailer-daemon@relay.test>\r\n");
}
END_TEST

START_TEST(a_huge_header_is_cut_between_lines)
{
    struct buf header = { 0 };
    for (int i = 0; i < 10000; i++)
        buf_printf(&header, "X-Filler: %05d\r\n", i);
    dsn.original_header = buf_peek(&header);
    assert_has("X-Filler: 03854\r\n\r\n--=_b2--\r\n");
    buf_free(&header);
}
END_TEST

static const char *hostile_text(struct buf *text, uint64_t *seed)
{
    static const char *const pieces[] = {
        "\r\n", "\r",   "\n",   "\r\n\r\n", "\r\n--=_b2--\r\n", "--=_b2\r\n", "\r\nEvil: 1", " ",
        "é",    "\xff", "\x01", "=",        "Message-ID: <",    ">",          "a@b",         "\t",
    };
    buf_clear(text);
    for (uint32_t count = seeded_below(seed, 6); count > 0; count--) {
        const char *piece = pieces[seeded_below(seed, COUNT_OF(pieces))];
        for (int copies = seeded_below(seed, 12) == 0 ? 1100 : 1; copies > 0; copies--)
            buf_append_text(text, piece);
    }
    return buf_text(text);
}

static void assert_structure_is_intact(struct span rest)
{
    int boundaries = 0;
    int blank_lines_in_report = 0;
    bool well_formed = true;
    bool forged = false;
    while (rest.len > 0) {
        struct span line = span_cut(&rest, '\n');
        well_formed &= line.len > 0 && line.len <= 999 &&
                       memchr(line.ptr, '\r', line.len) == line.ptr + line.len - 1;
        boundaries += span_starts(line, "--=_b2");
        blank_lines_in_report += boundaries == 2 && line.len == 1;
        bool among_fields = boundaries == 0 || boundaries == 2;
        forged |= among_fields && span_starts(line, "Evil");
    }
    ck_assert(well_formed);
    ck_assert(!forged);
    ck_assert_int_eq(boundaries, 4);
    ck_assert_int_eq(blank_lines_in_report, 3);
}

START_TEST(no_input_changes_the_structure)
{
    const char **inputs[] = { &dsn.daemon_name, &dsn.daemon_address, &dsn.reporting_mta,
                              &dsn.queue_id,    &dsn.sender,         &dsn.recipient,
                              &dsn.remote_mta };
    struct buf texts[COUNT_OF(inputs) + 1] = { 0 };
    struct buf *spare = &texts[COUNT_OF(inputs)];
    uint64_t seed = 1;
    for (int round = 0; round < 1000; round++) {
        for (size_t i = 0; i < COUNT_OF(inputs); i++)
            *inputs[i] = hostile_text(&texts[i], &seed);
        span_copy(failure.cause, sizeof failure.cause, span_of(hostile_text(spare, &seed)));
        dsn.original_header = span_of(hostile_text(spare, &seed));
        struct span text = span_of(compose());
        assert_structure_is_intact(text);
        assert_span(header_value(text, "Auto-Submitted"), "auto-replied");
        bool global = strstr(text.ptr, "global-delivery-status") != NULL;
        ck_assert(global ? span_is_utf8(text) : span_is_ascii(text));
    }
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        buf_free(&texts[i]);
}
END_TEST

static const struct {
    const char *sender;
    bool wanted;
} messages[] = {
    { "a@b", true },
    { "", false },
    { "MAILER-DAEMON@b", false },
    { "not-mailer-daemon@b", true },
};

START_TEST(a_notice_gets_no_notice)
{
    ck_assert_int_eq(dsn_unwanted(messages[_i].sender) == NULL, messages[_i].wanted);
}
END_TEST

START_TEST(success_never_reads_as_a_failure)
{
    dsn.action = DSN_RELAYED;
    dsn.original_body = &SPAN("The body.\r\n");
    assert_has("Action: relayed\r\nStatus: 2.0.0\r\n");
    assert_lacks("X-Failed-Recipients");
    assert_lacks("The body.");
    dsn.action = DSN_DELIVERED;
    failure.status = STATUS(2, 1, 5);
    assert_has("Action: delivered\r\nStatus: 2.1.5\r\n");
}
END_TEST

START_TEST(valid_parameters_come_back_decoded)
{
    dsn.envid = SPAN("a+20b");
    dsn.orcpt = SPAN("utf-8;\xc3\xa9\\x{2B}@b");
    assert_has("\r\n\r\nOriginal-Envelope-Id: a b\r\nReporting-MTA:");
    assert_has("\r\n\r\nOriginal-Recipient: utf-8; \\x{E9}\\x{2B}@b\r\nFinal-Recipient:");
    dsn.envid = dsn.orcpt = SPAN("x;+0D+0AAction:+20delivered");
    assert_lacks("Original-");
}
END_TEST

START_TEST(a_message_is_returned_whole_if_a_part_can_hold_it)
{
    dsn.original_body = &SPAN("--x\r\n");
    assert_has("Content-Type: message/rfc822\r\n\r\nMessage-ID:");
    assert_has("Subject: Hi\r\n\r\n--x\r\n\r\n--=_b2--\r\n");
    dsn.original_body = &SPAN("\xe9\r\n");
    assert_has("message/rfc822\r\nContent-Transfer-Encoding: 8bit\r\n");
    assert_span(header_value(buf_peek(&notice), "Content-Transfer-Encoding"), "8bit");

    char long_line[1001];
    memset(long_line, 'x', sizeof long_line);
    long_line[999] = '\r';
    long_line[1000] = '\n';
    const struct span unfit[] = { SPAN("--=_b2--\r\n"), SPAN("a\0\r\n"),
                                  SPAN("a\n"),          SPAN("a\rb\r\n"),
                                  SPAN("a\r"),          { long_line, sizeof long_line } };
    for (size_t i = 0; i < COUNT_OF(unfit); i++) {
        dsn.original_body = &unfit[i];
        assert_has("text/rfc822-headers");
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, composes_a_failure);
    tcase_add_test(tests, a_delay_never_reads_as_a_failure);
    tcase_add_test(tests, our_own_words_are_not_put_in_the_peers_mouth);
    tcase_add_test(tests, a_missing_status_follows_the_code);
    tcase_add_test(tests, an_ascii_sender_gets_a_seven_bit_notice);
    tcase_add_test(tests, an_international_sender_gets_a_global_notice);
    tcase_add_test(tests, a_name_cannot_pose_as_an_address);
    tcase_add_test(tests, a_huge_header_is_cut_between_lines);
    tcase_add_test(tests, no_input_changes_the_structure);
    tcase_add_test(tests, success_never_reads_as_a_failure);
    tcase_add_test(tests, valid_parameters_come_back_decoded);
    tcase_add_test(tests, a_message_is_returned_whole_if_a_part_can_hold_it);
    add_table_test(tests, a_notice_gets_no_notice, messages);
}
