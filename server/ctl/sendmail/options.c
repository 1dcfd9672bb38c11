/* server/ctl/sendmail/options.c - sendmail's command line. */
#include <getopt.h>
#include <string.h>

#include "proto/dsn_parameters.h"
#include "server/ctl/output.h"
#include "server/ctl/sendmail/sendmail.h"

const char sendmail_help[] =
    "Usage: godwitctl sendmail [OPTION]... [--] [RECIPIENT]... <MESSAGE\n"
    "Submits a message to the relay. It also runs as sendmail and godwit-sendmail.\n"
    "\n"
    "  -t              also send to those in To, Cc and Bcc\n"
    "  -i, -oi         do not end at a line with only a dot\n"
    "  -f, -r ADDRESS  the envelope sender; '<>' for none\n"
    "  -F NAME         the name for a From that is added\n"
    "  -N EVENTS       notices to ask for: never, or some of success,failure,delay\n"
    "  -R hdrs|full    how much of the message a notice returns\n"
    "  -V ID           an id for notices to quote\n"
    "  -bs             speak SMTP on standard input and output\n"
    "\n"
    "The relay is at $GODWIT_SENDMAIL_RELAY, else where " GODWIT_SENDMAIL_FILE "\n"
    "says, else at 127.0.0.1:2525.\n";

static bool take_parameter(const char **slot, bool (*is_valid)(struct span), int letter)
{
    *slot = optarg;
    if (is_valid(span_of(optarg)))
        return true;
    complain("\"%s\" is not valid for -%c", optarg, letter);
    return false;
}

static bool take_mode(struct sendmail_options *options)
{
    options->speaks_smtp = strcmp(optarg, "s") == 0;
    if (options->speaks_smtp || strcmp(optarg, "m") == 0)
        return true;
    complain("-b%s is not supported: this only submits mail; see godwitctl --help", optarg);
    return false;
}

/* Sendmail takes no value, "true" or "yes" for on, and reads only the first letter. */
static bool is_on(const char *value)
{
    return strchr("tTyY", value[strspn(value, "= ")]) != NULL;
}

static bool take_option(struct sendmail_options *options, int letter)
{
    switch (letter) {
    case 't':
        return options->reads_recipients = true;
    case 'i':
        return options->ignores_dots = true;
    case 'o':
        options->ignores_dots |= optarg[0] == 'i' && is_on(optarg + 1);
        return true;
    case 'O':
        options->ignores_dots |=
            span_starts(span_of(optarg), "IgnoreDots") && is_on(optarg + strlen("IgnoreDots"));
        return true;
    case 'f':
    case 'r':
        options->sender = optarg;
        return true;
    case 'F':
        options->full_name = optarg;
        return true;
    case 'N':
        return take_parameter(&options->notify, notify_is_valid, letter);
    case 'R':
        return take_parameter(&options->ret, ret_is_valid, letter);
    case 'V':
        return take_parameter(&options->envid, envid_is_valid, letter);
    case 'b':
        return take_mode(options);
    case 'H':
        return options->help = true;
    case ':':
        complain("-%c needs a value", optopt);
        return false;
    case '?':
        complain("-%c is not supported; see --help", optopt != 0 ? optopt : '-');
        return false;
    default: /* How sendmail would have queued, logged or reported. */
        return true;
    }
}

int sendmail_options_read(int argc, char **argv, struct sendmail_options *options)
{
    static const struct option words[] = { { "help", no_argument, NULL, 'H' }, { 0 } };
    static const char letters[] = ":A:B:b:cd:e:F:f:Gh:iL:mN:nO:o:p:R:r:stUV:vx";
    for (int i = 1; i < argc; i++) {
        if (span_has_control(span_of(argv[i]))) {
            complain("\"%s\" has a control character", argv[i]);
            return EX_USAGE;
        }
    }
    for (int letter; (letter = getopt_long(argc, argv, letters, words, NULL)) != -1;)
        if (!take_option(options, letter))
            return EX_USAGE;
    options->recipients = argv + optind;
    if (optind < argc || options->reads_recipients || options->speaks_smtp || options->help)
        return EX_OK;
    complain("name the recipients, or give -t");
    return EX_USAGE;
}
