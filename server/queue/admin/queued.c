/* server/queue/admin/queued.c - ZoneMTA's list of a zone's queued or deferred rows. The first
 * search goes by due time, which has an index, and its rows are sorted here. If it finds too many
 * for that, a second search goes in the order asked for, and soon fills a page. */
#include <string.h>

#include "server/queue/admin/finder.h"
#include "server/queue/admin/routes.h"

enum { FEW = 5000, PATIENCE_MS = 45000 };

struct queued {
    struct finder finder;
    const char *type;
    bool by_due, descending, many;
    int64_t start, page_size;
};

static json_t *entry_of(const struct store_row *row)
{
    return json_pack("{sososososososI}", "id", json_of_text(row->id), "seq", json_of_text(row->seq),
                     "zone", json_of_text(row->zone), "recipient", json_of_text(row->recipient),
                     "created", json_of_time(row->created_ms), "queued", json_of_time(row->due_ms),
                     "deferred", (json_int_t)row->defer_count);
}

static int compare_entries(const void *left, const void *right, void *arg)
{
    const struct queued *queued = arg;
    const char *const keys[] = { queued->by_due ? "queued" : "created", "id", "seq" };
    int order = 0;
    for (size_t i = 0; i < COUNT_OF(keys) && order == 0; i++)
        order = strcmp(json_get_text(*(json_t *const *)left, keys[i]),
                       json_get_text(*(json_t *const *)right, keys[i]));
    return queued->descending ? -order : order;
}

static void keep_sorted_page(struct queued *queued)
{
    size_t count = json_array_size(queued->finder.results);
    json_t **entries = xcalloc(count, sizeof(json_t *)), *page = json_array();
    for (size_t i = 0; i < count; i++)
        entries[i] = json_array_get(queued->finder.results, i);
    qsort_r(entries, count, sizeof(json_t *), compare_entries, queued);
    for (size_t i = (size_t)queued->start;
         i < count && json_array_size(page) < (size_t)queued->page_size; i++)
        json_array_append(page, entries[i]);
    free(entries);
    json_decref(queued->finder.results);
    queued->finder.results = page;
}

static json_t *answer_of(const char *zone, const char *type, json_t *list)
{
    size_t i;
    json_t *entry;
    json_array_foreach (list, i, entry)
        json_object_del(entry, "seq");
    return json_pack("{sossso}", "zone", json_of_text(zone), "type", type, "list", list);
}

static void search_from_start(struct queued *queued, bool by_due, bool descending)
{
    struct row_search *search = &queued->finder.search;
    int64_t now = queued->finder.now_ms;
    int64_t first_ms = search->filter.states == ROW_QUEUED ? (descending ? now : 0)
                       : descending                        ? INT64_MAX
                                                           : now + 1;
    search->by_due = by_due;
    search->descending = descending;
    search->after = (struct row_position){ .due_ms = first_ms };
    json_array_clear(queued->finder.results);
    finder_next(&queued->finder, LARGEST_PAGE);
}

static bool page_is_full(const struct queued *queued)
{
    return queued->many && json_array_size(queued->finder.results) == (size_t)queued->page_size;
}

/* Among rows with one due time, each slice must first skip those that earlier slices have read.
 * Doubling that number each time keeps the cost of reaching `start` linear. */
static void skip_ahead(struct queued *queued)
{
    struct row_position *at = &queued->finder.search.after;
    if (!queued->many || !queued->by_due)
        return;
    int64_t rows = at->passed < queued->start ? at->passed : queued->start;
    at->passed += rows;
    queued->start -= rows;
}

static void on_slice(struct finder *finder, struct wire *rows)
{
    struct queued *queued = CONTAINER_OF(finder, struct queued, finder);
    if (finder_spent_ms(finder) > PATIENCE_MS) {
        finder_refuse(finder, 503, "That page is too deep: use /queue/messages");
        return;
    }
    for (struct found_row found; !page_is_full(queued) && found_row_next(rows, &found);) {
        if (queued->many && queued->start > 0)
            queued->start--;
        else
            json_array_append_new(queued->finder.results, entry_of(&found.row));
    }
    if (!queued->many && json_array_size(queued->finder.results) > FEW) {
        queued->many = true;
        search_from_start(queued, queued->by_due, queued->descending);
    } else if (finder->more && !page_is_full(queued)) {
        skip_ahead(queued);
        finder_next(finder, LARGEST_PAGE);
    } else {
        if (!queued->many)
            keep_sorted_page(queued);
        finder_answer(
            finder, 200,
            answer_of(finder->search.filter.zone, queued->type, json_incref(finder->results)));
    }
}

void route_queued(struct question *question, json_t *parameters)
{
    const json_t *query = json_object_get(parameters, "query");
    const char *zone = path_text(parameters, "zone");
    bool deferred = strcmp(path_text(parameters, "type"), "deferred") == 0;
    const char *type = deferred ? "deferred" : "queued";
    if (zone[0] == '\0') {
        answer_json(question, 200, answer_of("all", type, json_array()));
        return;
    }
    struct queued *queued = finder_new(sizeof *queued, question, on_slice);
    if (queued == NULL)
        return;
    int64_t start = count_in(query, "start", 0), page_size = count_in(query, "pageSize", 0);
    queued->type = type;
    queued->by_due = span_is(span_of(query_text(parameters, "sort")), "queued");
    queued->descending = !span_is(span_of(query_text(parameters, "order")), "asc");
    queued->start = start > 0 ? start : 0;
    queued->page_size = page_size > 0 && page_size < LARGEST_PAGE ? page_size : LARGEST_PAGE;
    queued->finder.search.filter =
        (struct row_filter){ .zone = zone,
                             .states = deferred ? ROW_DEFERRED | ROW_HELD : ROW_QUEUED };
    search_from_start(queued, true, false);
}
