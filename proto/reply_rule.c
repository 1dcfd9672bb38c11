#include "proto/reply_rule.h"

#include <ctype.h>
#include <string.h>

#include "base/log.h"
#include "base/text_file.h"
#include "proto/reply_rule_pattern.h"

/* Each question is answered by the first match among its own rules. */
enum question { WHAT_TO_DO, WHETHER_DEAD };

struct rule {
    enum question question;
    bool dead;
    struct pattern *pattern;
    enum ruled_action action;
    char *category, *message;
    size_t line;
    bool reported; /* That it ran into the match limit. */
};

struct reply_rules {
    char *source;
    struct rule *items;
    size_t count;
    bool masks_addresses, tells_dead;
};

static struct reply_rules *in_use;

static const char *const action_names[] = {
    [RULED_DEFER] = "defer",
    [RULED_REJECT] = "reject",
    [RULED_SLOWDOWN] = "slowdown",
};

const char *ruled_action_name(enum ruled_action action)
{
    return action_names[action];
}

static bool parse_action(struct span word, enum ruled_action *action)
{
    for (size_t i = 0; i < COUNT_OF(action_names); i++) {
        if (span_is(word, action_names[i])) {
            *action = (enum ruled_action)i;
            return true;
        }
    }
    return false;
}

static char *copy_text(struct span text)
{
    char *copy = span_dup(text);
    utf8_scrub(copy);
    return copy;
}

static char *copy_category(struct span word)
{
    char *category = copy_text(word.len > 0 ? word : SPAN("other"));
    lower_case(category);
    return category;
}

/* As text pasted from a web page or a terminal may. */
static bool has_invisible_character(struct span regex)
{
    for (size_t i = 0; i < regex.len; i++)
        if (iscntrl((unsigned char)regex.ptr[i]) || span_starts(span_skip(regex, i), "\xc2\xa0"))
            return true;
    return false;
}

static void add_rule(struct reply_rules *rules, struct span fields, size_t line)
{
    struct span regex = span_cut(&fields, ',');
    struct span action = span_trim(span_cut(&fields, ','));
    struct span category = span_trim(span_cut(&fields, ','));
    if (regex.len == 0 || action.len == 0) {
        log_warn("%s:%zu: rule skipped: expected regex,action,category,message", rules->source,
                 line);
        return;
    }
    struct buf error = { 0 };
    struct rule rule = { .pattern = pattern_new(regex, &error), .line = line };
    if (rule.pattern == NULL) {
        log_warn("%s:%zu: rule skipped: bad regex \"%.*s\": %s", rules->source, line,
                 SPAN_ARG(regex), buf_text(&error));
        buf_free(&error);
        return;
    }
    if (has_invisible_character(regex))
        log_warn("%s:%zu: the regex holds a no-break space or a control character, and may never "
                 "match",
                 rules->source, line);
    rule.dead = span_is(action, "dead");
    if (rule.dead || span_is(action, "not-dead")) {
        rule.question = WHETHER_DEAD;
        rules->tells_dead = true;
    } else if (!parse_action(action, &rule.action)) {
        log_warn("%s:%zu: unknown action \"%.*s\" is taken as defer (fields are not quoted, and a "
                 "regex cannot hold a comma)",
                 rules->source, line, SPAN_ARG(action));
        rule.action = RULED_DEFER;
    }
    rule.category = copy_category(category);
    rule.message = copy_text(span_trim(fields));
    rules->items = xreallocarray(rules->items, rules->count + 1, sizeof rule);
    rules->items[rules->count++] = rule;
}

struct reply_rules *reply_rules_parse(struct span text, const char *source)
{
    struct reply_rules *rules = xmalloc(sizeof *rules);
    *rules = (struct reply_rules){ .source = xstrdup(source),
                                   .masks_addresses = text.ptr == reply_rules_built_in.ptr };
    for (size_t number = 1; text.len > 0; number++) {
        struct span line = text_next_line(&text);
        if (line.len > 0 && line.ptr[0] != '#')
            add_rule(rules, line, number);
    }
    if (rules->count == 0)
        log_warn("%s holds no rule, so every 5xx reply will bounce", source);
    return rules;
}

void reply_rules_free(struct reply_rules **handle)
{
    struct reply_rules *rules = *handle;
    if (rules == NULL)
        return;
    *handle = NULL;
    if (in_use == rules)
        in_use = NULL;
    for (size_t i = 0; i < rules->count; i++) {
        pattern_free(&rules->items[i].pattern);
        free(rules->items[i].category);
        free(rules->items[i].message);
    }
    free(rules->items);
    free(rules->source);
    free(rules);
}

void reply_rules_use(struct reply_rules *rules)
{
    in_use = rules;
}

/* By the IANA registry of enhanced status codes. The first match wins. */
static const struct {
    unsigned short subject, first_detail, last_detail;
    const char *category;
} categories[] = {
    { 1, 7, 8, "sender" },   { 1, 0, 999, "recipient" }, { 2, 2, 2, "capacity" },
    { 2, 3, 3, "message" },  { 2, 0, 999, "recipient" }, { 3, 1, 1, "capacity" },
    { 3, 4, 4, "message" },  { 3, 5, 5, "config" },      { 4, 0, 999, "network" },
    { 5, 3, 3, "envelope" }, { 5, 0, 999, "protocol" },  { 6, 0, 999, "message" },
    { 7, 20, 27, "auth" },   { 7, 28, 28, "rate" },      { 7, 0, 999, "policy" },
};

