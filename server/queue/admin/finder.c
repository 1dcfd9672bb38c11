#include "server/queue/admin/finder.h"

#include <inttypes.h>
#include <string.h>

#include "base/hex.h"
#include "server/queue/admin/filter.h"
#include "server/queue/admin/routes.h"
#include "server/queue/admin/view.h"
#include "server/queue/tenant/registry.h"
#include "storage/blind_copy.h"

enum { FINDERS_LIMIT = 64, FINDERS_OF_A_TENANT = 6, TURN_MS = 1000, LOOKUPS_WAIT_MS = 50 };

static LIST_HEAD(, finder) finders = LIST_HEAD_INITIALIZER(finders);
static size_t finder_count;

static void on_lookups_awaited(void *arg)
{
    struct finder *finder = arg;
    finder->sliced(finder, &(struct wire){ 0 });
}

static void *finder_add(size_t size, struct question *question,
                        void (*sliced)(struct finder *finder, struct wire *rows))
{
    int64_t now = context_now_ms(admin_context());
    struct finder *finder = xcalloc(1, size);
    *finder = (struct finder){ .context = admin_context(),
                               .question = question,
                               .now_ms = now,
                               .began_ms = now,
                               .asked_ms = elapsed_ms(),
                               .results = json_array(),
                               .sliced = sliced };
    timer_init(&finder->lookups, on_lookups_awaited, finder);
    LIST_INSERT_HEAD(&finders, finder, link);
    finder_count++;
    return finder;
}

/* No tenant takes the others' room, and all of them together leave the operator some. */
static bool has_room_for(const char *tenant)
{
    size_t own = 0;
    const struct finder *finder;
    LIST_FOREACH (finder, &finders, link)
        own += finder->tenant != NULL && strcmp(finder->tenant, tenant) == 0;
    return own < FINDERS_OF_A_TENANT && finder_count < FINDERS_LIMIT * 3 / 4;
}

static void confine_to_tenant(struct finder *finder)
{
    struct row_filter *filter = &finder->search.filter;
    if (finder->tenant == NULL)
        return;
    filter->tenant = finder->tenant;
    if (filter->created_from_ms < finder->tenant_since_ms)
        filter->created_from_ms = finder->tenant_since_ms;
}

void *finder_new(size_t size, struct question *question,
                 void (*sliced)(struct finder *finder, struct wire *rows))
{
    if (!store_is_open(question))
        return NULL;
    const char *name = question_tenant(question);
    const struct tenant *tenant = name != NULL ? tenant_find(name) : NULL;
    if (name != NULL && tenant == NULL) {
        answer_error(question, 403, "The tenant has been deleted");
        return NULL;
    }
    if (finder_count == FINDERS_LIMIT || (name != NULL && !has_room_for(name))) {
        answer_error(question, 503, "Too many searches are under way");
        return NULL;
    }
    struct finder *finder = finder_add(size, question, sliced);
    finder->tenant = name;
    finder->tenant_since_ms = tenant != NULL ? tenant->created_ms : 0;
    return finder;
}

void *finder_new_internal(size_t size, void (*sliced)(struct finder *finder, struct wire *rows))
{
    return finder_count < FINDERS_LIMIT / 2 ? finder_add(size, NULL, sliced) : NULL;
}

static void finder_free(struct finder *finder)
{
    if (finder->release != NULL)
        finder->release(finder);
    LIST_REMOVE(finder, link);
    finder_count--;
    buf_free(&finder->position);
    json_decref(finder->results);
    free(finder);
}

void finder_answer(struct finder *finder, int status, json_t *body)
{
    /* The count includes others' mail, and would tell their ids from unknown ones. */
    if (finder->tenant != NULL && json_object_get(body, "examined") != NULL)
        json_set_int(body, "examined", 0);
    if (finder->question != NULL)
        answer_json(finder->question, status, body);
    else
        json_decref(body);
    finder_free(finder);
}

void finder_refuse(struct finder *finder, int status, const char *error)
{
    answer_error(finder->question, status, "%s", error);
    finder_free(finder);
}

void finder_give_up(struct finder *finder)
{
    if (finder->question != NULL)
        answer_store_away(finder->question);
    finder_free(finder);
}

static void set_position(struct finder *finder, struct row_position position)
{
    buf_clear(&finder->position);
    row_position_put(&finder->position, &position);
    row_position_next(&(struct wire){ .rest = buf_peek(&finder->position) }, &finder->search.after);
}

