/* The reports here are model-written in the manner of real servers, and model-labelled. */
#include <string.h>

#include "proto/header.h"
#include "proto/reply_rule.h"
#include "proto/report/report.h"
#include "t/unit/unit.h"

#define DAEMON "From: MAILER-DAEMON@mx.b.test\nTo: shop@a.test\nSubject: Returned mail\n\n"
#define PERSON "From: Ann <ann@b.test>\nTo: shop@a.test\n"
/* Its words would make any recipient dead, if they were taken for the report's. */
#define RETURNED                                                                                   \
    "Return-Path: <b-1@bounces.a.test>\nX-Godwit-Delivery: b-2\nReceived: by a.test\n"             \
    "From: shop@a.test\nTo: ann@b.test\nMessage-ID:\n <1@a.test>\n\n"                              \
    "Final-Recipient: rfc822; eve@b.test\nAction: failed\n550 5.1.1 <eve@b.test> User unknown\n"
#define REPORT(type, text, fields)                                                                 \
    "From: robot@b.test\nContent-Type: multipart/report;\n boundary=\"=b\"\n\n--=b\n\n" text       \
    "\n--=b\nContent-Type: message/" type "\n\n" fields                                            \
    "\n--=b\nContent-Type: message/rfc822\n\n" RETURNED "--=b--\n"
#define NOTICE(text, fields) REPORT("delivery-status", text, "Reporting-MTA: dns; b\n\n" fields)
#define FEEDBACK(fields) REPORT("feedback-report", "A report.", fields)
#define ANN "Final-Recipient: rfc822; ann@b.test\n"
#define BOB "Final-Recipient: RFC822;<bob@b.test>\n"

