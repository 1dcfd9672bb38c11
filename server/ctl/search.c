/* server/ctl/search.c - searches the queue and the history. */
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "server/config/event_names.h"
#include "server/ctl/filter.h"
#include "server/ctl/listing.h"
#include "server/ctl/output.h"
#include "server/ctl/words.h"

static const struct column row_columns[] = {
    { .title = "ID" },
    { .title = "SEQ", .dispensable = 3 },
    { .title = "STATE" },
    { .title = "AGE", .right = true },
    { .title = "TRIES", .right = true, .dispensable = 4 },
    { .title = "ZONE", .cut_to = 10, .dispensable = 5 },
    { .title = "SENDER", .cut_to = 18, .dispensable = 1 },
    { .title = "RECIPIENT", .cut_to = 18 },
    { .title = "SUBJECT", .cut_to = 16, .dispensable = 6 },
    { .title = "LAST REPLY", .cut_to = 20, .dispensable = 2 },
    { 0 },
};

static void add_row(struct table *table, const json_t *row)
{
    table_add(table, text_in(row, "id"));
    table_add(table, text_in(row, "seq"));
    table_add(table, text_in(row, "state"));
    table_add(table, age_words(row, "created", wall_ms()).text);
    table_addf(table, "%" PRId64, json_get_int(row, "attempts"));
    table_add(table, text_in(row, "zone"));
    table_add(table, sender_in(row, "sender"));
    table_add(table, text_in(row, "recipient"));
    table_add(table, text_in(row, "subject"));
    table_add(table, text_in(row, "reply"));
}

static int list(struct relay *relay, const struct arguments *arguments)
{
    json_t *query = filter_given(arguments);
    json_set_text(query, "id", arguments->operands[0]);
    json_set_text(query, "order", option_given(arguments, "newest") ? "newest" : NULL);
    const struct listing_kind rows = { PATH("queue", "messages"), "rows", row_columns, add_row,
                                       NULL };
    return listing_print(relay, arguments, &rows, query);
}

const struct command list_command = {
    .name = "list",
    .operands = "[ID]",
    .max_operands = 1,
    .summary = "search the queue, with a line for each recipient",
    .options = { filter_options,
                 OPTIONS(STATE_OPTION, PROVIDER_OPTION, { "newest", NULL, "begin with the newest" },
                         LIMIT_OPTION, JSON_OPTION),
                 relay_options },
    .with_relay = list,
};

static const struct column event_columns[] = {
    { .title = "TIME" },
    { .title = "EVENT" },
    { .title = "ID" },
    { .title = "SEQ", .dispensable = 3 },
    { .title = "ZONE", .cut_to = 10, .dispensable = 4 },
    { .title = "SENDER", .cut_to = 18, .dispensable = 2 },
    { .title = "RECIPIENT", .cut_to = 18 },
    { .title = "REMARK", .cut_to = 20, .dispensable = 1 },
    { 0 },
};

/* The event of a pause has the paused name under the key of its kind. */
static void add_remark(struct table *table, const json_t *event)
{
    const char *name = text_in(event, "event"), *reason = text_in(event, "reason");
    bool of_pause = strcmp(name, "PAUSED") == 0 || strcmp(name, "RESUMED") == 0;
    for (struct span rest = SPAN(PAUSE_KINDS); of_pause && rest.len > 0;) {
        char kind[16];
        span_copy(kind, sizeof kind, span_cut(&rest, '|'));
        if (json_get_text(event, kind) != NULL) {
            table_addf(table, "%s %s%s%s", kind, text_in(event, kind), *reason ? ": " : "", reason);
            return;
        }
    }
    table_add(table, remark_of(event));
}

static void add_event(struct table *table, const json_t *event)
{
    table_add(table, time_words(time_in(event, "time")).text);
    table_add(table, text_in(event, "event"));
    table_add(table, text_in(event, "id"));
    table_add(table, text_in(event, "seq"));
    table_add(table, text_in(event, "zone"));
    table_add(table, sender_in(event, "from"));
    table_add(table, first_text_in(event, (const char *[]){ "to", "domain", NULL }));
    add_remark(table, event);
}

/* NULL for one of godwit's own. Another may be a script's, which only the search can tell. */
static const char *doubt_about_event(const char *name, struct buf *doubt)
{
    buf_printf(doubt, "\"%.80s\" is no script's event that matches, and none of godwit's:", name);
    for (struct span rest = SPAN(EVENT_NAMES); rest.len > 0;) {
        struct span known = span_cut(&rest, '|');
        if (span_is(known, name))
            return NULL;
        buf_printf(doubt, " %.*s%s", SPAN_ARG(known), rest.len > 0 ? "," : "");
    }
    return buf_text(doubt);
}

static int history(struct relay *relay, const struct arguments *arguments)
{
    json_t *query = filter_given(arguments);
    json_set_text(query, "id", arguments->operands[0]);
    const char *name = option_text(arguments, "event");
    json_set_text(query, "event", name);
    json_set_text(query, "headerFrom", option_text(arguments, "header-from"));
    json_set_text(query, "since", option_text(arguments, "since"));
    json_set_text(query, "until", option_text(arguments, "until"));
    struct buf doubt = { 0 };
    const struct listing_kind events = { PATH("history"), "events", event_columns, add_event,
                                         name != NULL ? doubt_about_event(name, &doubt) : NULL };
    int status = listing_print(relay, arguments, &events, query);
    buf_free(&doubt);
    return status;
}

const struct command history_command = {
    .name = "history",
    .operands = "[ID]",
    .max_operands = 1,
    .summary = "search recent events, those of finished mail too",
    .details = "The newest come first.\n",
    .options = { filter_options,
                 OPTIONS({ "event", "queued|accepted|deferred|rejected|NAME", "of this kind" },
                         { "header-from", "TEXT", "with this address or name in the From field" },
                         { "since", "TIME", "such as 2027-01-31 or 2027-01-31T14:05, in UTC" },
                         { "until", "TIME", "likewise, and up to its end" }, LIMIT_OPTION,
                         JSON_OPTION),
                 relay_options },
    .with_relay = history,
};
