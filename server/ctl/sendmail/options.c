/* server/ctl/sendmail/options.c - sendmail's command line. */
#include <getopt.h>
#include <string.h>

#include "base/clock.h"
#include "proto/dsn_parameters.h"
#include "server/ctl/output.h"
#include "server/ctl/sendmail/sendmail.h"

const char sendmail_help[] =
    "Usage: godwitctl sendmail [OPTION]... [--] [RECIPIENT]... <MESSAGE\n"
    "Submits a message to the relay. It also runs as sendmail and godwit-sendmail.\n"
    "If the relay is down, the message waits in " GODWIT_SPOOL_DIR ".\n"
    "\n"
    "  -t              also send to those in To, Cc and Bcc\n"
    "  -i, -oi         do not end at a line with only a dot\n"
    "  -f, -r ADDRESS  the envelope sender; '<>' for none\n"
    "  -F NAME         the name for a From that is added\n"
    "  -N EVENTS       notices to ask for: never, or some of success,failure,delay\n"
    "  -R hdrs|full    how much of the message a notice returns\n"
    "  -V ID           an id for notices to quote\n"
    "  -bs             speak SMTP on standard input and output\n"
    "  -bp             list waiting mail, as mailq does\n"
    "  -q              try waiting mail now\n"
    "  -qTIME          keep sending the spool's mail; TIME, as 1m, is the pause after a failure\n"
    "  -Ac             with -bp or -q: only the spool, and not the relay's queue\n"
    "  -bi             check the settings, as newaliases does\n"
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
    static const char *const names[] = {
        [MODE_SUBMIT] = "m", [MODE_SMTP] = "s", [MODE_LIST] = "p", [MODE_CHECK] = "i"
    };
    for (size_t mode = 0; mode < COUNT_OF(names); mode++) {
        if (names[mode] != NULL && strcmp(optarg, names[mode]) == 0) {
            options->mode = (enum sendmail_mode)mode;
            return true;
        }
    }
    complain("-b%s is not supported; see godwitctl --help", optarg);
    return false;
}

/* As in sendmail, the time is joined to the option, and a bare number is minutes. */
static bool take_interval(struct sendmail_options *options)
{
    options->mode = MODE_FLUSH;
    if (optarg == NULL)
        return true;
    struct span digits = { optarg, strspn(optarg, "0123456789") };
    struct span unit = span_of(optarg + digits.len);
    int64_t unit_ms = span_is(unit, "s")                    ? SECOND_MS
                      : span_is(unit, "m") || unit.len == 0 ? MINUTE_MS
                      : span_is(unit, "h")                  ? HOUR_MS
                                                            : 0;
    uint64_t count;
    if (unit_ms > 0 && span_to_u64(digits, &count) && count > 0 &&
        count <= (uint64_t)(DAY_MS / unit_ms)) {
        options->interval_ms = (int64_t)count * unit_ms;
        return true;
    }
    complain("-q%s is not supported: give -q alone, or with a time from 1s to 24h", optarg);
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
        options->mode = MODE_HELP;
        return true;
    case 'I':
        options->mode = MODE_CHECK;
        return true;
    case 'q':
        return take_interval(options);
    case 'A':
        options->spool_only = strcmp(optarg, "c") == 0;
        return true;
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
    static const char letters[] = ":A:B:b:cd:e:F:f:Gh:IiL:mN:nO:o:p:q::R:r:stUV:vx";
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
    if (optind < argc &&
        (options->mode == MODE_LIST || options->mode == MODE_FLUSH || options->mode == MODE_CHECK))
        complain("\"%s\" is out of place, as no message is to be sent", argv[optind]);
    else if (optind == argc && options->mode == MODE_SUBMIT && !options->reads_recipients)
        complain("name the recipients, or give -t");
    else
        return EX_OK;
    return EX_USAGE;
}
