/* server/ctl/tenant/figures.c - a tenant's pause, its use of its quotas, and its daily figures. */
#include <inttypes.h>

#include "server/ctl/output.h"
#include "server/ctl/relay.h"
#include "server/ctl/table.h"
#include "server/ctl/words.h"

/* clang-format off */
#define NUMBER(text, rank) { .title = (text), .right = true, .dispensable = (rank) }
/* clang-format on */

static void print_figures(const json_t *figures)
{
    static const char *const keys[] = { "received", "refused", "delivered", "deferred",
                                        "bounced",  "failed",  "dropped",   "complaints" };
    const json_t *pause = json_object_get(figures, "pause"),
                 *used = json_object_get(figures, "quotaUsed"), *day;
    if (json_is_object(pause))
        say("Paused since %s%s%s", text_in(pause, "since"),
            json_get_text(pause, "reason") != NULL ? ": " : "", text_in(pause, "reason"));
    say("%s in the last hour, and %" PRId64 " in the last day.",
        count_words(json_get_int(used, "hour"), "recipient").text, json_get_int(used, "day"));
    struct table table = {
        .columns = COLUMNS({ .title = "DATE" }, NUMBER("IN", 0), NUMBER("REFUSED", 1),
                           NUMBER("SENT", 0), NUMBER("DEFER", 3), NUMBER("BOUNCED", 0),
                           NUMBER("FAILED", 2), NUMBER("DROPPED", 4), NUMBER("COMPLAINTS", 0))
    };
    size_t i;
    json_array_foreach (json_object_get(figures, "days"), i, day) {
        table_add(&table, text_in(day, "date"));
        for (size_t key = 0; key < COUNT_OF(keys); key++)
            table_addf(&table, "%" PRId64, json_get_int(day, keys[key]));
    }
    table_print(&table);
}

static int show_figures(struct relay *relay, const struct arguments *arguments)
{
    json_t *query = json_pack("{ss*}", "days", option_text(arguments, "days"));
    json_t *figures = relay_ask(
        relay,
        &(struct relay_request){ NULL, PATH("tenants", arguments->operands[0], "figures"), query });
    json_decref(query);
    if (figures == NULL)
        return relay->status;
    if (option_given(arguments, "json"))
        print_json(figures);
    else
        print_figures(figures);
    json_decref(figures);
    return EXIT_SUCCESS;
}

const struct command tenant_figures_command = {
    .name = "tenant figures",
    .operands = "NAME",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "show what became of a tenant's mail, day by day",
    .options = { OPTIONS({ "days", "COUNT", "at most this many (90)" }, JSON_OPTION),
                 relay_options },
    .with_relay = show_figures,
};
