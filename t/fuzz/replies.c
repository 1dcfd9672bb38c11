/* t/fuzz/replies.c - a next hop's replies, and what is made of them. */
#include <string.h>

#include "proto/capabilities.h"
#include "proto/oauth.h"
#include "proto/reply_rule.h"
#include "proto/sasl_client.h"
#include "t/fuzz/fuzz.h"

static void answer_challenge(enum sasl_mechanism mechanism, struct span challenge)
{
    struct sasl_client client = {
        .mechanism = mechanism, .user = "ann", .pass = "secret", .host = "relay"
    };
    struct buf line = { 0 };
    for (int turn = 0; sasl_client_answer(&client, challenge, &line); turn++)
        assert(turn < 2 && strcspn(buf_text(&line), "\r\n") == buf_len(&line));
    buf_free(&line);
}

static void use(const struct reply *reply)
{
    static struct reply_rules *rules;
    if (rules == NULL)
        rules = reply_rules_parse(reply_rules_built_in, "built in");
    reply_rules_use(rules);

    capabilities_read(reply);
    struct span lines = reply->lines, challenge = reply_next_text(&lines);
    answer_challenge(SASL_PLAIN, challenge);
    answer_challenge(SASL_LOGIN, challenge);
    answer_challenge(SASL_CRAM_MD5, challenge);
    answer_challenge(SASL_XOAUTH2, challenge);
    answer_challenge(SASL_OAUTHBEARER, challenge);
    struct failure failure = reply_to_failure(reply, FAILED_RECIPIENT);
    assert(span_is_utf8(span_of(failure.cause)) && strpbrk(failure.cause, "\r\n") == NULL);
    if (reply->code >= 400 && reply->code < 600)
        assert(reply_rule(&failure, STAGE_RCPT).action != RULED_REJECT || reply->code >= 500);
}

static void read_as_token(struct span input)
{
    struct oauth_answer answer = oauth_answer_read(200, input);
    assert((answer.access_token == NULL) == (answer.problem[0] != '\0'));
    assert(!span_has_control(span_of(answer.access_token)) && answer.lifetime_ms > 0);
    oauth_answer_free(&answer);
}

void fuzz(struct span input)
{
    read_as_token(input);
    static struct reply_parser at_once, in_pieces;
    at_once = in_pieces = (struct reply_parser){ 0 };
    struct reply whole, joined;
    struct span all = input;
    enum reply_result expected = reply_parse(&at_once, &all, &whole), result = REPLY_NEED_MORE;
    while (input.len > 0 && result == REPLY_NEED_MORE) {
        struct span piece = fuzz_piece(&input);
        result = reply_parse(&in_pieces, &piece, &joined);
    }
    assert(result == expected);
    if (result == REPLY_COMPLETE) {
        assert(whole.code == joined.code && span_equal(whole.lines, joined.lines));
        use(&whole);
    }
}