static void slice_for_tenant(struct finder *finder, struct wire *rows)
{
    struct buf own = { 0 };
    for (struct found_row found; found_row_next(rows, &found);)
        if (!row_is_blind_copy(found.row.fields))
            found_row_put(&own, &found);
    finder->sliced(finder, &(struct wire){ .rest = buf_peek(&own) });
    buf_free(&own);
}

static void on_slice(void *arg, enum store_result result, struct wire *reply)
{
    struct finder *finder = arg;
    if (result == STORE_UNAVAILABLE) {
        if (finder->interrupted == NULL || !finder->interrupted(finder))
            finder_give_up(finder);
        return;
    }
    struct search_progress progress = { 0 };
    search_progress_next(reply, &progress);
    struct buf kept = { 0 };
    if (finder->provider != NULL && !filter_by_provider(finder->provider, *reply, &kept)) {
        /* The caller gets an empty slice, and the position stays, so this one is read again. */
        buf_free(&kept);
        finder->more = true;
        timer_start(&finder->lookups, LOOKUPS_WAIT_MS);
        return;
    }
    if (finder->provider != NULL)
        reply->rest = buf_peek(&kept);
    set_position(finder, progress.reached);
    finder->examined += progress.examined;
    finder->more = result == STORE_MORE;
    if (finder->tenant != NULL)
        slice_for_tenant(finder, reply);
    else
        finder->sliced(finder, reply);
    buf_free(&kept);
}

void finder_next(struct finder *finder, int64_t most_rows)
{
    confine_to_tenant(finder);
    struct store_op op = { .kind = STORE_FIND,
                           .find = { finder->search, finder->now_ms, most_rows } };
    op.find.search.with_senders |= finder->provider != NULL;
    store_client_submit(finder->context->reader, &op, REQUEST_TIMES_OUT | REQUEST_OPTIONAL,
                        on_slice, finder);
}

int64_t finder_spent_ms(const struct finder *finder)
{
    return elapsed_ms() - finder->asked_ms;
}

bool finder_has_time(const struct finder *finder)
{
    return finder->more && finder_spent_ms(finder) < TURN_MS;
}

json_t *finder_cursor(const struct finder *finder)
{
    if (!finder->more)
        return json_null();
    const struct row_position *after = &finder->search.after;
    struct buf text = { 0 };
    buf_printf(&text, "%" PRId64 ".", finder->began_ms);
    buf_append_hex(&text, after->id, span_of(after->id).len);
    buf_append_byte(&text, '.');
    buf_append_hex(&text, after->seq, span_of(after->seq).len);
    json_t *cursor = json_of_span(buf_peek(&text));
    buf_free(&text);
    return cursor;
}

static bool read_cursor(struct finder *finder, struct span text)
{
    struct buf id = { 0 }, seq = { 0 };
    uint64_t began_ms;
    bool valid = span_to_u64(span_cut(&text, '.'), &began_ms) && began_ms > 1 &&
                 began_ms < STORE_HOLD_MS && hex_decode(span_cut(&text, '.'), &id) &&
                 hex_decode(text, &seq) && span_is_utf8(buf_peek(&id)) &&
                 span_is_utf8(buf_peek(&seq));
    if (valid) {
        finder->began_ms = (int64_t)began_ms;
        set_position(finder, (struct row_position){ .id = buf_text(&id), .seq = buf_text(&seq) });
    }
    buf_free(&id);
    buf_free(&seq);
    return valid;
}

bool finder_read(struct finder *finder, json_t *given)
{
    const json_t *cursor = json_object_get(given, "cursor");
    char *error = cursor != NULL && !json_is_null(cursor) && !read_cursor(finder, json_span(cursor))
                      ? xstrdup("cursor must be one from an earlier answer")
                      : filter_read(given, finder->began_ms, &finder->search.filter);
    if (error != NULL) {
        finder_refuse(finder, 400, error);
        free(error);
        return false;
    }
    finder->provider = json_get_text(given, "provider");
    const char *named = null_if_empty(finder->search.filter.tenant);
    if (finder->tenant != NULL && named != NULL && strcmp(named, finder->tenant) != 0) {
        finder_refuse(finder, 403, "A tenant may ask only about itself");
        return false;
    }
    confine_to_tenant(finder);
    return true;
}
