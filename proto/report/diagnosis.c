#include "proto/report/diagnosis.h"

#include <ctype.h>
#include <string.h>

#include "proto/reply_rule.h"
#include "proto/report/text.h"

enum { CODE_SIZE = 3, EVIDENCE_LIMIT = 4096, PARAGRAPH_LIMIT = 12, FEW_PARAGRAPHS = 2 };

struct finding {
    struct failure reply;
    struct ruling ruling;
    bool explains; /* A rule knows the words, or the status is more than X.0.0. */
};

/* What holds for every reading of one recipient's evidence. */
struct setting {
    enum smtp_stage stage;
    bool is_temporary; /* The server is still trying, or gave up after a time. */
    struct enhanced_status status;
    size_t most_paragraphs;
};

static bool is_among(struct span text, size_t at, const char *bytes)
{
    return at >= text.len || strchr(bytes, text.ptr[at]) != NULL;
}

static bool take_number(struct span *text, unsigned short *number)
{
    size_t len = 0;
    for (*number = 0; len < text->len && len < 3 && isdigit((unsigned char)text->ptr[len]); len++)
        *number = (unsigned short)(*number * 10 + text->ptr[len] - '0');
    *text = span_skip(*text, len);
    return len > 0;
}

/* Moves *text past a status of class 4 or 5 that opens it, and is no part of an IP address. */
static bool take_status(struct span *text, struct enhanced_status *status)
{
    struct span rest = span_skip(*text, 2);
    struct enhanced_status read = { .class = span_starts(*text, "4.") ? 4 : 5 };
    if (!(span_starts(*text, "4.") || span_starts(*text, "5.")) ||
        !take_number(&rest, &read.subject) || read.subject > 7 || !span_starts(rest, "."))
        return false;
    rest = span_skip(rest, 1);
    if (!take_number(&rest, &read.detail) || !is_among(rest, 0, " \t\n)]>:;,'"))
        return false;
    *text = rest;
    *status = read;
    return true;
}

static struct enhanced_status find_status(struct span text)
{
    struct enhanced_status status = { 0 };
    for (size_t at = 0; at < text.len; at++) {
        struct span rest = span_skip(text, at);
        if ((at == 0 || is_among(text, at - 1, " \t\n#([;:'")) && take_status(&rest, &status))
            break;
    }
    return status;
}

static int code_at(struct span text, size_t at)
{
    static struct wording quantity = { .regex = "^... (bytes|[km]b|seconds|minutes|hours)\\b" };
    struct span rest = span_skip(text, at);
    uint64_t code;
    if (rest.len < CODE_SIZE || !span_to_u64(span_head(rest, CODE_SIZE), &code) || code < 420 ||
        code > 579 || (code > 459 && code < 500) || !is_among(rest, CODE_SIZE, " \t\n-:,") ||
        (at > 0 && !is_among(text, at - 1, " \t\n;:'\"([<>#")) ||
        wording_is_in(&quantity, span_head(rest, 16)))
        return 0;
    return (int)code;
}

/* The text from its first reply code on, or nothing. */
static struct span find_reply(struct span text)
{
    size_t at = 0;
    while (at < text.len && code_at(text, at) == 0)
        at++;
    return span_skip(text, at);
}

bool quotes_refusal(struct span text)
{
    text = span_head(text, EVIDENCE_LIMIT);
    return find_reply(text).len > 0 || find_status(text).class != 0;
}

/* A reply may be wrapped. It ends with its paragraph, or where a transcript goes on: Sendmail adds
 * a "550 5.1.1 User unknown" of its own to any 550, whatever the cause. */
static struct span whole_reply(struct span from_code)
{
    struct span rest = from_code;
    span_cut(&rest, '\n');
    for (bool continued = is_among(from_code, CODE_SIZE, "-"); rest.len > 0;) {
        struct span after = rest, line = span_trim(span_cut(&after, '\n'));
        if (continued && span_starts(line, "<<< "))
            line = span_skip(line, 4);
        bool has_code = code_at(line, 0) != 0;
        if (line.len == 0 || is_among(line, 0, ">.") || span_starts(line, "<<<") ||
            span_starts(line, "--") || span_starts(line, "Giving up") || (has_code && !continued))
            break;
        if (has_code)
            continued = is_among(line, CODE_SIZE, "-");
        rest = after;
    }
    return span_head(from_code, from_code.len - rest.len);
}

/* Drops the codes that each line of a reply repeats. */
static void append_without_codes(struct buf *out, struct span text, int code)
{
    struct buf words = { 0 };
    text_append_words(&words, text);
    for (struct span rest = buf_peek(&words); rest.len > 0;) {
        if (code != 0 && code_at(rest, 0) == code) {
            rest = span_skip(rest, CODE_SIZE);
            while (rest.len > 0 && is_among(rest, 0, " -:,'#"))
                rest = span_skip(rest, 1);
            take_status(&rest, &(struct enhanced_status){ 0 });
            continue;
        }
        struct span word = span_cut(&rest, ' ');
        if (word.len > 0) {
            buf_append_byte(out, ' ');
            buf_append(out, word);
        }
    }
    buf_free(&words);
}

static bool is_specific(struct enhanced_status status)
{
    return status.subject != 0;
}

