/* server/main.c - the command line of godwit, and what each role runs. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "server/api/api.h"
#include "server/auth/password_worker.h"
#include "server/ipc/role.h"
#include "server/master/child_start.h"
#include "server/master/generation.h"
#include "server/master/logging.h"
#include "server/master/master.h"
#include "server/parser/parser.h"
#include "server/queue/queue.h"
#include "server/receiver/receiver.h"
#include "server/sender/sender.h"
#include "server/signer/signer.h"
#include "server/store/worker.h"
#include "server/unsubscribe/unsubscribe.h"

static role_main_fn *const roles[] = {
    [ROLE_QUEUE] = queue_main,
    [ROLE_STORE_WRITER] = store_worker_main,
    [ROLE_STORE_READER] = store_worker_main,
    [ROLE_RECEIVER] = receiver_main,
    [ROLE_API] = api_main,
    [ROLE_SENDER] = sender_main,
    [ROLE_SIGNER] = signer_main,
    [ROLE_PASSWORDS] = password_worker_main,
    [ROLE_REPORTS] = receiver_main,
    [ROLE_PARSER] = parser_main,
    [ROLE_UNSUBSCRIBE] = unsubscribe_main,
};

static const char usage[] =
    "Usage: godwit [OPTION]... [--KEY=VALUE]...\n"
    "Runs an outbound SMTP relay.\n"
    "\n"
    "  --config=FILE    read settings from this TOML file\n"
    "  --KEY=VALUE      override one setting, as in --smtpInterfaces.feeder.port=25\n"
    "  --check-config   check the settings and what they name, and exit\n"
    "  --print-config   print the merged settings as JSON, secrets masked, and exit\n"
    "  --daemon         detach, and return once the relay is ready\n"
    "  --pidfile=FILE   write the master's pid to this file, and lock it\n"
    "  --help           print this text\n"
    "  --version        print the version\n"
    "\n"
    "SIGTERM and SIGINT drain and stop, SIGHUP reloads, SIGUSR1 reopens the log file,\n"
    "and SIGUSR2 upgrades to the binary that is now installed.\n";

/* Where several are asked for, the last in this list wins. */
enum action { ACTION_RUN, ACTION_PRINT, ACTION_CHECK, ACTION_VERSION, ACTION_HELP };

static bool parse_action(const char *word, enum action *action)
{
    static const char *const words[] = {
        [ACTION_PRINT] = "--print-config",
        [ACTION_CHECK] = "--check-config",
        [ACTION_VERSION] = "--version",
        [ACTION_HELP] = "--help",
    };
    for (enum action each = ACTION_PRINT; each <= ACTION_HELP; each++) {
        if (strcmp(word, words[each]) == 0) {
            *action = each > *action ? each : *action;
            return true;
        }
    }
    return false;
}

static bool is_option(const char *word, const char *name)
{
    struct span rest = span_of(word);
    return span_equal(span_cut(&rest, '='), span_of(name));
}

/* After "=", or in the next word. Returns what is wrong, or NULL. */
static const char *take_file(char ***word, const char **file)
{
    const char *equals = strchr(**word, '=');
    *file = equals != NULL ? equals + 1 : (*word)[1];
    if (*file == NULL || **file == '\0' || (equals == NULL && **file == '-'))
        return "needs a file name";
    *word += equals == NULL;
    return NULL;
}

/* Returns what is wrong, or NULL. */
static const char *parse_option(char ***word, struct master_options *options, enum action *action)
{
    const char *text = **word;
    struct text_list *overrides = &options->source.overrides;
    if (is_option(text, "--config"))
        return take_file(word, &options->source.file);
    if (is_option(text, "--pidfile"))
        return take_file(word, &options->pidfile);
    if (is_option(text, "--daemon")) {
        options->daemon = true;
        return strchr(text, '=') != NULL ? "takes no value" : NULL;
    }
    if (parse_action(text, action))
        return NULL;
    if (strncmp(text, "--", 2) != 0 || strchr(text, '=') == NULL)
        return "is not an option, and a setting is written --KEY=VALUE";
    overrides->items[overrides->count++] = text + 2;
    return NULL;
}

static bool parse_arguments(struct master_options *options, enum action *action)
{
    for (char **word = options->argv + 1; *word != NULL; word++) {
        const char *complaint = parse_option(&word, options, action);
        if (complaint != NULL) {
            log_error("\"%s\" %s; see godwit --help", *word, complaint);
            return false;
        }
    }
    return true;
}

static int print(struct span text)
{
    if (fwrite(text.ptr, 1, text.len, stdout) == text.len && fflush(stdout) == 0)
        return EXIT_SUCCESS;
    log_error("cannot write to standard output: %s", strerror(errno));
    return EXIT_FAILURE;
}

static int print_config(const struct config_source *source, struct buf *errors)
{
    struct config *config = config_load(source, errors);
    if (config == NULL)
        return EXIT_FAILURE;
    struct buf json = { 0 };
    config_print(config, &json);
    int status = print(buf_peek(&json));
    buf_free(&json);
    config_free(&config);
    return status;
}

static int check_config(const struct master_options *options, struct buf *errors)
{
    struct config *config = config_load(&options->source, errors);
    struct generation *generation = config != NULL ? generation_new(config, errors) : NULL;
    bool good =
        generation != NULL && generation_could_start(generation, NULL, options->daemon, errors);
    generation_free(&generation);
    return good ? print(SPAN("The configuration is valid.\n")) : EXIT_FAILURE;
}

static int act(enum action action, const struct master_options *options)
{
    if (action == ACTION_RUN)
        return master_main(options);
    if (action == ACTION_HELP)
        return print(span_of(usage));
    if (action == ACTION_VERSION)
        return print(SPAN(PACKAGE_STRING "\n"));
    struct buf errors = { 0 };
    int status = action == ACTION_CHECK ? check_config(options, &errors)
                                        : print_config(&options->source, &errors);
    logging_error_lines("", buf_peek(&errors));
    buf_free(&errors);
    return status;
}

/* Otherwise a socket could become stderr. */
static void fill_standard_fds(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

int main(int argc, char **argv)
{
    if (is_child_process())
        return child_start(roles);
    fill_standard_fds();
    struct master_options options = {
        .argv = argv,
        .source.overrides.items = xcalloc((size_t)argc, sizeof(char *)),
    };
    bool only_print = span_is(span_of(getenv("NODE_CONFIG_ONLY")), "true");
    enum action action = only_print ? ACTION_PRINT : ACTION_RUN;
    int status = parse_arguments(&options, &action) ? act(action, &options) : EXIT_FAILURE;
    free(options.source.overrides.items);
    return status;
}