static const struct {
    const char *want, *message;
} reports[] = {
    { "bounce ann@b.test 5.1.1 recipient dead", NOTICE("", ANN "Action: failed\nStatus: 5.1.1\n") },
    { "bounce ann@b.test 5.2.2 capacity bob@b.test 5.0.0 recipient dead",
      NOTICE("", "Action: failed\n" ANN "Status: 5.2.2\n\nDiagnostic-Code: smtp; 550-No such\n"
                 "550 user\nAction: failed\nStatus: 5.0.0\n" BOB) },
    { "bounce bob@b.test 4.4.7 network",
      NOTICE("", ANN "Action: delayed\nStatus: 4.4.1\n" BOB "Action: failed\nStatus: 4.4.7\n") },
    { "delay ann@b.test 4.1.1 recipient",
      NOTICE("", ANN "Action: delayed\nStatus: 4.1.1\nDiagnostic-Code: smtp; 550 User unknown\n") },
    { "other", NOTICE("", ANN "Action: relayed\nStatus: 2.0.0\n") },
    { "bounce ann@b.test 5.1.1 other",
      NOTICE("", ANN "Action: failed\nStatus: 5.1.1\nDiagnostic-Code: SMTP; 550 Go away\n") },
    { "bounce ann@b.test 5.1.1 recipient",
      NOTICE("<ann@b.test>: host mx said: 550 5.1.1 User unknown (in reply to MAIL\n FROM command)",
             ANN
             "Action: failed\nStatus: 5.1.1\nDiagnostic-Code: smtp; 550 5.1.1 User unknown\n") },
    { "bounce zoë@b.test 5.1.1 recipient dead",
      REPORT("global-delivery-status", "",
             "Final-Recipient: utf-8; zo\\x{EB}@b.test\nAction: failed\nStatus: 5.1.1\n") },
    { "bounce 用户@例子.test 5.1.1 recipient dead",
      REPORT("global-delivery-status", "",
             "Final-Recipient: utf-8; 用户@例子.test\nAction: failed\nStatus: 5.1.1\n") },
    { "bounce ann@b.test 5.3.0 other",
      NOTICE("", "Final-Recipient: rfc822; |/bin/filter@mx.b.test\nAction: failed\nStatus: 5.3.0\n"
                 "Original-Recipient: rfc822;ann@b.test\n") },
    { "bounce ann@b.test 5.1.1 recipient dead",
      DAEMON "--x\nContent-Type: message/delivery-status\nContent-Transfer-Encoding: base64\n\n"
             "RmluYWwtUmVjaXBpZW50OiByZmM4MjI7YW5uQGIudGVzdApTdGF0dXM6IDUuMS4xCg==\n--x--\n" },

    { "complaint ann@b.test 0.0.0 abuse", FEEDBACK("Feedback-Type: abuse\n") },
    { "complaint bob@b.test 0.0.0 fraud",
      FEEDBACK("Feedback-Type: Fraud\nOriginal-Rcpt-To: <bob@b.test>\n") },
    { "other", FEEDBACK("Feedback-Type: auth-failure\n") },
    { "other", FEEDBACK("Feedback-Type: not-spam\n") },
    { "other", REPORT("disposition-notification", "Read.", ANN "Disposition: displayed\n") },

    /* In the manner of Exim, qmail, Sendmail, Exchange and OpenSMTPD. */
    { "bounce ann@b.test 5.0.0 recipient dead bob@b.test 5.0.0 capacity",
      "X-Failed-Recipients: ann@b.test,\n bob@b.test\n" DAEMON
      "These addresses failed:\n\n  ann@b.test\n    Unrouteable address\n"
      "  bob@b.test\n    mailbox is full\n\n------ A copy of the message ------\n\n" RETURNED },
    { "bounce ann@b.test 5.0.0 recipient",
      DAEMON "  ann@b.test\n    error from remote mail server after MAIL FROM:<x@a.test>:\n"
             "    550 No such user\n\n" RETURNED },
    { "bounce ann@b.test 5.1.1 recipient dead bob@b.test 5.7.1 spam",
      DAEMON "I have given up.\n\n<ann@b.test>:\nSorry, no mailbox here by that name. (#5.1.1)\n\n"
             "<bob@b.test>:\n192.0.2.1 failed after I sent the message.\nRemote host said: 554 "
             "5.7.1 Spam; write to help@b.test\n\n--- Below is a copy.\n\n" RETURNED },
    { "bounce ann@b.test 5.0.0 other", DAEMON
      ">>> RCPT To:<ann@b.test>\n<<< 550 Go away\n550 5.1.1 <ann@b.test>... User unknown\n" },
    { "bounce ann@b.test 5.1.1 recipient dead",
      "From: System Administrator <postmaster@b.test>\nSubject: Unzustellbar: Hallo\n"
      "Content-Type: text/html; charset=iso-8859-1\nContent-Transfer-Encoding: quoted-printable\n\n"
      "<p>Fehler bei diesen Empf=E4ngern:</p><a href=3D\"x\">ann@b.=\ntest</a><br>#5.1.1\n" },
    { "delay ann@b.test 4.0.0 other",
      DAEMON "A message is delayed for these recipients:\n\nann@b.test: Host not found\n\n"
             "It will be retried.\n\n" RETURNED },
    { "bounce ann@b.test 5.0.0 recipient dead",
      "From: postmaster@b.test\nSubject: =?UTF-8?B?6YWN5L+h5LiN6IO9?=\n\n"
      "\x1b$B08@h$,B8:_$7$^$;$s\x1b(B\n<ann@b.test>\n" },
    { "bounce ann@b.test 5.0.0 other", DAEMON "It could not be delivered.\n\n" RETURNED },
    { "bounce ann@b.test 5.0.0 other",
      DAEMON "ann@b.test\n  failed\n\n--- A copy, with all the headers. ---\n\n" RETURNED },
    { "bounce news@b.test 5.0.0 other",
      "From: news-owner@b.test\nSubject: You are not a member\n\nOf the list <news@b.test>.\n" },
    { "bounce  5.0.0 other", DAEMON "It could not be delivered.\n" },

    { "auto-reply", PERSON "Auto-Submitted: auto-replied\n\nThis mailbox no longer exists.\n" },
    { "auto-reply", PERSON "Subject: =?iso-8859-1?Q?R=E9ponse_automatique=A0:?= Hi\n\nLundi.\n" },
    { "auto-reply", PERSON "Return-Path: <>\nSubject: Re: Delivery problem\n\n"
                           "I am out of the office. Call 555 0100.\n" },
    { "other", PERSON "Subject: Fwd: Undeliverable: Hi\n\nIt was not delivered:\n" RETURNED },
    { "other", PERSON "Subject: Re: Out of office\n\nEnjoy it.\n" },
    { "other", PERSON "Auto-Submitted: auto-generated\nSubject: Your invoice\n\n550 euros.\n" },
    { "other", "Hello" },
};

