/* server/queue/admin/listing.c - one page of a search. */
#include <string.h>

#include "server/queue/admin/finder.h"
#include "server/queue/admin/routes.h"
#include "server/queue/admin/view.h"

struct listing {
    struct finder finder;
    int64_t room;
};

static void on_slice(struct finder *finder, struct wire *rows)
{
    struct listing *listing = CONTAINER_OF(finder, struct listing, finder);
    for (struct found_row found; found_row_next(rows, &found); listing->room--) {
        json_t *row = view_row(&found, finder->now_ms);
        view_add_summary(row, &found);
        json_set_int(row, "size", found.size);
        json_array_append_new(finder->results, row);
    }
    if (listing->room > 0 && finder_has_time(finder))
        finder_next(finder, listing->room);
    else
        finder_answer(finder, 200,
                      json_pack("{sOsosI}", "rows", finder->results, "cursor",
                                finder_cursor(finder), "examined", (json_int_t)finder->examined));
}

void route_search(struct question *question, json_t *parameters)
{
    json_t *query = json_object_get(parameters, "query");
    struct listing *listing = finder_new(sizeof *listing, question, on_slice);
    if (listing == NULL || !finder_read(&listing->finder, query))
        return;
    listing->finder.search.descending = strcmp(query_text(parameters, "order"), "newest") == 0;
    listing->finder.search.with_summaries = true;
    listing->room = count_in(query, "limit", USUAL_PAGE);
    finder_next(&listing->finder, listing->room);
}
