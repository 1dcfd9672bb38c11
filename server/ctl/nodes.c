/* server/ctl/nodes.c - the nodes that share a MongoDB queue. */
#include <inttypes.h>

#include "base/clock.h"
#include "server/ctl/output.h"
#include "server/ctl/relay.h"
#include "server/ctl/table.h"
#include "server/ctl/words.h"

static void add_node(struct table *table, const json_t *node)
{
    struct buf zones = { 0 };
    size_t i;
    const json_t *zone;
    json_array_foreach (json_object_get(node, "zones"), i, zone)
        buf_printf(&zones, "%s%.*s", i > 0 ? "," : "", SPAN_ARG(json_span(zone)));
    table_add(table, text_in(node, "id"));
    table_addf(table, "%s%s", text_in(node, "state"),
               json_is_true(json_object_get(node, "self")) ? " (this one)" : "");
    table_add(table, text_in(node, "host"));
    table_add(table, age_words(node, "renewed", wall_ms()).text);
    table_addf(table, "%" PRId64, json_get_int(node, "waiting"));
    table_addf(table, "%" PRId64, json_get_int(node, "claimed"));
    table_add(table, buf_text(&zones));
    buf_free(&zones);
}

static void print_nodes(const json_t *answer)
{
    struct table table = {
        .columns =
            COLUMNS({ .title = "NODE" }, { .title = "STATE" }, { .title = "HOST", .cut_to = 16 },
                    { .title = "SEEN", .right = true }, { .title = "WAITING", .right = true },
                    { .title = "CLAIMED", .right = true }, { .title = "ZONES", .cut_to = 12 })
    };
    size_t i;
    const json_t *node;
    json_array_foreach (json_object_get(answer, "nodes"), i, node)
        add_node(&table, node);
    table_print(&table);
    json_array_foreach (json_object_get(answer, "nodes"), i, node)
        if (json_get_text(node, "adoptedBy") != NULL)
            say("%s is dead. %s adopted its mail %s ago: %" PRId64, text_in(node, "id"),
                text_in(node, "adoptedBy"), age_words(node, "adoptedAt", wall_ms()).text,
                json_get_int(node, "adopted"));
    say("Waiting for any node: %" PRId64, json_get_int(answer, "unassigned"));
}

static void print_adoption(const json_t *answer)
{
    say("Adopted from %s: %" PRId64 "%s", text_in(answer, "instance"),
        json_get_int(answer, "adopted"),
        json_is_true(json_object_get(answer, "done")) ? ""
                                                      : " so far. The relay goes on by itself.");
}

static int ask_and_print(struct relay *relay, const struct arguments *arguments,
                         const struct relay_request *request, void (*print)(const json_t *answer))
{
    json_t *answer = relay_ask(relay, request);
    if (answer != NULL)
        (option_given(arguments, "json") ? print_json : print)(answer);
    json_decref(answer);
    return relay->status;
}

static int nodes(struct relay *relay, const struct arguments *arguments)
{
    return ask_and_print(relay, arguments, &(struct relay_request){ .path = PATH("nodes") },
                         print_nodes);
}

static int adopt(struct relay *relay, const struct arguments *arguments)
{
    struct relay_request request = { "POST", PATH("nodes", arguments->operands[0], "adopt"), NULL };
    return ask_and_print(relay, arguments, &request, print_adoption);
}

static void print_dismissal(const json_t *answer)
{
    say("The node %s is no longer listed.", text_in(answer, "dismissed"));
}

static int dismiss(struct relay *relay, const struct arguments *arguments)
{
    struct relay_request request = { "DELETE", PATH("nodes", arguments->operands[0]), NULL };
    return ask_and_print(relay, arguments, &request, print_dismissal);
}

const struct command nodes_command = {
    .name = "nodes",
    .summary = "list the nodes that share the queue",
    .options = { OPTIONS(JSON_OPTION), relay_options },
    .with_relay = nodes,
};

const struct command adopt_command = {
    .name = "adopt",
    .operands = "NODE",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "take over the mail of a stopped node or ZoneMTA",
    .details = "If it is a ZoneMTA that still runs, what it is sending goes twice.\n",
    .options = { OPTIONS(JSON_OPTION), relay_options },
    .with_relay = adopt,
};

const struct command dismiss_command = {
    .name = "dismiss",
    .operands = "NODE",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "take a dead node off the list",
    .options = { OPTIONS(JSON_OPTION), relay_options },
    .with_relay = dismiss,
};
