#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "proto/reply.h"
#include "proto/reply_rule.h"
#include "t/unit/unit.h"

static struct reply_rules *rules;
static FILE *warnings;

static void use(struct span text)
{
    warnings = tmpfile();
    log_set_output(dup(fileno(warnings)), LOG_AS_LINES);
    reply_rules_free(&rules);
    rules = reply_rules_parse(text, "mine.txt");
    reply_rules_use(rules);
}

static const char *logged(void)
{
    static char text[4096];
    ssize_t size = pread(fileno(warnings), text, sizeof text - 1, 0);
    ck_assert_int_ge(size, 0);
    text[size] = '\0';
    return text;
}

/* Returns "action,category". */
static const char *judge_at(enum smtp_stage stage, const char *lines)
{
    static char verdict[100];
    struct reply reply = { (int)strtol(lines, NULL, 10), span_of(lines) };
    struct failure refusal = reply_to_failure(&reply, FAILED_RECIPIENT);
    struct ruling ruling = reply_rule(&refusal, stage);
    snprintf(verdict, sizeof verdict, "%s,%s", ruled_action_name(ruling.action), ruling.category);
    return verdict;
}

static const char *judge(const char *lines)
{
    return judge_at(STAGE_RCPT, lines);
}

/* Model-written in the manner of real servers, and model-labelled. */
static const struct {
    const char *want, *reply;
} replies[] = {
    { "defer,greylist", "450 4.2.0 <a@b.test>: Recipient address rejected: Greylisted" },
    { "defer,capacity", "452 4.2.2 Mailbox quota limit exceeded" },
    { "defer,recipient", "450 4.2.1 This user is receiving mail too quickly" },
    { "defer,envelope", "452 4.5.3 Error: too many recipients" },
    { "defer,other", "451 4.3.0 Local error in processing" },
    { "defer,network", "421 4.4.2 mx.b.test Error: time limit exceeded" },
    { "defer,protocol", "421 4.5.0 mx.b.test Error: too many errors" },
    { "defer,sender", "450 4.1.8 <a@b.test>: Sender address rejected: Domain not found" },
    { "defer,config", "450 4.7.25 Client host rejected: cannot find your hostname" },
    { "defer,blacklist", "451 192.0.2.1 is on bl.spamcop.net" },
    { "defer,auth", "451 4.7.24 Temporary error in the SPF look-up" },
    { "defer,auth", "421 4.7.30 Throttled until your mail passes DKIM" },
    { "defer,rate", "421 Too many messages in this session" },
    { "defer,protocol", "503 5.5.1 Say HELO first" },
    { "slowdown,rate", "421 4.7.28 Enough from this SPF domain" },
    { "slowdown,rate", "421 RP-001" },
    { "slowdown,rate", "421 4.7.0 mx.b.test Error: too many connections from 192.0.2.1" },
    { "slowdown,rate", "452 Too many recipients received this hour" },
    { "slowdown,rate", "451 4.7.651 Come back later" },
    { "slowdown,rate", "421-4.7.0 Unusual\n421 4.7.0 traffic from your network" },
    { "slowdown,rate", "450 4.7.1 Hourly limit for 192.0.2.1" },
    { "slowdown,rate", "421 Trop de connexions" },
    { "slowdown,rate", "550 Connection frequency limited" },
    { "slowdown,rate", "554 Too many concurrent connections" },
    { "defer,blacklist", "554 5.7.0 Blocked" },
    { "defer,blacklist", "554 5.7.1 Connections from 192.0.2.1 are not accepted" },
    { "defer,blacklist", "554 5.7.1 Mail from 2001:db8::1 refused" },
    { "defer,blacklist", "550 5.7.606 Banned" },
    { "defer,blacklist", "550 5.1.1 <a@b.test>: 192.0.2.1 blocked using zen.spamhaus.org" },
    { "defer,blacklist", "550 Part of your network is on our block list" },
    { "defer,blacklist", "554 Your MTA has a poor reputation" },
    { "defer,blacklist", "550 No PTR record for 192.0.2.1" },
    { "defer,blacklist", "554 5.7.1 <x[192.0.2.1]>: Client host rejected: Access denied" },
    { "defer,blacklist", "550 We take no mail from dynamic IP ranges" },
    { "defer,blacklist", "554 IP=192.0.2.1 - Write to our postmaster" },
    { "defer,blacklist", "554 5.7.1 Connection refused" },
    { "defer,blacklist", "550 Your server has sent us spam" },
    { "defer,blacklist", "421 4.7.1 Mail from 192.0.2.1 is permanently deferred" },
    { "reject,spam", "554 IP 192.0.2.1: rejected, as the message was classified as spam" },
    { "defer,envelope", "552 Too many recipients" },
    { "defer,config", "504 5.5.2 <vm>: Helo command rejected: need fully-qualified hostname" },
    { "defer,config", "530 5.7.0 Must issue a STARTTLS command first" },
    { "defer,auth", "530 5.7.0 Authentication required" },
    { "reject,policy", "554 5.7.1 No" },
    { "reject,other", "550 Never heard of them" },
    { "reject,recipient", "550 5.1.1 <spamhaus@b.test>: Recipient address rejected" },
    { "reject,recipient", "550 <blacklist-admin@b.test> user unknown" },
    { "reject,recipient", "550 No such user here (your IP is 192.0.2.1)" },
    { "reject,recipient", "554 This account has been disabled" },
    { "reject,capacity", "552 5.2.2 Over quota, try again later" },
    { "reject,message", "552 Message size exceeds the limit" },
    { "reject,virus", "554 5.7.1 Infected with Eicar-Test-Signature" },
    { "reject,spam", "550 5.7.1 This looks like spam" },
    { "reject,spam", "554 A URL in this message is blacklisted" },
    { "reject,block", "554 5.7.1 Sender address [a@b.test] blocked using dbl.spamhaus.org" },
    { "reject,block", "550 5.7.1 Low reputation of the sending domain" },
    { "reject,sender", "550 Sender address is on a blocklist" },
    { "reject,sender", "550 Sender verify failed" },
    { "reject,auth", "550 SPF: your IP 192.0.2.1 is not allowed to send for b.test" },
    { "reject,auth", "550-5.7.26 Not\n550 5.7.26 signed" },
    { "reject,dmarc", "550 5.7.1 Refused by the DMARC policy of b.test" },
    { "reject,config", "550 5.7.1 Relaying denied for 192.0.2.1" },
    { "reject,recipient", "550 5.1.1 <jan@pbl.nl>: User unknown" },
    { "reject,recipient", "550 <jan@pbl.nl>: User unknown" },
    { "reject,recipient", "550-throttle@example.com: User unknown" },
    { "reject,recipient", "550 <\"slow down\"@example.com>: User unknown" },
    { "reject,recipient", "550 5.1.1 No mailbox named throttle" },
    { "defer,other", "451 <throttle@example.com>: Local error" },
    { "defer,capacity", "451 4.2.0 Mailbox quota limit exceeded" },
    { "reject,capacity", "552 5.2.2 Daily quota exceeded for this mailbox" },
    { "defer,blacklist", "554 5.7.1 <a@example.com>: Sender address rejected: 192.0.2.10 is listed "
                         "in zen.spamhaus.org" },
    { "defer,blacklist", "550 5.7.1 Your IP 192.0.2.10 has been blocked for sending phishing" },
    { "defer,blacklist",
      "550 5.7.1 IP 192.0.2.10 has a poor reputation. Set up SPF and DKIM and contact us" },
    { "defer,blacklist", "550 5.7.1 Mail from 192.0.2.10 refused: see URL http://example.com/why, "
                         "listed in zen.spamhaus.org" },
    { "reject,auth", "550 5.7.1 192.0.2.10 is not listed in the SPF record" },
    { "reject,block", "550 5.7.1 Refused: your MailFrom domain is listed in Spamhaus (S8002)" },
    { "reject,block", "550 5.7.1 Service unavailable, MailFrom domain is listed in Spamhaus" },
    { "reject,block", "554 The domain example.com is listed at spamhaus.org" },
    { "reject,block", "550 Envelope domain found on a blocklist" },
    { "defer,blacklist", "550 Your IP is listed in Spamhaus, whatever your domain is" },
    { "reject,policy", "550 5.7.703 Your message can't be delivered because messages to it are "
                       "blocked by your organization using Tenant Allow Block List" },
    { "reject,policy", "550 5.7.1 Found on the Tenant Allow/Block List" },
    { "slowdown,rate", "550 5.1.0 <news@example.com> sender rejected AUP#In-1310" },
    { "slowdown,rate", "550 5.1.0 sender rejected AUP#I-1330" },
    { "slowdown,rate", "452 4.1.0 <news@example.com> sender rejected AUP#In-1320" },
    { "reject,sender", "550 5.1.0 <news@example.com> sender rejected AUP#CMDNS" },
    { "slowdown,rate", "421 Service refused, OFR_999" },
    { "slowdown,rate", "421 mwinf5c01 ME Service refuse. Veuillez essayer plus tard. OFR004_105" },
    { "defer,blacklist", "554 5.3.2 mx.example.net is not accepting connections" },
    { "defer,blacklist", "554 mx.example.net does not accept your connections" },
    { "defer,blacklist", "554 Host network not allowed" },
    { "defer,blacklist", "550 5.7.1 Client address is not permitted" },
    { "reject,other", "521 mx.example.net does not accept mail" },
    { "defer,network", "550 5.7.510 Access denied, example.net does not accept email over IPv6" },
    { "defer,network", "554 IPv6 is not supported here" },
    { "reject,recipient", "550 5.5.0 Requested action not taken: mailbox unavailable" },
    { "reject,recipient", "550 Requested action not taken: mailbox unavailable (S2017062302)" },
    { "slowdown,rate", "554 5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException" },
    { "slowdown,rate", "550 Domain example.com has exceeded the max emails per hour (100/100)" },
    { "slowdown,rate", "554 Maximum credits exceeded" },
    { "reject,sender", "554 5.2.252 STOREDRV.Submission.Exception:SendAsDeniedException" },
    { "defer,config", "550 5.7.1 Service unavailable, Helo domain is listed in Spamhaus (S8001)" },
    { "defer,blacklist", "554 mx.example.net ESMTP not accepting messages" },
    { "slowdown,rate", "550 5.4.5 Daily user sending quota exceeded" },
    { "slowdown,rate", "550 5.4.5 Daily user sending limit exceeded" },
    { "slowdown,rate", "554 Your account has reached its sending limit" },
};

