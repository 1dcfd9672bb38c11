#include "server/ctl/command.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "server/ctl/output.h"
#include "server/ctl/relay.h"

const struct command *const commands[] = {
#define COMMAND(name) &name##_command,
#include "server/ctl/commands.list"
#undef COMMAND
    NULL,
};

static const struct command_option help_option = { "help", NULL, "print this text" };

const struct command_option *command_option(const struct command *command, struct span name)
{
    for (size_t i = 0; i < OPTION_LISTS; i++)
        for (const struct command_option *each = command->options[i]; each && each->name; each++)
            if (span_equal(name, span_of(each->name)))
                return each;
    return span_equal(name, SPAN("help")) ? &help_option : NULL;
}

static void print_option(const struct command_option *option)
{
    enum { HELP_COLUMN = 24 };
    int width = printf("  --%s", option->name);
    if (option->value != NULL)
        width += printf("=%s", option->value);
    if (width + 2 > HELP_COLUMN) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s\n", HELP_COLUMN - width, "", option->help);
}

static void print_help(const struct command *command)
{
    printf("Usage: godwitctl %s [OPTION]...", command->name);
    if (command->operands != NULL)
        printf(" %s", command->operands);
    printf("\n%c%s.\n", command->summary[0] - 'a' + 'A', command->summary + 1);
    printf("%s\n", command->details != NULL ? command->details : "");
    for (size_t i = 0; i < OPTION_LISTS; i++)
        for (const struct command_option *each = command->options[i]; each && each->name; each++)
            print_option(each);
    print_option(&help_option);
}

int usage_error(const struct arguments *arguments, const char *format, ...)
{
    char text[512];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    complain("%s; see godwitctl %s --help", text, arguments->command->name);
    return EXIT_USAGE;
}

static const struct given_option *find_given(const struct arguments *arguments, const char *name)
{
    for (size_t i = 0; i < arguments->given_count; i++)
        if (strcmp(arguments->given[i].option->name, name) == 0)
            return &arguments->given[i];
    return NULL;
}

const char *option_text(const struct arguments *arguments, const char *name)
{
    const struct given_option *given = find_given(arguments, name);
    return given != NULL ? given->value : NULL;
}

bool option_given(const struct arguments *arguments, const char *name)
{
    return find_given(arguments, name) != NULL;
}

bool option_number(const struct arguments *arguments, const char *name, int64_t min, int64_t max,
                   int64_t *number)
{
    const char *text = option_text(arguments, name);
    uint64_t value;
    if (text == NULL)
        return true;
    if (!span_to_u64(span_of(text), &value) || value > (uint64_t)max || (int64_t)value < min) {
        usage_error(arguments, "--%s takes a number from %" PRId64 " to %" PRId64, name, min, max);
        return false;
    }
    *number = (int64_t)value;
    return true;
}

/* Takes **word, and the next if that is its value. Returns what is wrong, or NULL. */
static const char *take_option(struct arguments *arguments, char ***word)
{
    const struct command *command = arguments->command;
    struct span rest = span_skip(span_of(**word), 2);
    const struct command_option *option = command_option(command, span_cut(&rest, '='));
    const char *equals = strchr(**word, '=');
    if (option == NULL || (**word)[1] != '-')
        return "is not an option";
    if (option_given(arguments, option->name) &&
        !span_is(span_of(command->repeatable), option->name))
        return "is given twice";
    if (arguments->given_count == OPTION_LIMIT)
        return "is one option too many";
    const char *value = NULL;
    if (option->value != NULL) {
        value = equals != NULL ? equals + 1 : (*word)[1];
        /* An unset shell variable must not make the next option into a value. */
        if (value == NULL || *value == '\0' || (equals == NULL && strncmp(value, "--", 2) == 0))
            return "needs a value";
        *word += equals == NULL;
    } else if (equals != NULL) {
        return "takes no value";
    }
    arguments->given[arguments->given_count++] = (struct given_option){ option, value };
    return NULL;
}

/* Gathers the operands at the front of `words`. */
static int parse(struct arguments *arguments, char **words)
{
    bool options_ended = false;
    arguments->operands = words;
    for (char **word = words; *word != NULL; word++) {
        const char *complaint = NULL;
        if (options_ended || (*word)[0] != '-' || (*word)[1] == '\0')
            words[arguments->operand_count++] = *word;
        else if (strcmp(*word, "--") == 0)
            options_ended = true;
        else
            complaint = take_option(arguments, &word);
        if (complaint != NULL)
            return usage_error(arguments, "\"%s\" %s", *word, complaint);
    }
    words[arguments->operand_count] = NULL;
    return EXIT_SUCCESS;
}

static int check_operands(const struct arguments *arguments)
{
    const struct command *command = arguments->command;
    if (arguments->operand_count < command->min_operands)
        return usage_error(arguments, "%s needs %s", command->name, command->operands);
    if (arguments->operand_count > command->max_operands)
        return usage_error(arguments, "unexpected \"%s\"",
                           arguments->operands[command->max_operands]);
    for (char **operand = arguments->operands; *operand != NULL; operand++)
        if (**operand == '\0')
            return usage_error(arguments, "an argument is empty");
    return EXIT_SUCCESS;
}

/* mailq shows queue ids in capitals. */
static void lower_queue_ids(const struct arguments *arguments)
{
    struct span usage = span_of(arguments->command->operands);
    if (!span_is(usage, "ID") && !span_starts(usage, "[ID]"))
        return;
    for (char **id = arguments->operands; *id != NULL; id++)
        if ((*id)[strspn(*id, "0123456789ABCDEF")] == '\0')
            lower_case(*id);
}

int command_run(const struct command *command, int argc, char **argv)
{
    if (command->run_raw != NULL)
        return command->run_raw(argc, argv);
    struct arguments arguments = { .command = command };
    if (parse(&arguments, argv + 1) != EXIT_SUCCESS)
        return EXIT_USAGE;
    if (option_given(&arguments, "help")) {
        print_help(command);
        return EXIT_SUCCESS;
    }
    if (check_operands(&arguments) != EXIT_SUCCESS)
        return EXIT_USAGE;
    lower_queue_ids(&arguments);
    return command->with_relay != NULL ? relay_run(&arguments) : command->run(&arguments);
}
