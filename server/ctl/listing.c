#include "server/ctl/listing.h"

#include <inttypes.h>
#include <unistd.h>

#include "server/ctl/output.h"
#include "server/ctl/progress.h"

enum { TERMINAL_LIMIT = 100, PAGE = 1000 };

struct listing {
    const struct listing_kind *kind;
    bool json, cut_short;
    int64_t limit, listed;
    struct table table;
};

static bool take_page(void *arg, json_t *page)
{
    struct listing *listing = arg;
    size_t i;
    json_t *item;
    const json_t *items = json_object_get(page, listing->kind->key);
    progress_hide();
    json_array_foreach (items, i, item) {
        listing->cut_short = listing->listed == listing->limit;
        if (listing->cut_short)
            return false;
        if (listing->json)
            print_json(item);
        else
            listing->kind->add_row(&listing->table, item);
        if (++listing->listed % PAGE == 0)
            table_print(&listing->table);
    }
    bool more = json_get_text(page, "cursor") != NULL;
    int64_t examined = json_get_int(page, "examined");
    listing->cut_short = more && listing->listed == listing->limit;
    /* In a pipe, the reader may have the screen. */
    if (more && examined > 0 && isatty(STDOUT_FILENO))
        progress_add_search(examined, (int64_t)json_array_size(items));
    return !listing->cut_short && !ferror(stdout);
}

static void print_all(struct relay *relay, struct listing *listing, json_t *query)
{
    /* One more than is wanted tells whether there are more. */
    int64_t page = listing->limit < PAGE ? listing->limit + 1 : PAGE;
    json_object_set_new(query, "limit", json_sprintf("%" PRId64, page));
    progress_start(PROGRESS_ON_TERMINAL, "Examined", 0);
    relay_page_through(relay,
                       &(struct relay_request){ .path = listing->kind->path, .parameters = query },
                       take_page, listing);
    progress_hide();
    table_print(&listing->table);
}

int listing_print(struct relay *relay, const struct arguments *arguments,
                  const struct listing_kind *kind, json_t *query)
{
    struct listing listing = { .kind = kind,
                               .json = option_given(arguments, "json"),
                               .table.columns = kind->columns };
    bool for_eyes = !listing.json && isatty(STDOUT_FILENO);
    listing.limit = for_eyes ? TERMINAL_LIMIT : 0;
    bool usable = option_number(arguments, "limit", 0, INT64_MAX, &listing.limit);
    listing.limit = listing.limit > 0 ? listing.limit : INT64_MAX;
    if (usable)
        print_all(relay, &listing, query);
    json_decref(query);
    if (!usable)
        return EXIT_USAGE;
    bool none = listing.listed == 0 && relay->status == EXIT_SUCCESS;
    if (none && kind->error_if_none != NULL)
        return usage_error(arguments, "%s", kind->error_if_none);
    if (for_eyes && listing.cut_short)
        puts("There may be more; --limit=0 lists all.");
    else if (for_eyes && none)
        puts("Nothing matches.");
    return relay->status;
}
