/* server/queue/admin/history_routes.c - searches the history of events, newest first, a slice at a
 * time. It reads only the records that the index and the dates leave open. */
#include <inttypes.h>
#include <string.h>

#include "base/loop.h"
#include "proto/case_fold.h"
#include "proto/period.h"
#include "proto/tags.h"
#include "server/queue/admin/filter.h"
#include "server/queue/admin/finder.h"
#include "server/queue/admin/routes.h"
#include "server/queue/admin/view.h"
#include "server/queue/client/records.h"
#include "server/queue/events/history.h"
#include "server/queue/events/history_plan.h"
#include "storage/bson_json.h"

#define NOT_A_DATE " must be a day or a time, such as 2027-01-31 or 2027-01-31T14:05Z"

enum {
    SLICE_WORK = 128 << 10, /* As history_work_of() counts. */
    LEAST_PAGE_WORK = 192 << 10,
    MOST_PAGE_WORK = 4 << 20,
    MOST_PAGE_RECORDS = 512,
    STORING_POLL_MS = 5,
    STORING_WAIT_MS = 500,
    ONE_MESSAGE_TIME_MS = 10000,
    ADDRESS_SIZE = 1024,
};

/* The finder's position is a record's key, and how many of its events are still to be seen. */
struct search {
    struct finder finder;
    const char *event;       /* Names with commas, or "" for any. */
    const char *header_from; /* A pattern if it has an '@', and else a part of the field. */
    bool of_one_message;
    int64_t room;
    int64_t latest_ms; /* No newer record is still to be read. */
    struct history_terms terms;
    struct history_plan *plan;
    int64_t page_work, record_work; /* How much to read next, and what the last record held. */

    struct timer next;
    struct buf page, events, key, unseen;
    bool last_page;
};

/* Matching */

struct summary {
    struct found_row found;
    const char *event, *header_from;
    bool names_sender; /* Tells the null sender from an event that has no sender. */
};

