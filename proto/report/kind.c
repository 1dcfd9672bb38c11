#include "proto/report/kind.h"

#include "proto/header.h"
#include "proto/report/diagnosis.h"
#include "proto/report/text.h"

/* In all of these a dot may stand for an accented letter. */
static struct wording daemon_name = {
    .regex = "mail(er)?[-_. ]?daemon|mail[-_. ]?deliver|mail (system|administrator)|<>"
};
static struct wording postmaster_name = { .regex = "post[-_.]?master|system administrator" };
static struct wording robot_name = {
    .regex = "no[-_.]?reply|do[-_.]?not[-_.]?reply|(admin|owner|bounces?|request|daemon)@|\\bowner-"
};

static struct wording failure_subject = {
    .regex =
        "undeliver|non-?deliver|returned (e-?)?mail|mail (system error|returned)|failure notice|"
        "(delivery|mail|message|transmission) (has )?(fail|error|problem|status|report|notif)|"
        "(not|n't) (be )?(deliver|sent)|unable to deliver|failed (mail|delivery|message)|"
        "returning (message )?to sender|unzustellbar|nicht zu(ge)?stell|non remis|"
        "non distribu|.chec de (la )?(remise|distribution)|no se puede entregar|no entregado|"
        "non recapitabile|mancato recapito|n.o (entregue|. poss.vel entregar)|onbestelbaar|"
        "niedostarcz|nedoru.iteln|olevererbar|не ?доставлен|не удается доставить|"
        "配信(不能|でき|エラー|失敗)|送信(エラー|失敗|でき)|メールエラー|エラー通知|退信|[无無]法("
        "投递|傳遞|送达)|"
        "(전송|발송) ?실패"
};
static struct wording failure_text = {
    .regex = "(not|n't|unable to|failed to|able to)\\s+(be\\s+)?deliver|undeliver|"
             "deliver(y|ing)\\s+(\\w+\\s+){0,6}(fail|error|abort)|error\\s+(\\w+\\s+){0,6}deliver|"
             "(permanent|fatal)\\s+(\\w+\\s+)?(error|failure)|did\\s+not\\s+reach|"
             "(message|mail)\\s+(\\S+\\s+){0,3}(was|has\\s+been)\\s+(\\w+\\s+)?(rejected|blocked|"
             "refused)|"
             "(unknown|no\\s+such|invalid)\\s+(user|recipient)|user\\s+unknown|"
             "not\\s+(a\\s+(member|subscriber)|allowed\\s+to\\s+post)|(mail(ing)?\\s+)loop|"
             "nicht\\s+zugestellt|pas\\s+(pu\\s+)?.tre\\s+(remis|distribu|d.livr)|"
             "no\\s+se\\s+(pudo|ha\\s+podido)\\s+entregar|impossibile\\s+recapitare|"
             "n.o\\s+(foi|p.de\\s+ser)\\s+entregue|niet\\s+(worden\\s+)?(bezorgd|afgeleverd)|"
             "не\\s+(может\\s+быть\\s+)?доставлено|(送信|配信|配送)(でき(ません|なかった)|に失敗)|"
             "[无無]法(投递|发送|傳遞)|전송.*실패"
};

static struct wording list_refusal = {
    .regex = "not (an? )?(member|subscriber)|loop (alert|detected)|(post|message)\\b.*\\brejected"
};

static struct wording delay_subject = {
    .regex = "^\\W*(warning|delayed|delivery delayed|mail delivery delayed)\\b|"
             "(notification|notice|status)\\W+(\\w+ )?(delay|warning)|still being retried|"
             "has been delayed|verz.gert|retard.e|配信遅延"
};
static struct wording delay_text = {
    .regex = "warning\\s+(message\\s+)?only|only\\s+a\\s+(temporary\\s+failure|warning)|"
             "(not\\s+need|no\\s+need|not\\s+have)\\s+to\\s+re-?send|(is|has\\s+been)\\s+delayed|"
             "will\\s+(be\\s+retried|(keep|continue)\\s+(to\\s+)?(re)?try|retry)|"
             "attempts\\s+will\\s+continue|not\\s+yet\\s+been\\s+delivered"
};
static struct wording final_text = {
    .regex = "permanent|giv(en|ing)\\s+up|no\\s+(further|more)\\s+(\\w+\\s+)?attempts"
};
static struct wording success_text = {
    .regex = "successful(ly)?\\s+(\\w+\\s+)?(deliver|relay)|(delivered|relayed)\\s+successfully|"
             "delivery\\s+(\\w+\\s+){0,6}is\\s+complete|\\(success\\)|\\(relay\\)"
};

