#include "server/ctl/suppress_scoped.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "proto/suppression_csv.h"
#include "server/ctl/listing.h"
#include "server/ctl/output.h"
#include "server/ctl/words.h"

enum { FILE_LIMIT = 1 << 30, READ_SIZE = 1 << 16 };

/* clang-format off */
#define TENANT_OPTION { "tenant", "NAME", "the entries of this tenant" }
#define FILTER_OPTIONS { "list", "LIST", "those of this list" }, \
    { "reason", "dead|complaint|unsubscribe|manual", "those with this reason" }
/* clang-format on */

const struct command_option scope_options[] = {
    TENANT_OPTION,
    { "own", NULL, "the entries for mail of no tenant, or of the token's tenant" },
    FILTER_OPTIONS,
    { 0 },
};

bool scope_is_chosen(const struct arguments *arguments)
{
    for (const struct command_option *option = scope_options; option->name != NULL; option++)
        if (option_given(arguments, option->name))
            return true;
    return false;
}

static json_t *scope_of(const struct arguments *arguments, const char *address)
{
    json_t *scope = json_object();
    for (const struct command_option *option = scope_options; option->name != NULL; option++)
        if (command_option(arguments->command, span_of(option->name)) != NULL)
            json_set_text(scope, option->name, option_text(arguments, option->name));
    json_set_text(scope, "address", address);
    return scope;
}

/* Takes over the body. */
static json_t *ask(struct relay *relay, const char *method, json_t *body)
{
    json_t *answer =
        relay_ask(relay, &(struct relay_request){ method, PATH("suppressions"), body });
    json_decref(body);
    return answer;
}

static void add_row(struct table *table, const json_t *entry)
{
    table_add(table, time_words(time_in(entry, "created")).text);
    table_add(table, text_in(entry, "address"));
    table_add(table, text_in(entry, "reason"));
    table_add(table, text_in(entry, "list"));
}

int scoped_list(struct relay *relay, const struct arguments *arguments)
{
    static const struct column columns[] = {
        { .title = "ADDED" },
        { .title = "ADDRESS" },
        { .title = "REASON" },
        { .title = "LIST" },
        { 0 },
    };
    const struct listing_kind entries = { PATH("suppressions"), "suppressions", columns, add_row,
                                          NULL };
    return listing_print(relay, arguments, &entries, scope_of(arguments, arguments->operands[0]));
}

int scoped_edit_each(struct relay *relay, const struct arguments *arguments, bool adds)
{
    int status = EXIT_SUCCESS;
    for (char **address = arguments->operands; *address != NULL; address++) {
        json_t *answer = ask(relay, adds ? "POST" : "DELETE", scope_of(arguments, *address));
        if (answer == NULL)
            return relay->status;
        if (!adds && json_array_size(json_object_get(answer, "removed")) == 0) {
            complain("%s has no such entry", *address);
            status = EXIT_NOT_FOUND;
        } else if (option_given(arguments, "json")) {
            print_json(answer);
        } else {
            say("%s: %s", adds ? "Added" : "Removed", *address);
        }
        json_decref(answer);
    }
    return status;
}

static bool read_file(const char *path, struct buf *text)
{
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rbe");
    while (file != NULL && !feof(file) && !ferror(file) && buf_len(text) <= FILE_LIMIT)
        buf_commit(text, fread(buf_reserve(text, READ_SIZE), 1, READ_SIZE, file));
    bool whole = file != NULL && feof(file);
    if (!whole)
        complain("cannot read %s: %s", path, strerror(buf_len(text) > FILE_LIMIT ? EFBIG : errno));
    if (file != NULL && file != stdin)
        fclose(file);
    return whole;
}

static int send_entries(struct relay *relay, const struct arguments *arguments,
                        struct suppression_csv *csv, struct buf *error)
{
    int64_t added = 0;
    for (json_t *entries; (entries = suppression_csv_next(csv, error)) != NULL;) {
        json_t *body = scope_of(arguments, NULL);
        json_object_set_new(body, "entries", entries);
        json_t *answer = ask(relay, "POST", body);
        if (answer == NULL) {
            if (added > 0)
                complain("stopped after %" PRId64 " entries; it is safe to import again", added);
            return relay->status;
        }
        added += json_get_int(answer, "added");
        json_decref(answer);
    }
    say("Imported: %" PRId64, added);
    return EXIT_SUCCESS;
}

static int import(struct relay *relay, const struct arguments *arguments)
{
    struct buf text = { 0 }, error = { 0 };
    int status = EXIT_FAILURE;
    if (read_file(arguments->operands[0], &text)) {
        struct suppression_csv *csv = suppression_csv_open(buf_peek(&text));
        for (json_t *entries; (entries = suppression_csv_next(csv, &error)) != NULL;)
            json_decref(entries);
        suppression_csv_rewind(csv);
        if (buf_len(&error) > 0)
            complain("nothing was imported: %s", buf_text(&error));
        else
            status = send_entries(relay, arguments, csv, &error);
        suppression_csv_free(&csv);
    }
    buf_free(&text);
    buf_free(&error);
    return status;
}

static bool print_piece(void *arg, struct span piece)
{
    return piece.len == 0 || fwrite(piece.ptr, 1, piece.len, stdout) == piece.len;
}

static int export(struct relay *relay, const struct arguments *arguments)
{
    json_t *query = scope_of(arguments, NULL);
    relay_stream(relay, &(struct relay_request){ NULL, PATH("suppressions", "export"), query },
                 print_piece, NULL);
    json_decref(query);
    return relay->status;
}

const struct command suppress_import_command = {
    .name = "suppress import",
    .operands = "FILE",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "add suppressions from a CSV file",
    .details = "The columns are address, and if you like list, reason, created and expires.\n"
               "Without --tenant, the entries hold for mail of no tenant. - is standard input.\n",
    .options = { OPTIONS(TENANT_OPTION), relay_options },
    .with_relay = import,
};

const struct command suppress_export_command = {
    .name = "suppress export",
    .summary = "print suppressions as CSV",
    .details = "Without --tenant, those for mail of no tenant.\n",
    .options = { OPTIONS(TENANT_OPTION, FILTER_OPTIONS), relay_options },
    .with_relay = export,
};
