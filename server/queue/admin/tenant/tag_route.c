/* server/queue/admin/tenant/tag_route.c - a tag's counts: one tenant's, or everybody's together.
 * They are read from the store, so they are of all nodes. This node's first get a moment to arrive.
 */
#include "proto/tags.h"

#include <string.h>

#include "base/loop.h"
#include "server/queue/admin/routes.h"
#include "server/queue/client/records.h"
#include "server/queue/client/shared_record.h"
#include "server/queue/events/tag_counts.h"
#include "server/queue/tenant/journal.h"

enum { HURRIED_RECORDS = 500, POLL_MS = 5, PATIENCE_MS = 1000, RECORDS_AT_ONCE = 100 };

struct counting {
    struct question *question;
    const char *tenant; /* NULL for all mail. */
    int64_t asked_ms;
    struct timer poll;
    struct buf key;
    json_t *counts;
};

static void counting_free(struct counting *counting)
{
    buf_free(&counting->key);
    json_decref(counting->counts);
    free(counting);
}

static bool is_wanted(const struct counting *counting, struct span key)
{
    struct span wanted = buf_peek(&counting->key);
    return span_equal(counting->tenant != NULL ? key : span_head(key, wanted.len), wanted);
}

static void on_page(void *arg, enum store_result result, struct wire *records)
{
    struct counting *counting = arg;
    const char *last = NULL;
    for (struct store_record record; store_record_next(records, &record);) {
        last = is_wanted(counting, span_of(record.key)) ? record.key : NULL;
        if (last != NULL)
            tag_counts_sum(counting->counts, record.value);
    }
    if (result == STORE_MORE && last != NULL && counting->tenant == NULL) {
        records_after(admin_context()->reader, TAG_COUNTS_SHELF, last, RECORDS_AT_ONCE,
                      REQUEST_TIMES_OUT | REQUEST_OPTIONAL, on_page, counting);
        return;
    }
    if (result == STORE_UNAVAILABLE)
        answer_store_away(counting->question);
    else
        answer_json(counting->question, 200, json_incref(counting->counts));
    counting_free(counting);
}

static void read_when_stored(void *arg)
{
    struct counting *counting = arg;
    const struct tenant *tenant = counting->tenant != NULL ? tenant_find(counting->tenant) : NULL;
    if (counting->tenant != NULL && tenant == NULL) {
        if (tenants_are_loaded())
            answer_error(counting->question, 404, "There is no tenant %.100s", counting->tenant);
        else
            answer_store_away(counting->question);
        counting_free(counting);
    } else if (shared_records_are_storing() && elapsed_ms() - counting->asked_ms < PATIENCE_MS) {
        timer_start(&counting->poll, POLL_MS);
    } else {
        tag_counts_key(span_of(text_in(counting->counts, "tag")), tenant, &counting->key);
        records_from(admin_context()->reader, TAG_COUNTS_SHELF, buf_text(&counting->key),
                     tenant != NULL ? 1 : RECORDS_AT_ONCE, REQUEST_TIMES_OUT | REQUEST_OPTIONAL,
                     on_page, counting);
    }
}

void route_tag_counts(struct question *question, json_t *parameters)
{
    struct span tag = span_trim(span_of(path_text(parameters, "tag")));
    const char *asking = question_tenant(question);
    const char *named = null_if_empty(query_text(parameters, "tenant"));
    if (tag.len == 0 || tag.len > TAG_LENGTH_LIMIT || span_has_control(tag) ||
        span_has_any(tag, ",")) {
        answer_error(question, 400, "Name one tag, of 1 to %d bytes", TAG_LENGTH_LIMIT);
    } else if (asking != NULL && named != NULL && strcmp(asking, named) != 0) {
        answer_error(question, 403, "A tenant may ask only about itself");
    } else if (store_is_open(question)) {
        struct counting *counting = xmalloc(sizeof *counting);
        *counting = (struct counting){ .question = question,
                                       .tenant = asking != NULL ? asking : named,
                                       .asked_ms = elapsed_ms(),
                                       .counts = json_pack("{so}", "tag", json_of_span(tag)) };
        tag_counts_sum(counting->counts, SPAN(""));
        timer_init(&counting->poll, read_when_stored, counting);
        shared_records_hurry(HURRIED_RECORDS);
        tenants_await(read_when_stored, counting);
    }
}
