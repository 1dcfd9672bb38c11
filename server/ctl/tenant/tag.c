/* server/ctl/tenant/tag.c - what became of the mail with a tag. */
#include <inttypes.h>

#include "server/ctl/output.h"
#include "server/ctl/relay.h"

static void print_counts(json_t *counts)
{
    const char *name;
    json_t *count;
    json_object_foreach (counts, name, count)
        if (json_is_integer(count))
            say("%-12s  %" PRId64, name, (int64_t)json_integer_value(count));
}

static int show_counts(struct relay *relay, const struct arguments *arguments)
{
    json_t *query = json_pack("{ss*}", "tenant", option_text(arguments, "tenant"));
    json_t *counts = relay_ask(
        relay, &(struct relay_request){ NULL, PATH("tags", arguments->operands[0]), query });
    json_decref(query);
    if (counts == NULL)
        return relay->status;
    if (option_given(arguments, "json"))
        print_json(counts);
    else
        print_counts(counts);
    json_decref(counts);
    return EXIT_SUCCESS;
}

const struct command tag_command = {
    .name = "tag",
    .operands = "TAG",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "count what became of the mail with a tag",
    .options = { OPTIONS({ "tenant", "NAME", "only this tenant's" }, JSON_OPTION), relay_options },
    .with_relay = show_counts,
};