static struct report read_with_rules(struct span message)
{
    static struct reply_rules *rules;
    if (rules == NULL)
        rules = reply_rules_parse(reply_rules_built_in, "built in");
    reply_rules_use(rules);
    return report_read(message);
}

static void assert_reads_as(struct span message, const char *want)
{
    struct report report = read_with_rules(message);
    struct buf got = { 0 };
    buf_append_text(&got, report_kind_name(report.kind));
    for (size_t i = 0; i < report.recipient_count; i++) {
        const struct report_recipient *each = &report.recipients[i];
        buf_printf(&got, " %s " STATUS_FORMAT " %s%s", each->address,
                   STATUS_ARG(each->reply.status), each->category, each->dead ? " dead" : "");
    }
    ck_assert_str_eq(buf_text(&got), want);
    buf_free(&got);
    report_free(&report);
}

START_TEST(a_report_reads_the_same_however_it_was_saved)
{
    static const struct {
        const char *start, *line_end;
    } ways[] = { { "", "\n" },
                 { "", "\r\n" },
                 { "\r", "\r" },
                 { "\xef\xbb\xbf", "\r\n" },
                 { "From MAILER-DAEMON Fri Jan  1 07:00:00 2027\n", "\n" } };
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        struct buf saved = { 0 };
        buf_append_text(&saved, ways[i].start);
        for (struct span lines = span_of(reports[_i].message); lines.len > 0;) {
            buf_append(&saved, span_cut(&lines, '\n'));
            buf_append_text(&saved, ways[i].line_end);
        }
        assert_reads_as(buf_peek(&saved), reports[_i].want);
        buf_free(&saved);
    }
}
END_TEST

START_TEST(a_report_gives_what_ties_it_to_a_delivery)
{
    struct report report =
        read_with_rules(SPAN(FEEDBACK("Feedback-Type: abuse\nOriginal-Mail-From: "
                                      "<b-3@bounces.a.test>\nOriginal-Envelope-Id: b-4\n")));
    ck_assert_str_eq(report.origin.return_path, "b-1@bounces.a.test");
    ck_assert_str_eq(report.origin.delivery, "b-2");
    ck_assert_str_eq(report.origin.mail_from, "b-3@bounces.a.test");
    ck_assert_str_eq(report.origin.envelope_id, "b-4");
    ck_assert_str_eq(report.origin.message_id, "<1@a.test>");
    assert_span(header_value(buf_peek(&report.returned_header), "Message-ID"), "<1@a.test>");
    report_free(&report);

    report = read_with_rules(SPAN("Message-ID: <own@b.test>\n" DAEMON "Failed.\n\n" RETURNED));
    ck_assert_str_eq(report.origin.delivery, "b-2");
    ck_assert_str_eq(report.origin.message_id, "<1@a.test>");
    report_free(&report);
}
END_TEST

/* NULL stands for a new recipient on each line. */
static const char *const floods[] = { "@",  "a",      "\"@", "550 ",      "--x\nContent-",
                                      "\n", "To: \n", NULL,  "not \xff ", ("Action: x\n" ANN) };

START_TEST(a_flood_gives_a_bounded_result)
{
    struct buf message = { 0 };
    buf_append_text(&message, DAEMON);
    for (size_t i = 0; buf_len(&message) < 2 * (size_t)REPORT_READ_LIMIT; i++) {
        if (floods[_i] == NULL)
            buf_printf(&message, "<u%zu@b.test>\n", i);
        else
            buf_append_text(&message, floods[_i]);
    }
    struct report report = read_with_rules(buf_peek(&message));
    ck_assert_int_eq(report.kind, REPORT_BOUNCE);
    ck_assert_uint_le(report.recipient_count, REPORT_RECIPIENT_LIMIT);
    report_free(&report);
    buf_free(&message);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, a_report_reads_the_same_however_it_was_saved, reports);
    tcase_add_test(tests, a_report_gives_what_ties_it_to_a_delivery);
    add_table_test(tests, a_flood_gives_a_bounded_result, floods);
}
