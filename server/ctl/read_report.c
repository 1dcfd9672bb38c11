/* server/ctl/read_report.c - says what one bounce, complaint or automatic reply means. */
#include <errno.h>
#include <string.h>

#include "proto/report/report.h"
#include "server/config/rule_file.h"
#include "server/ctl/command.h"
#include "server/ctl/output.h"

static bool read_message(struct buf *message, struct buf *errors)
{
    buf_commit(message,
               fread(buf_reserve(message, REPORT_READ_LIMIT), 1, REPORT_READ_LIMIT, stdin));
    /* The rest is read too, so that a program that pipes mail here sees no broken pipe. */
    for (char rest[BUFSIZ]; !feof(stdin) && !ferror(stdin) && fread(rest, 1, sizeof rest, stdin);)
        continue;
    if (ferror(stdin))
        buf_printf(errors, "cannot read standard input: %s\n", strerror(errno));
    else if (span_trim(buf_peek(message)).len == 0)
        buf_append_text(errors, "standard input is empty: give it a whole message\n");
    return buf_len(errors) == 0;
}

static json_t *json_of_status(struct enhanced_status status)
{
    return status.class != 0 ? json_sprintf(STATUS_FORMAT, STATUS_ARG(status)) : json_null();
}

static void print_as_json(const struct report *report)
{
    json_t *recipients = json_array();
    for (size_t i = 0; i < report->recipient_count; i++) {
        const struct report_recipient *each = &report->recipients[i];
        json_array_append_new(recipients,
                              json_pack("{s:s, s:o, s:s, s:b}", "address", each->address, "status",
                                        json_of_status(each->reply.status), "category",
                                        each->category, "dead", each->dead));
    }
    json_t *all =
        json_pack("{s:s, s:o}", "kind", report_kind_name(report->kind), "recipients", recipients);
    print_json(all);
    json_decref(all);
}

static void print_line(const char *label, const char *text)
{
    if (text[0] != '\0')
        say("%-11s : %s", label, text);
}

static void print_for_people(const struct report *report)
{
    const struct report_origin *origin = &report->origin;
    print_line("kind", report_kind_name(report->kind));
    print_line("message id", origin->message_id);
    print_line("return path",
               origin->mail_from[0] != '\0' ? origin->mail_from : origin->return_path);
    for (size_t i = 0; i < report->recipient_count; i++) {
        const struct report_recipient *each = &report->recipients[i];
        putchar('\n');
        print_line("recipient", each->address[0] != '\0' ? each->address : "not named");
        if (each->reply.status.class != 0)
            say("%-11s : " STATUS_FORMAT, "status", STATUS_ARG(each->reply.status));
        print_line("category", each->category);
        print_line("dead", each->dead ? "yes" : "no");
        print_line("reason", each->reply.cause);
    }
}

static int read_report(const struct arguments *arguments)
{
    if (arguments->operand_count > 0)
        return usage_error(arguments, "the message goes on standard input");
    struct buf message = { 0 }, errors = { 0 };
    struct reply_rules *rules = rule_file_load(option_text(arguments, "rules"), &errors);
    bool good = rules != NULL && read_message(&message, &errors);
    if (good) {
        reply_rules_use(rules);
        struct report report = report_read(buf_peek(&message));
        if (option_given(arguments, "json"))
            print_as_json(&report);
        else
            print_for_people(&report);
        report_free(&report);
    }
    complain_lines(buf_peek(&errors));
    buf_free(&errors);
    buf_free(&message);
    reply_rules_free(&rules);
    return good ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command read_report_command = {
    .name = "read-report",
    .operands = "<MESSAGE",
    .max_operands = SIZE_MAX,
    .summary = "say what a bounce, a complaint or an automatic reply means",
    .options = { OPTIONS({ "rules", "FILE", "use this file of reply rules" }, JSON_OPTION) },
    .run = read_report,
};