START_TEST(built_in_rules_judge)
{
    use(reply_rules_built_in);
    const char *got = judge(replies[_i].reply);
    ck_assert_msg(strcmp(got, replies[_i].want) == 0, "%s: %s", replies[_i].reply, got);
    ck_assert_str_eq(logged(), "");
}
END_TEST

START_TEST(built_in_rules_decide_on_the_longest_replies)
{
    static const char *const words[] = { "user ", "ip ",   "too many ", "1.",       "sender ",
                                         "url ",  "limit", "a",         "account ", "spam" };
    use(reply_rules_built_in);
    uint64_t seed = 1;
    for (uint32_t round = 0; round < 200; round++) {
        struct buf reply = { 0 };
        buf_append_text(&reply, round % 2 == 0 ? "450 " : "550 ");
        while (buf_len(&reply) < 600) {
            uint32_t pick = seeded_below(&seed, 1 + round / 40) + round / 2;
            buf_append_text(&reply, words[pick % COUNT_OF(words)]);
        }
        judge(buf_text(&reply));
        buf_free(&reply);
    }
    ck_assert_str_eq(logged(), "");
}
END_TEST

static const struct {
    const char *text, *reply, *want, *warning;
} files[] = {
    { "GONE,defer,a,x\ngone,reject,b,x", "550 Gone", "defer,a", "" },
    { "^550-5\\.7\\.1 a b$,slowdown,rate,x", "550-5.7.1 a\n550 5.7.1   b", "slowdown,rate", "" },
    { "<jan@pbl\\.nl>,defer,a,x", "550 <jan@pbl.nl>", "defer,a", "" },
    { "^4,reject,spam,x", "451 No", "defer,spam", "" },
    { "other,defer,a,x", "550 5.1.1 No", "reject,recipient", "" },
    { "\xef\xbb\xbf# a\r\n\r\n  ^550, Defer , Blacklist ,x\r\n", "550 No", "defer,blacklist", "" },
    { "# a\r^550,defer\r", "550 No", "defer,other", "" },
    { "at [\\w-.]+ [.-\\d]$,defer,a,x", "550 at a-b.c -", "defer,a", "" },
    { "\\<[^]\\u00e9\\_(?!x),defer,a,x", "550 <-\xc3\x89_", "defer,a", "" },
    { "# a\r\n\r\n(,reject,a,x\nNo,defer,b,x", "550 No", "defer,b",
      "mine.txt:3: rule skipped: bad" },
    { "\xe9,defer,a,x\nNo,defer,b,x", "550 No", "defer,b", "mine.txt:1: rule skipped: bad" },
    { "No\n,defer,a,x\nNo,defer,b", "550 No", "defer,b", "mine.txt:2: rule skipped: expected" },
    { "No,later,a,x", "550 No", "defer,a", "mine.txt:1: unknown action \"later\"" },
    { "No\xc2\xa0way,defer,a,x", "550 No way", "reject,other", "mine.txt:1: the regex holds" },
    { "", "550 No", "reject,other", "holds no rule" },
    { "(a+)+$,defer,blacklist,x", "550 aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!", "defer,other",
      "mine.txt:1: the regex ran into the match limit" },
};

