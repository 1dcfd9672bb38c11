/* server/ctl/search.c - searches the queue and the history. */
#include <inttypes.h>

#include "base/clock.h"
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
    const struct listing_kind rows = { PATH("queue", "messages"), "rows", row_columns, add_row };
    return listing_print(relay, arguments, &rows, query);
}

const struct command list_command = {
    .name = "list",
    .operands = "[ID]",
    .max_operands = 1,
    .summary = "search the queue, with a line for each recipient",
    .options = { filter_options,
                 OPTIONS(STATE_OPTION, { "newest", NULL, "begin with the newest" }, LIMIT_OPTION,
                         JSON_OPTION),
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

static void add_event(struct table *table, const json_t *event)
{
    table_add(table, time_words(time_in(event, "time")).text);
    table_add(table, text_in(event, "event"));
    table_add(table, text_in(event, "id"));
    table_add(table, text_in(event, "seq"));
    table_add(table, text_in(event, "zone"));
    table_add(table, sender_in(event, "from"));
    table_add(table, first_text_in(event, (const char *[]){ "to", "domain", NULL }));
    table_add(table, remark_of(event));
}

static int history(struct relay *relay, const struct arguments *arguments)
{
    json_t *query = filter_given(arguments);
    json_set_text(query, "id", arguments->operands[0]);
    json_set_text(query, "event", option_text(arguments, "event"));
    const struct listing_kind events = { PATH("history"), "events", event_columns, add_event };
    return listing_print(relay, arguments, &events, query);
}

const struct command history_command = {
    .name = "history",
    .operands = "[ID]",
    .max_operands = 1,
    .summary = "search recent events, those of finished mail too",
    .details = "The newest come first.\n",
    .options = { filter_options,
                 OPTIONS({ "event", "queued|accepted|deferred|rejected|NAME", "of this kind" },
                         LIMIT_OPTION, JSON_OPTION),
                 relay_options },
    .with_relay = history,
};
