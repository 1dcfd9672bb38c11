/* proto/reply_rule.h - decides what a next hop's refusal means for the delivery, by a list of rules
 * in ZoneMTA's format (docs/reference/delivery.md). Whatever they say, a 4xx or a refused login is
 * never rejected. The same rules judge the replies that bounces quote. */
#ifndef GODWIT_PROTO_REPLY_RULE_H
#define GODWIT_PROTO_REPLY_RULE_H

#include "proto/failure.h"

/* What was refused. */
enum smtp_stage {
    STAGE_HANDSHAKE, /* The greeting, EHLO or STARTTLS. */
    STAGE_AUTH,
    STAGE_MAIL,
    STAGE_RCPT,
    STAGE_DATA, /* The command or the message. */
};

enum ruled_action {
    RULED_DEFER,
    RULED_REJECT,
    RULED_SLOWDOWN, /* A deferral that also asks for a lower rate. */
};

struct ruling {
    enum ruled_action action;
    const char *category; /* Lives as long as the rules. "blacklist" says to change address. */
    bool dead;            /* The recipient's address does not exist. Only with RULED_REJECT. */
};

struct reply_rules;

/* proto/reply_rules.txt. These alone are matched with mail addresses masked. */
extern const struct span reply_rules_built_in;

/* Never fails: a line that is no rule is skipped, with a warning that names source and the line.
 * Keeps neither argument. The caller owns the result. */
struct reply_rules *reply_rules_parse(struct span text, const char *source);
void reply_rules_free(struct reply_rules **handle); /* Clears *handle, which may be NULL. */

/* Sets the rules by which this process judges, and borrows them. With none, no rule matches. */
void reply_rules_use(struct reply_rules *rules);
/* refusal is a 4xx or 5xx reply. */
struct ruling reply_rule(const struct failure *refusal, enum smtp_stage stage);
const char *reply_rule_message(const struct failure *refusal); /* NULL if no rule matches. */

const char *ruled_action_name(enum ruled_action action); /* As in a rule. */

#endif