static const char *category_of(struct enhanced_status status)
{
    for (size_t i = 0; i < COUNT_OF(categories); i++)
        if (status.subject == categories[i].subject &&
            status.detail >= categories[i].first_detail &&
            status.detail <= categories[i].last_detail)
            return categories[i].category;
    return "other";
}

static struct ruling by_codes_alone(const struct failure *refusal, enum smtp_stage stage)
{
    bool permanent = refusal->code >= 500;
    return (struct ruling){
        .action = permanent ? RULED_REJECT : RULED_DEFER,
        .category =
            !permanent && stage == STAGE_HANDSHAKE ? "network" : category_of(refusal->status),
    };
}

static bool is_in_word(char c, const char *punctuation)
{
    return isalnum((unsigned char)c) || (unsigned char)c > '~' || strchr(punctuation, c) != NULL;
}

static size_t local_part_start(struct span before)
{
    size_t at = before.len;
    if (at > 1 && before.ptr[at - 1] == '"') {
        const char *quote = memrchr(before.ptr, '"', at - 1);
        return quote != NULL ? (size_t)(quote - before.ptr) : at;
    }
    while (at > 0 && is_in_word(before.ptr[at - 1], ".!#$%&'*+-/=?^_`{|}~"))
        at--;
    return at;
}

/* Leaves only the @ of each mail address, whose words say nothing of the cause. */
static void mask_addresses(struct span reply, struct buf *masked)
{
    const size_t code_len = strlen("550-");
    buf_append(masked, span_head(reply, code_len));
    reply = span_skip(reply, code_len);
    while (reply.len > 0 && memchr(reply.ptr, '@', reply.len) != NULL) {
        struct span before = span_cut(&reply, '@');
        buf_append(masked, span_head(before, local_part_start(before)));
        buf_append_byte(masked, '@');
        while (reply.len > 0 && is_in_word(reply.ptr[0], ".-_"))
            reply = span_skip(reply, 1);
    }
    buf_append(masked, reply);
}

/* Sets *in_doubt if a rule that might have saved the mail, or the address, could not be decided. */
static const struct rule *search_rules(struct reply_rules *rules, enum question question,
                                       struct span reply, bool *in_doubt)
{
    for (size_t i = 0; rules != NULL && i < rules->count; i++) {
        struct rule *rule = &rules->items[i];
        if (rule->question != question)
            continue;
        enum pattern_result result = pattern_match(rule->pattern, reply);
        if (result == PATTERN_MATCHES)
            return rule;
        if (result == PATTERN_GAVE_UP) {
            if (!rule->reported)
                log_warn("%s:%zu: the regex ran into the match limit", rules->source, rule->line);
            rule->reported = true;
            *in_doubt |= question == WHETHER_DEAD ? !rule->dead : rule->action != RULED_REJECT;
        }
    }
    return NULL;
}

static const struct rule *first_match(struct reply_rules *rules, enum question question,
                                      const struct failure *refusal, bool *in_doubt)
{
    if (rules == NULL || !rules->masks_addresses)
        return search_rules(rules, question, span_of(refusal->cause), in_doubt);
    struct buf masked = { 0 };
    mask_addresses(span_of(refusal->cause), &masked);
    const struct rule *rule = search_rules(rules, question, buf_peek(&masked), in_doubt);
    buf_free(&masked);
    return rule;
}

/* A rule file of ZoneMTA's says nothing of dead addresses, so the built-in rules answer for it. */
static struct reply_rules *rules_that_tell_dead(void)
{
    static struct reply_rules *built_in;
    if (in_use == NULL || in_use->tells_dead)
        return in_use;
    if (built_in == NULL)
        built_in = reply_rules_parse(reply_rules_built_in, "the built-in rules");
    return built_in;
}

static const struct rule *rule_that_finds_dead(const struct failure *refusal)
{
    bool in_doubt = false;
    const struct rule *rule = first_match(rules_that_tell_dead(), WHETHER_DEAD, refusal, &in_doubt);
    return rule != NULL && rule->dead && !in_doubt ? rule : NULL;
}

struct ruling reply_rule(const struct failure *refusal, enum smtp_stage stage)
{
    /* Wrong credentials are the operator's to mend, and no fault of the mail. */
    if (stage == STAGE_AUTH)
        return (struct ruling){ .action = RULED_DEFER, .category = "auth" };
    bool in_doubt = false;
    const struct rule *rule = first_match(in_use, WHAT_TO_DO, refusal, &in_doubt);
    struct ruling ruling =
        rule != NULL ? (struct ruling){ .action = rule->action, .category = rule->category }
                     : by_codes_alone(refusal, stage);
    if (ruling.action == RULED_REJECT && (refusal->code < 500 || in_doubt))
        ruling.action = RULED_DEFER;
    /* Before RCPT the server has not heard of the recipient. */
    if (ruling.action == RULED_REJECT && stage >= STAGE_RCPT) {
        const struct rule *finding = rule_that_finds_dead(refusal);
        ruling.dead = finding != NULL;
        if (ruling.dead && (rule == NULL || in_use->tells_dead))
            ruling.category = finding->category;
    }
    return ruling;
}

const char *reply_rule_message(const struct failure *refusal)
{
    const struct rule *rule = first_match(in_use, WHAT_TO_DO, refusal, &(bool){ false });
    return rule != NULL ? rule->message : NULL;
}
