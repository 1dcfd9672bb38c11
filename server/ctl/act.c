/* server/ctl/act.c - holds, releases, retries, reroutes, bounces or deletes what a filter finds. */
#include <inttypes.h>
#include <signal.h>

#include "server/ctl/filter.h"
#include "server/ctl/output.h"
#include "server/ctl/progress.h"
#include "server/ctl/relay.h"

struct tally {
    struct relay *relay;
    int64_t examined, matched, changed, unchanged, busy;
    bool unfinished;
};

static volatile sig_atomic_t interrupted;

static void on_interrupt(int number)
{
    interrupted = true;
}

static int64_t rows_in_queue(struct relay *relay)
{
    json_t *status = relay_ask(relay, &(struct relay_request){ .path = PATH("status") }), *zone;
    int64_t rows = 0;
    size_t i;
    json_array_foreach (json_object_get(status, "zones"), i, zone) {
        const json_t *backlog = json_object_get(zone, "backlog");
        rows += json_get_int(backlog, "queued") + json_get_int(backlog, "deferred") +
                json_get_int(backlog, "held");
    }
    json_decref(status);
    return rows;
}

static bool take_step(void *arg, json_t *step)
{
    struct tally *tally = arg;
    tally->examined += json_get_int(step, "examined");
    tally->matched += json_get_int(step, "matched");
    tally->changed += json_get_int(step, "changed");
    tally->unchanged += json_get_int(step, "unchanged");
    tally->busy += json_get_int(step, "busy");
    tally->unfinished = json_get_text(step, "cursor") != NULL;
    progress_add_search(json_get_int(step, "examined"), json_get_int(step, "matched"));
    return !interrupted;
}

/* With an id, only on that message. Returns the exit status. */
static int walk(struct tally *tally, const char *action, json_t *order, const char *id)
{
    int64_t before = tally->matched;
    json_set_text(order, "id", id);
    tally->unfinished = true;
    if (interrupted)
        return EXIT_SUCCESS;
    int status = relay_page_through(
        tally->relay, &(struct relay_request){ "POST", PATH("queue", "actions", action), order },
        take_step, tally);
    progress_hide();
    if (status != EXIT_SUCCESS || id == NULL || tally->matched > before || tally->unfinished)
        return status;
    complain("the queue has nothing that matches of %s", id);
    return EXIT_NOT_FOUND;
}

static void report(const struct tally *tally, const struct arguments *arguments)
{
    bool dry_run = option_given(arguments, "dry-run");
    if (option_given(arguments, "json")) {
        json_t *totals = json_pack("{sbsb}", "dryRun", dry_run, "finished", !tally->unfinished);
        json_set_int(totals, "examined", tally->examined);
        json_set_int(totals, "matched", tally->matched);
        json_set_int(totals, "changed", tally->changed);
        json_set_int(totals, "unchanged", tally->unchanged);
        json_set_int(totals, "busy", tally->busy);
        print_json(totals);
        json_decref(totals);
        return;
    }
    printf("%" PRId64 " matched: %" PRId64 " %s%s", tally->matched, tally->changed,
           dry_run ? "would be " : "", arguments->command->done);
    if (tally->unchanged > 0)
        printf(", %" PRId64 " left as before", tally->unchanged);
    if (tally->busy > 0)
        printf(", %" PRId64 " busy", tally->busy);
    puts(tally->unfinished ? "; stopped before the end." : ".");
}

static int carry_out(struct relay *relay, const struct arguments *arguments, json_t *order)
{
    struct tally tally = { .relay = relay };
    const char *action = arguments->command->name;
    enum progress_style style =
        option_given(arguments, "progress") ? PROGRESS_EACH_STEP : PROGRESS_ON_TERMINAL;
    bool wants_total = arguments->operand_count == 0 && progress_is_shown(style);
    progress_start(style, "Rows examined", wants_total ? rows_in_queue(relay) : 0);
    /* The step under way is awaited, so that the counts are true. A second signal does not wait. */
    struct sigaction once = { .sa_handler = on_interrupt, .sa_flags = SA_RESETHAND | SA_RESTART };
    sigaction(SIGINT, &once, NULL);
    int status = walk(&tally, action, order, arguments->operands[0]);
    for (size_t i = 1; i < arguments->operand_count && !tally.unfinished; i++) {
        int next = walk(&tally, action, order, arguments->operands[i]);
        status = next != EXIT_SUCCESS ? next : status;
    }
    if (relay->status == EXIT_SUCCESS || tally.examined > 0)
        report(&tally, arguments);
    if (status != EXIT_SUCCESS || (!tally.unfinished && tally.busy == 0))
        return status;
    if (option_given(arguments, "dry-run") && !tally.unfinished)
        return EXIT_SUCCESS;
    if (tally.busy > 0)
        complain("busy mail was being sent, or is locked by ZoneMTA or a dead node: repeat the "
                 "command");
    return EXIT_PARTLY;
}

static const char *problem_with(const struct arguments *arguments, json_t *filter)
{
    bool narrowed = arguments->operand_count > 0 || !filter_matches_all(filter);
    if (arguments->command == &reroute_command && !option_given(arguments, "to-zone"))
        return "reroute needs --to-zone";
    if (option_given(arguments, "all"))
        return narrowed || json_object_size(filter) > 0 ? "--all goes without ids and filters"
                                                        : NULL;
    return narrowed ? NULL : "give an id, a filter that narrows, or --all for the whole queue";
}

static int act(struct relay *relay, const struct arguments *arguments)
{
    json_t *order = filter_given(arguments);
    const char *problem = problem_with(arguments, order);
    json_object_set_new(order, "all", json_boolean(option_given(arguments, "all")));
    json_object_set_new(order, "dryRun", json_boolean(option_given(arguments, "dry-run")));
    json_set_text(order, "reason", option_text(arguments, "reason"));
    json_set_text(order, "toZone", option_text(arguments, "to-zone"));
    int status = problem != NULL ? usage_error(arguments, "%s", problem)
                                 : carry_out(relay, arguments, order);
    json_decref(order);
    return status;
}

static const struct command_option action_options[] = {
    STATE_OPTION,
    PROVIDER_OPTION,
    { "all", NULL, "the whole queue" },
    { "dry-run", NULL, "only count what would change" },
    { "reason", "TEXT", "for the events, and for a bounce's notice" },
    { "progress", NULL, "report each step on a line of standard error" },
    JSON_OPTION,
    { 0 },
};

#define ACTION(word, what, past, own_options)                                                      \
    {                                                                                              \
        .name = (word), .operands = "[ID]...", .max_operands = SIZE_MAX, .summary = (what),        \
        .details = "It acts on the recipients that match every filter and are queued now.\n",      \
        .options = { own_options, filter_options, action_options, relay_options }, .done = (past), \
        .with_relay = act,                                                                         \
    }

const struct command hold_command = ACTION("hold", "keep mail from being sent", "held", NULL);
const struct command release_command = ACTION("release", "end a hold", "released", NULL);
const struct command retry_command = ACTION("retry", "try deferred mail now", "made due", NULL);
const struct command reroute_command = ACTION("reroute", "move mail to another zone", "rerouted",
                                              OPTIONS({ "to-zone", "ZONE", "to this one" }));
const struct command bounce_command =
    ACTION("bounce", "return mail to its sender", "bounced", NULL);
const struct command delete_command =
    ACTION("delete", "remove mail, and tell nobody", "deleted", NULL);
