/* server/ctl/main.c - godwitctl, the operator's tool. Called by a command's name, through a link,
 * it runs that command. */
#include <err.h>
#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "server/ctl/command.h"
#include "server/ctl/completion.h"
#include "server/ctl/output.h"
#include "storage/store.h"

/* How many of the words name the command; 0 if they do not. */
static int words_naming(const struct command *command, char **words)
{
    int count = 0;
    for (struct span name = span_of(command->name); name.len > 0; count++)
        if (!span_equal(span_cut(&name, ' '), span_of(words[count])))
            return 0;
    return count;
}

/* Those that begin with the word, or all if it is NULL. */
static size_t list_commands(const char *first_word, FILE *to)
{
    size_t count = 0;
    for (const struct command *const *each = commands; *each != NULL; each++) {
        struct span name = span_of((*each)->name);
        if (first_word != NULL && !span_equal(span_cut(&name, ' '), span_of(first_word)))
            continue;
        if (count++ == 0)
            fputs("Usage: godwitctl COMMAND [OPTION]...\n\n", to);
        fprintf(to, "  %-21s  %s\n", (*each)->name, (*each)->summary);
    }
    if (count > 0)
        fputs("\ngodwitctl COMMAND --help lists a command's options.\n", to);
    return count;
}

/* Sets *count to the number of words that name it. NULL if they name none. */
static const struct command *find_command(char **words, int *count)
{
    const struct command *const *each = commands;
    while (*each != NULL && (*count = words_naming(*each, words)) == 0)
        each++;
    return *each;
}

/* Lists the commands that begin with the word, if there are any. */
static bool offer_commands(const char *word, FILE *to)
{
    bool any = list_commands(word, to) > 0;
    if (!any)
        complain("\"%s\" is not a command; see godwitctl --help", word);
    return any;
}

static int help_with(char **words)
{
    int count;
    const struct command *command = find_command(words, &count);
    if (command != NULL)
        return command_run(command, 2, (char *[]){ words[0], (char[]){ "--help" }, NULL });
    return offer_commands(words[0], stdout) ? EXIT_SUCCESS : EXIT_USAGE;
}

static int run_no_command(char **words)
{
    struct span first = span_of(words[0]);
    if (span_is(first, "help") || span_is(first, "--help") || span_is(first, "-h"))
        return help_with(words + 1);
    if (span_is(first, "--version")) {
        puts("godwitctl " PACKAGE_VERSION);
    } else if (span_is(first, "--complete")) {
        complete(words + 1);
    } else {
        offer_commands(words[0], stderr);
        return EXIT_USAGE;
    }
    return EXIT_SUCCESS;
}

static int dispatch(int argc, char **argv)
{
    struct span link = span_of(program_invocation_short_name);
    if (span_starts(link, "godwit-"))
        span_cut(&link, '-');
    for (const struct command *const *each = commands; *each != NULL; each++)
        if (span_equal(span_of((*each)->name), link))
            return command_run(*each, argc, argv);
    int count;
    const struct command *command = find_command(argv + 1, &count);
    return command != NULL ? command_run(command, argc - count, argv + count)
                           : run_no_command(argv + 1);
}

int main(int argc, char **argv)
{
    store_unlink_driver_counters();
    log_set_name("godwitctl");
    int status = dispatch(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    warn("cannot write to standard output");
    return EXIT_FAILURE;
}