START_TEST(an_operators_rules_judge)
{
    use(span_of(files[_i].text));
    ck_assert_str_eq(judge(files[_i].reply), files[_i].want);
    if (files[_i].warning[0] == '\0')
        ck_assert_str_eq(logged(), "");
    else
        ck_assert_msg(strstr(logged(), files[_i].warning) != NULL, "logged: %s", logged());
}
END_TEST

START_TEST(no_rule_rejects_for_a_refused_login)
{
    use(SPAN(".,reject,spam,x"));
    ck_assert_str_eq(judge_at(STAGE_AUTH, "535 5.7.8 Wrong"), "defer,auth");
    ck_assert_str_eq(judge_at(STAGE_HANDSHAKE, "554 No"), "reject,spam");
}
END_TEST

static bool is_dead_at(enum smtp_stage stage, const char *lines)
{
    struct reply reply = { (int)strtol(lines, NULL, 10), span_of(lines) };
    struct failure refusal = reply_to_failure(&reply, FAILED_RECIPIENT);
    return reply_rule(&refusal, stage).dead;
}

/* Model-written and model-labelled. */
static const char *const dead_replies[] = {
    "550 5.1.1 <spam@b.test>: Recipient address rejected: User unknown in relay recipient table",
    "550-5.1.1 The email account that you tried to reach does not exist.\n550 5.1.1 Check it.",
    "554 delivery error: dd This user doesn't have a b.test account",
    "550 5.4.1 Recipient address rejected: Access denied",
    "550 Requested action not taken: mailbox unavailable",
    "553 5.3.0 <a@b.test>... No such user here",
    "550 Unrouteable address",
    "556 5.1.10 Recipient address has null MX",
    "550 Empfänger unbekannt",
    "550 Destinataire inconnu",
    "550 El usuario no existe",
    "550 Пользователь не найден",
    "550 用户不存在",
};

