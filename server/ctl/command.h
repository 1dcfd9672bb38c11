/* server/ctl/command.h - a command of godwitctl. Each is a `struct command` in or below this
 * folder, and a line in commands.list. --help and shell completion are made from that struct. */
#ifndef GODWIT_SERVER_CTL_COMMAND_H
#define GODWIT_SERVER_CTL_COMMAND_H

#include "base/alloc.h"
#include "base/span.h"

/* Beside EXIT_SUCCESS and EXIT_FAILURE. */
enum { EXIT_USAGE = 2, EXIT_UNREACHABLE = 3, EXIT_DENIED = 4, EXIT_NOT_FOUND = 5, EXIT_PARTLY = 6 };

struct command_option {
    const char *name;  /* Without its dashes. NULL ends a list. */
    const char *value; /* NULL for a flag. The shell completes "FILE", "DIR" and "one|two". */
    const char *help;
};

#define OPTIONS(...) ((const struct command_option[]){ __VA_ARGS__, { 0 } })

enum { OPTION_LISTS = 4, OPTION_LIMIT = 64 };

/* A checked command line. It borrows from argv. */
struct arguments {
    const struct command *command;
    char **operands; /* Ends with NULL. */
    size_t operand_count;
    struct given_option {
        const struct command_option *option;
        const char *value; /* Never empty; NULL for a flag. */
    } given[OPTION_LIMIT];
    size_t given_count;
};

struct relay;

struct command {
    const char *name;     /* One word, or two, as in "suppress add". */
    const char *operands; /* For the usage line, as "ID [SEQ]"; NULL for none. */
    size_t min_operands, max_operands;
    const char *summary; /* A few words in lower case, for the list of commands. */
    const char *details; /* Whole lines for --help; may be NULL. */
    const struct command_option *options[OPTION_LISTS]; /* Several, so that some can be shared. */
    const char *done; /* For a command that changes mail, the word for its report, as "held". */
    const char *repeatable; /* The one option, if any, that may be given more than once. */
    /* Each has one of these. They print results to stdout, which main() flushes, and return the
     * exit status. */
    int (*run)(const struct arguments *arguments);
    int (*with_relay)(struct relay *relay, const struct arguments *arguments);
    /* For another syntax. argv[0] is the command. It sees to --help itself. */
    int (*run_raw)(int argc, char **argv);
};

#define COMMAND(name) extern const struct command name##_command;
#include "server/ctl/commands.list"
#undef COMMAND

extern const struct command *const commands[]; /* Ends with NULL. */

/* Parses the words after the name, and runs the command. An option that is unknown, shortened,
 * empty or repeated is an error, so that a slip cannot change what a command acts on. */
int command_run(const struct command *command, int argc, char **argv);
const struct command_option *command_option(const struct command *command, struct span name);

const char *option_text(const struct arguments *arguments, const char *name); /* Or NULL. */
bool option_given(const struct arguments *arguments, const char *name);
/* Leaves *number alone if the option is absent. Complains and returns false if it is bad. */
bool option_number(const struct arguments *arguments, const char *name, int64_t min, int64_t max,
                   int64_t *number);

/* Complains, points to --help, and returns EXIT_USAGE. */
int usage_error(const struct arguments *arguments, const char *format, ...) PRINTF_LIKE(2);

#endif
