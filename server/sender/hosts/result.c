#include "server/sender/hosts/result.h"

#include <stdarg.h>
#include <stdio.h>

struct result result_local(enum failure_scope scope, const char *category,
                           struct enhanced_status status, const char *format, ...)
{
    bool permanent = status.class == 5;
    struct result result = {
        .verdict = permanent ? VERDICT_REJECTED : VERDICT_DEFERRED,
        .category = category,
        /* These two say that the recipient's domain does not exist, or takes no mail. */
        .dead = permanent && status.subject == 1 && (status.detail == 2 || status.detail == 10),
        .reply = { .scope = scope, .code = permanent ? 550 : 451, .status = status },
    };
    char cause[sizeof result.reply.cause];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    failure_set_cause(&result.reply, span_of(cause));
    return result;
}

struct result result_of_shortage(const char *shortage)
{
    struct result result = result_local(FAILED_HOST, "other", STATUS(4, 3, 1), "%s", shortage);
    result.verdict = VERDICT_RETURNED;
    result.shortage = true;
    return result;
}

struct result result_of_refusal(const struct reply *reply, enum smtp_stage stage)
{
    enum failure_scope scope = stage == STAGE_RCPT  ? FAILED_RECIPIENT
                               : stage < STAGE_MAIL ? FAILED_HOST
                                                    : FAILED_MESSAGE;
    struct failure refusal = reply_to_failure(reply, scope);
    if (reply->code < 400)
        return result_local(FAILED_HOST, "protocol", STATUS(4, 5, 0),
                            "Protocol error: unexpected reply: %s", refusal.cause);
    struct ruling ruling = reply_rule(&refusal, stage);
    return (struct result){ .verdict =
                                ruling.action == RULED_REJECT ? VERDICT_REJECTED : VERDICT_DEFERRED,
                            .category = ruling.category,
                            .reply = refusal,
                            .dead = ruling.dead,
                            .slow_down = ruling.action == RULED_SLOWDOWN };
}