static const char *const other_replies[] = {
    "450 4.1.1 <a@b.test>: Recipient address rejected: User unknown",
    "552 5.1.1 Mailbox is over quota",
    "550 5.1.1 <a@b.test>: Sender address rejected: User unknown",
    "553 5.1.8 Domain of sender address a@b.test does not exist",
    "550 5.1.1 Refused due to recipient preferences",
    "550 5.2.1 The account that you tried to reach is disabled",
    "550 5.7.1 Mailbox unavailable",
    "550 5.7.1 <unknown-user@b.test>: Recipient address rejected: Access denied",
    "550 Unknown host [192.0.2.1]",
    "550 Invalid address in From header",
    "550 5.1.3 Relaying denied",
    "550 Too many invalid recipients",
    "550 Postfach ist voll",
    "550 Absender-Adresse unbekannt",
    "554 5.5.1 No valid recipients",
};

START_TEST(only_an_address_that_does_not_exist_is_dead)
{
    use(reply_rules_built_in);
    for (size_t i = 0; i < COUNT_OF(dead_replies); i++) {
        ck_assert_msg(is_dead_at(STAGE_RCPT, dead_replies[i]), "%s", dead_replies[i]);
        ck_assert_msg(!is_dead_at(STAGE_MAIL, dead_replies[i]), "%s", dead_replies[i]);
    }
    for (size_t i = 0; i < COUNT_OF(other_replies); i++)
        ck_assert_msg(!is_dead_at(STAGE_RCPT, other_replies[i]), "%s", other_replies[i]);
}
END_TEST

START_TEST(the_built_in_rules_tell_dead_addresses_for_a_file_that_does_not)
{
    use(SPAN("moving,defer,config,x"));
    ck_assert(is_dead_at(STAGE_RCPT, "550 User unknown"));
    ck_assert(!is_dead_at(STAGE_RCPT, "550 User unknown while moving"));
    use(SPAN("on leave,not-dead\ngone,dead,left"));
    ck_assert(!is_dead_at(STAGE_RCPT, "550 User unknown"));
    ck_assert(!is_dead_at(STAGE_RCPT, "550 Gone on leave"));
    ck_assert(is_dead_at(STAGE_RCPT, "550 Gone"));
    ck_assert_str_eq(judge("550 Gone"), "reject,left");
    ck_assert_str_eq(logged(), "");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, only_an_address_that_does_not_exist_is_dead);
    tcase_add_test(tests, the_built_in_rules_tell_dead_addresses_for_a_file_that_does_not);
    add_table_test(tests, built_in_rules_judge, replies);
    tcase_add_test(tests, built_in_rules_decide_on_the_longest_replies);
    add_table_test(tests, an_operators_rules_judge, files);
    tcase_add_test(tests, no_rule_rejects_for_a_refused_login);
}
