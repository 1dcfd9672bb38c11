#include "server/ctl/completion.h"

#include <stdio.h>
#include <string.h>

#include "server/ctl/command.h"

/* Prints what a placeholder such as FILE or "one|two" stands for. */
static void offer_values(struct span placeholder)
{
    while (placeholder.len > 0) {
        struct span choice = span_cut(&placeholder, '|');
        if (choice.ptr[0] >= 'a' || span_is(choice, "FILE") || span_is(choice, "DIR"))
            printf("%.*s\n", SPAN_ARG(choice));
    }
}

static void offer_arguments(const struct command *command, char **words)
{
    const char *last = NULL;
    for (char **word = words; *word != NULL; word++)
        if (strcmp(*word, "=") != 0) /* Bash makes a word of it. */
            last = *word;
    const struct command_option *option = command_option(command, span_skip(span_of(last), 2));
    if (option != NULL && option->value != NULL) {
        offer_values(span_of(option->value));
        return;
    }
    struct span operands = span_of(command->operands);
    if (last == NULL && operands.len > 0 && operands.ptr[0] >= 'a')
        offer_values(span_cut(&operands, ' '));
    for (size_t i = 0; i < OPTION_LISTS; i++)
        for (option = command->options[i]; option != NULL && option->name != NULL; option++)
            printf("--%s\n", option->name);
    puts("--help");
}

void complete(char **words)
{
    for (const struct command *const *command = commands; *command != NULL; command++) {
        struct span name = span_of((*command)->name), part = span_cut(&name, ' ');
        char **word = words;
        for (; *word != NULL && part.len > 0 && span_equal(part, span_of(*word)); word++)
            part = span_cut(&name, ' ');
        if (part.len == 0)
            offer_arguments(*command, word);
        else if (*word == NULL)
            printf("%.*s\n", SPAN_ARG(part));
    }
}
