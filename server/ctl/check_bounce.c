/* server/ctl/check_bounce.c - judges one reply as a sender would. */
#include <stdio.h>

#include "proto/reply.h"
#include "server/config/config.h"
#include "server/config/rule_file.h"
#include "server/ctl/command.h"
#include "server/ctl/output.h"

static struct reply_rules *load_rules(const struct arguments *arguments, struct buf *errors)
{
    const char *file = option_text(arguments, "config");
    if (file == NULL)
        return rule_file_load(option_text(arguments, "rules"), errors);
    struct config *config = config_load(&(struct config_source){ .file = file }, errors);
    struct reply_rules *rules = config ? rule_file_load(config->bounces_file, errors) : NULL;
    config_free(&config);
    return rules;
}

/* 0 unless the line opens like one of a reply. */
static int code_of(struct span line)
{
    uint64_t code;
    bool ends = line.len == 3 || (line.len > 3 && (line.ptr[3] == ' ' || line.ptr[3] == '-'));
    return ends && span_to_u64(span_head(line, 3), &code) && code >= 200 && code < 600 ? (int)code
                                                                                       : 0;
}

/* People paste from logs and notices, so unlike on the wire a reply may be indented, wrapped or
 * unfinished, and may follow the "smtp;" of a Diagnostic-Code field. Returns its code, or 0. */
static int tidy_reply(struct span pasted, struct buf *lines)
{
    pasted = span_trim(pasted);
    if (span_starts(pasted, "smtp;"))
        pasted = span_trim(span_skip(pasted, SPAN("smtp;").len));
    int code = 0;
    while (pasted.len > 0) {
        struct span line = span_trim(span_cut(&pasted, '\n'));
        if (code_of(line) != 0)
            code = code_of(line);
        else if (code == 0)
            break;
        buf_append(lines, line);
        buf_append_byte(lines, '\n');
    }
    return code;
}

static bool read_refusal(struct failure *refusal, struct buf *errors)
{
    char pasted[REPLY_LIMIT];
    size_t size = fread(pasted, 1, sizeof pasted, stdin);
    struct buf lines = { 0 };
    int code = tidy_reply((struct span){ pasted, size }, &lines);
    if (code >= 400)
        *refusal = reply_to_failure(&(struct reply){ code, buf_peek(&lines) }, FAILED_RECIPIENT);
    else if (code != 0)
        buf_printf(errors, "%d is no refusal: rules apply to 4xx and 5xx replies\n", code);
    else
        buf_append_text(errors, "standard input must begin with an SMTP reply code, such as 550\n");
    buf_free(&lines);
    return code >= 400;
}

static void print_ruling(const struct failure *refusal)
{
    struct ruling ruling = reply_rule(refusal, STAGE_RCPT);
    const char *message = reply_rule_message(refusal);
    printf("action   : %s\n", ruled_action_name(ruling.action));
    printf("category : %s\n", ruling.category);
    printf("code     : %d\n", refusal->code);
    printf("status   : " STATUS_FORMAT "\n", STATUS_ARG(refusal->status));
    if (ruling.dead)
        printf("dead     : yes\n");
    printf("message  : %s\n", message != NULL ? message : "No rule matches");
}

static int check_bounce(const struct arguments *arguments)
{
    if (arguments->operand_count > 0)
        return usage_error(arguments, "the reply goes on standard input");
    if (option_given(arguments, "config") && option_given(arguments, "rules"))
        return usage_error(arguments, "give either --config or --rules");
    struct buf errors = { 0 };
    struct failure refusal;
    struct reply_rules *rules = load_rules(arguments, &errors);
    bool good = rules != NULL && read_refusal(&refusal, &errors);
    if (good) {
        reply_rules_use(rules);
        print_ruling(&refusal);
    }
    complain_lines(buf_peek(&errors));
    buf_free(&errors);
    reply_rules_free(&rules);
    return good ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command check_bounce_command = {
    .name = "check-bounce",
    .operands = "<REPLY",
    .max_operands = SIZE_MAX,
    .summary = "say whether an SMTP reply would reject, defer or slow down",
    .options = { OPTIONS({ "config", "FILE", "use the rules that its bouncesFile names" },
                         { "rules", "FILE", "use this rule file" }) },
    .run = check_bounce,
};