static struct summary summary_of(struct span document)
{
    struct summary summary = { 0 };
    struct store_row *row = &summary.found.row;
    const char *cause, *reason, *address;
    const struct {
        const char *key, **text;
    } texts[] = {
        { "event", &summary.event },
        { "id", &row->id },
        { "seq", &row->seq },
        { "zone", &row->zone },
        { "from", &summary.found.sender },
        { "to", &row->recipient },
        { "domain", &row->domain },
        { "response", &row->response },
        { "user", &summary.found.user },
        { "tenant", &summary.found.tenant },
        { "tags", &summary.found.tags },
        { "subject", &summary.found.subject },
        { "message-id", &summary.found.message_id },
        { "headerFrom", &summary.header_from },
        { "address", &address },
        { "cause", &cause },
        { "reason", &reason },
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        *texts[i].text = "";
    bson_iter_t each;
    bool readable = bson_open(document, &each);
    while (readable && bson_iter_next(&each)) {
        summary.names_sender |= strcmp(bson_iter_key(&each), "from") == 0;
        if (BSON_ITER_HOLDS_DATE_TIME(&each))
            row->created_ms = bson_iter_date_time(&each);
        for (size_t i = 0; i < COUNT_OF(texts) && BSON_ITER_HOLDS_UTF8(&each); i++)
            if (strcmp(texts[i].key, bson_iter_key(&each)) == 0)
                *texts[i].text = bson_iter_utf8(&each, NULL);
    }
    if (row->response[0] == '\0')
        row->response = cause[0] != '\0' ? cause : reason;
    if (row->recipient[0] == '\0')
        row->recipient = address; /* Of a suppression. */
    return summary;
}

/* An event of intake names all recipients at once. */
static bool any_recipient_matches(const struct row_filter *filter, struct found_row found)
{
    struct span rest = span_of(found.row.recipient);
    do {
        char address[ADDRESS_SIZE];
        span_copy(address, sizeof address, span_cut(&rest, ','));
        const char *at = strrchr(address, '@');
        found.row.recipient = address;
        found.row.domain = at != NULL ? at + 1 : "";
        if (found_row_matches(filter, &found))
            return true;
    } while (rest.len > 0);
    return false;
}

static bool is_listed(const char *event, struct span names)
{
    while (names.len > 0)
        if (span_is(span_trim(span_cut(&names, ',')), event))
            return true;
    return false;
}

static bool is_from(const char *field, const char *wanted)
{
    if (strchr(wanted, '@') == NULL)
        return case_fold_contains(field, wanted);
    for (struct span rest = span_of(field), found; history_next_author(&rest, &found);) {
        char address[ADDRESS_SIZE];
        span_copy(address, sizeof address, found);
        if (row_filter_name_fits(address, wanted))
            return true;
    }
    return false;
}

static bool matches(const struct search *search, const struct summary *summary)
{
    const struct row_filter *filter = &search->finder.search.filter;
    if (search->event[0] != '\0' && !is_listed(summary->event, span_of(search->event)))
        return false;
    if (filter->sender[0] != '\0' && !summary->names_sender)
        return false;
    if (!is_from(summary->header_from, search->header_from))
        return false;
    return summary->found.row.domain[0] != '\0' ? found_row_matches(filter, &summary->found)
                                                : any_recipient_matches(filter, summary->found);
}

/* Answering */

static json_t *view_event(struct span document)
{
    json_t *event = bson_to_json_object(document);
    const char *response = json_get_text(event, "response");
    if (response != NULL)
        json_object_set_new(event, "response", view_text(response));
    tags_show_as_array(event);
    return event;
}

static const char *fate_after(const char *event)
{
    static const struct text_pair fates[] = {
        { "ACCEPTED", "delivered" }, { "REJECTED", "rejected" }, { "DEFERRED", "deferred" },
        { "POSTPONED", "deferred" }, { "DROP", "dropped" },      { "DELETED", "deleted" },
        { "BOUNCED", "bounced" },
    };
    for (size_t i = 0; i < COUNT_OF(fates); i++)
        if (span_is(span_of(event), fates[i].name))
            return fates[i].value;
    return NULL;
}

static bool is_deferral(const char *fate)
{
    return strcmp(fate, "deferred") == 0;
}

static bool has_ended(const json_t *recipient)
{
    return recipient != NULL && !is_deferral(text_in(recipient, "fate"));
}

/* Adds `events`, oldest first, and what last became of each recipient. */
static void add_timeline(json_t *body, const json_t *newest_first)
{
    json_t *events = json_array(), *recipients = json_object();
    for (size_t i = json_array_size(newest_first); i-- > 0;) {
        json_t *event = json_array_get(newest_first, i);
        const char *seq = json_get_text(event, "seq");
        const char *fate = fate_after(json_get_text(event, "event"));
        json_array_append(events, event);
        /* If the clock was set back, a deferral may bear a later time than the end. */
        if (seq != NULL && fate != NULL &&
            (!is_deferral(fate) || !has_ended(json_object_get(recipients, seq))))
            json_object_set_new(recipients, seq,
                                json_pack("{sO?sssO?}", "to", json_object_get(event, "to"), "fate",
                                          fate, "time", json_object_get(event, "time")));
    }
    json_object_set_new(body, "recipients", recipients);
    json_object_set_new(body, "events", events);
}

static void release(struct finder *finder)
{
    struct search *search = CONTAINER_OF(finder, struct search, finder);
    history_plan_free(search->plan);
    buf_free(&search->page);
    buf_free(&search->events);
    buf_free(&search->key);
    buf_free(&search->unseen);
}

static void finish(struct search *search, bool more)
{
    struct finder *finder = &search->finder;
    finder->more = more;
    if (search->of_one_message && !more && json_array_size(search->finder.results) == 0) {
        finder_refuse(finder, 404, "The history has nothing of this message");
        return;
    }
    json_t *body = json_pack("{sosI}", "cursor", finder_cursor(finder), "examined",
                             (json_int_t)finder->examined);
    if (search->of_one_message)
        add_timeline(body, search->finder.results);
    else
        json_object_set(body, "events", search->finder.results);
    finder_answer(finder, 200, body);
}

/* Reading */

static void set_position(struct search *search, const char *key, size_t unseen)
{
    buf_clear(&search->key);
    buf_clear(&search->unseen);
    buf_append_text(&search->key, key);
    buf_printf(&search->unseen, "%zu", unseen);
    search->finder.search.after =
        (struct row_position){ .id = buf_text(&search->key), .seq = buf_text(&search->unseen) };
}

/* Passes over all records that are newer than latest_ms. */
static void catch_up(struct search *search)
{
    char *key = history_key_before(search->latest_ms);
    if (strcmp(key, buf_text(&search->key)) > 0) {
        set_position(search, key, 0);
        search->page_work = LEAST_PAGE_WORK;
    }
    free(key);
}

static void consider(struct search *search, struct span document)
{
    search->finder.examined++;
    if (!history_terms_are_in(&search->terms, document))
        return;
    struct summary summary = summary_of(document);
    if (matches(search, &summary)) {
        json_array_append_new(search->finder.results, view_event(document));
        search->room--;
    }
}

static void scan(struct search *search, const struct store_record *record)
{
    const struct row_position *after = &search->finder.search.after;
    const char *id = search->finder.search.filter.id;
    uint64_t most = UINT64_MAX;
    if (span_equal(span_of(after->id), span_of(record->key)))
        span_to_u64(span_of(after->seq), &most);
    buf_clear(&search->events);
    if (most > 0 && (id[0] == '\0' || history_may_have(record->value, id)))
        history_unpack(record->value, &search->events);

    struct span rest = buf_peek(&search->events), *documents = NULL;
    size_t count = 0;
    for (struct span document; count < most && history_next_event(&rest, &document); count++) {
        documents = xreallocarray(documents, count + 1, sizeof *documents);
        documents[count] = document;
    }
    while (count > 0 && search->room > 0)
        consider(search, documents[--count]);
    free(documents);
    set_position(search, record->key, count);
}

static void on_page(void *arg, enum store_result result, struct wire *records)
{
    struct search *search = arg;
    if (result == STORE_UNAVAILABLE) {
        finder_give_up(&search->finder);
        return;
    }
    search->last_page = result != STORE_MORE;
    buf_append(&search->page, records->rest);
    timer_start(&search->next, 0);
}

static bool is_over(const struct search *search)
{
    return search->latest_ms + HISTORY_RECORD_MS < search->finder.search.filter.created_from_ms;
}

static void read_page(struct search *search)
{
    if (!is_over(search) && !history_plan_skip(search->plan, &search->latest_ms))
        return;
    if (is_over(search)) {
        finish(search, false);
        return;
    }
    catch_up(search);
    int64_t limit = lesser(search->page_work / search->record_work + 1, MOST_PAGE_RECORDS);
    search->page_work = lesser(2 * search->page_work, MOST_PAGE_WORK);
    const struct row_position *after = &search->finder.search.after;
    unsigned flags = REQUEST_TIMES_OUT | REQUEST_OPTIONAL;
    if (span_is(span_of(after->seq), "0"))
        records_after(admin_context()->reader, HISTORY_SHELF, after->id, limit, flags, on_page,
                      search);
    else
        records_from(admin_context()->reader, HISTORY_SHELF, after->id, limit, flags, on_page,
                     search);
}

static bool has_time(struct search *search)
{
    search->finder.more = true;
    return search->of_one_message ? finder_spent_ms(&search->finder) < ONE_MESSAGE_TIME_MS
                                  : finder_has_time(&search->finder);
}

static void take_slice(void *arg)
{
    struct search *search = arg;
    for (int64_t work = 0; work < SLICE_WORK && search->room > 0 && buf_len(&search->page) > 0;) {
        struct wire records = { .rest = buf_peek(&search->page) };
        struct store_record record;
        if (!store_record_next(&records, &record)) {
            buf_clear(&search->page);
            break;
        }
        int64_t time_ms = history_time_of(record.key);
        search->latest_ms = lesser(search->latest_ms, time_ms);
        if (is_over(search)) {
            finish(search, false);
            return;
        }
        if (!history_plan_skip(search->plan, &search->latest_ms))
            return;
        if (time_ms == search->latest_ms) {
            scan(search, &record);
            search->record_work = history_work_of(record.value);
            work += search->record_work;
        }
        buf_consume(&search->page, buf_len(&search->page) - records.rest.len);
    }
    catch_up(search);
    bool page_over = buf_len(&search->page) == 0;
    if (page_over && search->last_page &&
        (search->room > 0 || span_is(buf_peek(&search->unseen), "0")))
        finish(search, false);
    else if (search->room == 0 || !has_time(search))
        finish(search, true);
    else if (page_over)
        read_page(search);
    else
        timer_start(&search->next, 0);
}

static void on_index_read(void *arg, bool store_answered)
{
    struct search *search = arg;
    if (!store_answered)
        finder_give_up(&search->finder);
    else if (buf_len(&search->page) > 0)
        take_slice(search);
    else
        read_page(search);
}

/* Waits for this node's newest events to be stored, so that the answer includes them. */
static void begin_when_stored(void *arg)
{
    struct search *search = arg;
    if (history_is_storing() && finder_spent_ms(&search->finder) < STORING_WAIT_MS) {
        timer_start(&search->next, STORING_POLL_MS);
        return;
    }
    timer_init(&search->next, take_slice, search);
    read_page(search);
}

/* Narrows the ages of the filter by `since` and `until`. False after an answer of 400. */
static bool read_dates(struct search *search, const json_t *query)
{
    struct row_filter *filter = &search->finder.search.filter;
    const json_t *since = json_object_get(query, "since"), *until = json_object_get(query, "until");
    int64_t first_ms = 0, last_ms = HISTORY_END_MS, unused_ms;
    const char *error = NULL;
    if (since != NULL && !period_parse(json_span(since), &first_ms, &unused_ms))
        error = "since" NOT_A_DATE;
    else if (until != NULL && !period_parse(json_span(until), &unused_ms, &last_ms))
        error = "until" NOT_A_DATE;
    else if (since != NULL && last_ms < first_ms)
        error = "until must not be before since";
    if (error != NULL) {
        finder_refuse(&search->finder, 400, error);
        return false;
    }
    if (filter->created_until_ms != 0)
        last_ms = lesser(last_ms, filter->created_until_ms);
    filter->created_from_ms = greater(filter->created_from_ms, first_ms);
    filter->created_until_ms = greater(last_ms, 1);
    return true;
}

/* Takes an address as it is pasted, perhaps with its name. */
static const char *read_header_from(json_t *query)
{
    json_t *given = json_object_get(query, "headerFrom");
    if (!json_is_string(given))
        return "";
    char *text = span_dup(span_trim(json_span(given)));
    json_string_set(given, text);
    if (strchr(text, '@') != NULL) {
        json_t *as_sender = json_pack("{sO}", "sender", given); /* That converts it in place. */
        free(filter_read(as_sender, 0, &(struct row_filter){ 0 }));
        json_decref(as_sender);
    }
    free(text);
    return json_string_value(given);
}

static void begin(struct question *question, json_t *parameters, const char *id)
{
    json_t *query = json_object_get(parameters, "query");
    struct search *search = finder_new(sizeof *search, question, NULL);
    if (search == NULL || !finder_read(&search->finder, query) || !read_dates(search, query))
        return;
    struct row_filter *filter = &search->finder.search.filter;
    filter->id = id != NULL ? id : filter->id;
    fields_fill_texts(row_search_fields, &search->finder.search);
    search->event = query_text(parameters, "event");
    search->header_from = read_header_from(query);
    search->of_one_message = id != NULL;
    search->room = count_in(query, "limit", id != NULL ? LARGEST_PAGE : USUAL_PAGE);
    const struct row_position *after = &search->finder.search.after;
    search->latest_ms =
        lesser(filter->created_until_ms + HISTORY_RECORD_MS, history_time_of(after->id));
    buf_append_text(&search->key, after->id);
    search->terms = history_terms_wanted(filter, search->event, search->header_from);
    search->plan = history_plan_new(admin_context()->reader, &search->terms, on_index_read, search);
    search->page_work = LEAST_PAGE_WORK;
    search->record_work = SLICE_WORK;
    search->finder.release = release;
    if (json_object_get(query, "cursor") == NULL)
        history_store();
    timer_init(&search->next, begin_when_stored, search);
    begin_when_stored(search);
}

void route_history(struct question *question, json_t *parameters)
{
    begin(question, parameters, NULL);
}

void route_history_of(struct question *question, json_t *parameters)
{
    const char *id = path_text(parameters, "id");
    begin(question, parameters, null_if_empty(id));
}
