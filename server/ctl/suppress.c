/* server/ctl/suppress.c - keeps the suppression list. */
#include <string.h>

#include "proto/pasted_address.h"
#include "server/ctl/listing.h"
#include "server/ctl/output.h"
#include "server/ctl/suppress_scoped.h"
#include "server/ctl/words.h"

static json_t *entry_for(const char *name)
{
    struct buf bare = { 0 };
    pasted_unwrap(span_of(name), &bare);
    const char *kind = strchr(buf_text(&bare), '@') != NULL ? "address" : "domain";
    json_t *entry = json_pack("{so}", kind, json_of_span(buf_peek(&bare)));
    buf_free(&bare);
    return entry;
}

/* All names are checked before any is used. An invalid one may be on the list, so only `strict`
 * refuses more than patterns and empty names. */
static bool check_names(const struct arguments *arguments, bool strict)
{
    const char *fault = NULL;
    for (char **name = arguments->operands; *name != NULL && fault == NULL; name++) {
        struct buf bare = { 0 };
        pasted_unwrap(span_of(*name), &bare);
        const char *text = buf_text(&bare);
        if (strict || *text == '\0' || strchr(text, '*') != NULL)
            fault = strchr(text, '@') != NULL ? pasted_address_fault(buf_peek(&bare))
                                              : pasted_domain_fault(buf_peek(&bare));
        if (fault != NULL)
            usage_error(arguments, "\"%s\" is no address or domain: %s", *name, fault);
        buf_free(&bare);
    }
    return fault == NULL;
}

static const struct column columns[] = {
    { .title = "ADDED" },
    { .title = "ADDRESS" },
    { .title = "DOMAIN" },
    { 0 },
};

static void add_row(struct table *table, const json_t *entry)
{
    table_add(table, time_words(time_in(entry, "created")).text);
    table_add(table, text_in(entry, "address"));
    table_add(table, text_in(entry, "domain"));
}

static int list(struct relay *relay, const struct arguments *arguments)
{
    if (scope_is_chosen(arguments))
        return scoped_list(relay, arguments);
    const char *name = arguments->operands[0];
    if (!check_names(arguments, false))
        return EXIT_USAGE;
    json_t *query = name != NULL ? entry_for(name) : json_object();
    const char *address = json_get_text(query, "address");
    if (address != NULL)
        json_set_text(query, "domain", strrchr(address, '@') + 1);
    const struct listing_kind entries = { PATH("suppressionlist"), "suppressed", columns, add_row,
                                          NULL };
    return listing_print(relay, arguments, &entries, query);
}

/* Takes over the parameters. */
static json_t *ask(struct relay *relay, const char *method, json_t *parameters)
{
    json_t *answer =
        relay_ask(relay, &(struct relay_request){ method, PATH("suppressionlist"), parameters });
    json_decref(parameters);
    return answer;
}

static void report(const struct arguments *arguments, const json_t *entry, const char *what)
{
    const char *address = text_in(entry, "address"), *domain = text_in(entry, "domain");
    if (option_given(arguments, "json"))
        print_json(entry);
    else
        say("%s: %s%s%s", what, address, *address && *domain ? " and " : "", domain);
}

static int add_one(struct relay *relay, const struct arguments *arguments, const char *name,
                   const json_t *matches)
{
    if (json_array_size(matches) > 0) {
        report(arguments, json_array_get(matches, 0), "Listed already");
        return EXIT_SUCCESS;
    }
    json_t *answer = ask(relay, "POST", entry_for(name));
    if (answer != NULL)
        report(arguments, json_object_get(answer, "suppressed"), "Added");
    json_decref(answer);
    return relay->status;
}

static int remove_one(struct relay *relay, const struct arguments *arguments, const char *name,
                      const json_t *matches)
{
    size_t i;
    const json_t *entry;
    json_array_foreach (matches, i, entry) {
        json_decref(ask(relay, "DELETE", json_pack("{ss}", "id", text_in(entry, "id"))));
        if (relay->status != EXIT_SUCCESS)
            return relay->status;
        report(arguments, entry, "Removed");
    }
    if (i == 0)
        complain("%s is not on the list", name);
    return i > 0 ? EXIT_SUCCESS : EXIT_NOT_FOUND;
}

static int edit_each(struct relay *relay, const struct arguments *arguments)
{
    bool adds = arguments->command == &suppress_add_command;
    if (scope_is_chosen(arguments))
        return scoped_edit_each(relay, arguments, adds);
    int status = EXIT_SUCCESS;
    if (!check_names(arguments, adds))
        return EXIT_USAGE;
    for (char **name = arguments->operands; *name && relay->status == EXIT_SUCCESS; name++) {
        json_t *found = ask(relay, NULL, entry_for(*name));
        const json_t *matches = json_object_get(found, "suppressed");
        int result = found == NULL ? relay->status
                     : adds        ? add_one(relay, arguments, *name, matches)
                                   : remove_one(relay, arguments, *name, matches);
        status = result != EXIT_SUCCESS ? result : status;
        json_decref(found);
    }
    return status;
}

const struct command suppress_list_command = {
    .name = "suppress list",
    .operands = "[ADDRESS|DOMAIN]",
    .max_operands = 1,
    .summary = "list the recipients whose mail is dropped",
    .details = "With an address or domain, only the entries that apply to it.\n",
    .options = { OPTIONS(LIMIT_OPTION, JSON_OPTION), scope_options, relay_options },
    .with_relay = list,
};

const struct command suppress_add_command = {
    .name = "suppress add",
    .operands = "ADDRESS|DOMAIN...",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .summary = "drop all mail to an address or domain",
    .options = { OPTIONS(JSON_OPTION), scope_options, relay_options },
    .with_relay = edit_each,
};

const struct command suppress_remove_command = {
    .name = "suppress remove",
    .operands = "ADDRESS|DOMAIN...",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .summary = "take an address or domain off that list",
    .options = { OPTIONS(JSON_OPTION), scope_options, relay_options },
    .with_relay = edit_each,
};