/* Words that come without a code are judged as if they came with a 550 or a 451. */
static struct finding judge(struct span words, const struct setting *setting)
{
    int code = code_at(words, 0);
    struct enhanced_status status = find_status(words);
    if (code == 0 && !is_specific(status))
        status = setting->status;
    struct failure reply = { .scope = FAILED_RECIPIENT, .from_peer = code != 0, .code = code };
    if (code == 0)
        reply.code = status.class == 4 || setting->is_temporary ? 451 : 550;
    reply.status = STATUS((unsigned short)(reply.code / 100), status.subject, status.detail);

    struct buf line = { 0 };
    buf_printf(&line, "%d", reply.code);
    if (status.class != 0)
        buf_printf(&line, " " STATUS_FORMAT, STATUS_ARG(reply.status));
    size_t made_up = code == 0 ? buf_len(&line) : 0;
    append_without_codes(&line, words, code);
    failure_set_cause(&reply, buf_peek(&line));
    struct finding finding = { .reply = reply, .ruling = reply_rule(&reply, setting->stage) };
    finding.explains = finding.ruling.dead || is_specific(status) || reply_rule_message(&reply);
    failure_set_cause(&finding.reply, span_trim(span_skip(buf_peek(&line), made_up)));
    buf_free(&line);
    return finding;
}

static struct span take_paragraph(struct span *rest)
{
    struct span all = *rest = span_trim(*rest);
    while (rest->len > 0 && span_trim(span_cut(rest, '\n')).len > 0)
        continue;
    return span_head(all, all.len - rest->len);
}

/* The greeting and the advice around a reason have words that rules know too. */
static bool is_about_the_mailbox(const struct finding *finding)
{
    return finding->ruling.dead || strcmp(finding->ruling.category, "capacity") == 0;
}

/* Replaces *best if the text explains more. True if no other text is to be asked. */
static bool read_text(struct span text, const struct setting *setting, struct finding *best)
{
    text = span_head(text, EVIDENCE_LIMIT);
    struct span reply = find_reply(text);
    struct setting own = *setting;
    if (reply.len > 0) {
        static struct wording by_peer = { .regex = "(<<<|said:|reason:)\\s*$" };
        *best = judge(whole_reply(reply), setting);
        if (best->explains || wording_is_in(&by_peer, text_before(text, reply.ptr)))
            return true;
        text = span_trim(text_before(text, reply.ptr));
        own.status = STATUS(0, 0, 0); /* It may be only the reporter's guess from the code. */
    }
    for (size_t count = 0; text.len > 0 && count < setting->most_paragraphs; count++) {
        struct span paragraph = span_trim(take_paragraph(&text));
        if (span_starts(paragraph, "--") && !span_has_any(paragraph, "\n"))
            continue; /* It is a heading. */
        struct finding finding = judge(paragraph, &own);
        if (is_about_the_mailbox(&finding) || (finding.explains && !best->explains) ||
            best->reply.cause[0] == '\0')
            *best = finding;
        if (is_about_the_mailbox(best))
            return true;
    }
    return reply.len > 0;
}

static struct setting setting_of(const struct evidence *evidence)
{
    static struct wording before_rcpt = {
        .regex = "(reply to|after|like our|rejected|smtp:)\\s*(pipelined\\s+)?(mail\\s+from|mail "
                 "command|helo|ehlo|initial\\s+connection)|\\[mail_from\\]|refused\\s+to\\s+talk|"
                 "sender\\s+was\\s+rejected|mail from:.*\\n\\s*(<<<|received >>>) 5"
    };
    static struct wording gave_up = {
        .regex =
            "queue\\s+too\\s+long|retry\\s+time(out)?\\s|multiple\\s+retries|message\\s+expired|"
            "(delivered|send message)\\s+for\\s+\\d+"
    };
    struct setting setting = { .stage = STAGE_RCPT, .status = find_status(evidence->status) };
    setting.most_paragraphs = evidence->is_one_of_many ? FEW_PARAGRAPHS : PARAGRAPH_LIMIT;
    setting.is_temporary = evidence->is_delay || setting.status.class == 4;
    const struct span texts[] = { evidence->diagnostic, evidence->passage, evidence->shared };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct span text = span_head(texts[i], EVIDENCE_LIMIT);
        if (wording_is_in(&before_rcpt, text))
            setting.stage = STAGE_MAIL;
        setting.is_temporary |= wording_is_in(&gave_up, text);
    }
    return setting;
}

void diagnose(const struct evidence *evidence, struct report_recipient *recipient)
{
    struct setting setting = setting_of(evidence);
    struct finding best =
        judge(SPAN(""), &(struct setting){ .is_temporary = setting.is_temporary });
    struct span diagnostic = evidence->diagnostic, rest = diagnostic;
    if (!span_has_any(span_trim(span_cut(&rest, ';')), " ") && rest.len > 0)
        diagnostic = rest; /* Past its type. */

    bool settled = read_text(diagnostic, &setting, &best) || best.explains ||
                   read_text(evidence->passage, &setting, &best) ||
                   read_text(evidence->shared, &setting, &best) || best.explains;
    if (!settled) {
        struct finding last =
            judge(is_specific(setting.status) ? SPAN("") : evidence->subject, &setting);
        if (is_specific(setting.status) || is_about_the_mailbox(&last))
            best = last;
    }
    recipient->reply = best.reply;
    if (is_specific(setting.status) ||
        (setting.status.class != 0 && !is_specific(best.reply.status)))
        recipient->reply.status = setting.status;
    recipient->category = best.ruling.category;
    recipient->dead = best.ruling.dead && !setting.is_temporary;
}