static struct wording away_subject = {
    .regex =
        "^\\W*auto:|auto(matic|mated)?[-_ ]?(reply|respon|answer)|out of (the )?office|"
        "^\\W*(away|vacation|on (vacation|holiday|leave)|ooo)\\W*(:|$)|away from (my|the) |"
        "abwesen|automatische? antw|r.ponse automatique|absente? du bureau|"
        "res?puesta autom.tica|fuera de la oficina|r[ei]sposta autom.tica|fuori (sede|ufficio)|"
        "afwezig|autosvar|automatiskt? svar|automaattinen vastaus|automatyczna odpowied|"
        "odpowied. automatyczna|automatick. odpov|автоответ|автоматический ответ|"
        "自動(応答|返信|回覆)|不在|自动(回复|答复)|자동 ?(회신|응답)|부재중"
};
static struct wording away_text = {
    .regex = "\\bI(\\s+am|'m|\\s+will\\s+be)\\s+(currently\\s+)?(out\\s+of\\s+(the\\s+)?office|"
             "away\\s+(from|until)|on\\s+(\\w+\\s+)?(vacation|holiday|leave))|"
             "this\\s+is\\s+an\\s+auto(mat\\w+)?[-\\s]*(reply|response)"
};
static struct wording passed_on_subject = { .regex = "^\\W*(re|fwd?|aw|wg|tr|sv)\\s*:" };

static bool says_it_answers_automatically(struct span header)
{
    return span_starts(header_value(header, "Auto-Submitted"), "auto-replied") ||
           span_is(header_value(header, "Precedence"), "auto_reply") ||
           header_count(header, "X-Autoreply") > 0 || header_count(header, "X-Autorespond") > 0;
}

/* No one sign is enough: automatic replies have null senders too, and people write about bounces
 * and forward them. */
static bool is_from_a_mail_system(const struct report_parts *parts, bool is_robot)
{
    struct span header = buf_peek(&parts->header), text = buf_peek(&parts->text);
    struct span from = header_value(header, "From"), subject = buf_peek(&parts->subject);
    bool by_subject = wording_is_in(&failure_subject, subject);
    bool by_text = wording_is_in(&failure_text, text);
    bool has_proof = quotes_refusal(text) || buf_len(&parts->returned) > 0;
    if (header_count(header, "X-Failed-Recipients") > 0 || buf_len(&parts->fields) > 0)
        return true;
    if (wording_is_in(&daemon_name, from))
        return by_subject || by_text || has_proof || !says_it_answers_automatically(header);
    if (wording_is_in(&postmaster_name, from) || from.len == 0)
        return by_subject || by_text || (has_proof && from.len > 0);
    if (is_robot)
        return by_subject + by_text + has_proof >= 2 || wording_is_in(&list_refusal, subject) ||
               (by_text && !says_it_answers_automatically(header) &&
                span_is(header_value(header, "Return-Path"), "<>"));
    return by_text && (by_subject || (quotes_refusal(text) && buf_len(&parts->returned) > 0)) &&
           !wording_is_in(&passed_on_subject, subject);
}

enum report_kind kind_by_wording(const struct report_parts *parts)
{
    struct span header = buf_peek(&parts->header), text = buf_peek(&parts->text);
    struct span subject = buf_peek(&parts->subject);
    struct span submitted = header_value(header, "Auto-Submitted");
    bool is_automatic = span_is(header_value(header, "Return-Path"), "<>") ||
                        (submitted.len > 0 && !span_starts(submitted, "no"));
    bool is_robot = is_automatic || wording_is_in(&robot_name, header_value(header, "From"));

    /* A bounce's subject may repeat the message's, whatever that was. */
    if (wording_is_in(&away_subject, subject) && !wording_is_in(&failure_subject, subject) &&
        !wording_is_in(&daemon_name, header_value(header, "From")) &&
        (is_robot || !wording_is_in(&passed_on_subject, subject)))
        return REPORT_AUTO_REPLY;
    if (is_from_a_mail_system(parts, is_robot) && !wording_is_in(&away_text, text)) {
        if (wording_is_in(&success_text, text) && !wording_is_in(&failure_text, text))
            return REPORT_OTHER;
        bool warns = wording_is_in(&delay_text, text) ||
                     (wording_is_in(&delay_subject, subject) && !quotes_refusal(text));
        return warns &&
                       (wording_is_in(&delay_subject, subject) || !wording_is_in(&final_text, text))
                   ? REPORT_DELAY
                   : REPORT_BOUNCE;
    }
    bool answers =
        header_count(header, "In-Reply-To") > 0 || wording_is_in(&passed_on_subject, subject);
    return says_it_answers_automatically(header) || (is_automatic && answers) ||
                   (is_robot && wording_is_in(&away_text, text))
               ? REPORT_AUTO_REPLY
               : REPORT_OTHER;
}
