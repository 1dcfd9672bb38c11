/* server/queue/admin/tenant/suppressions.c - lists, adds, removes and exports one owner's scoped
 * suppressions. A tenant is always the owner. The operator names one, or else is it. */
#include <string.h>

#include "proto/suppression_csv.h"
#include "server/event/event.h"
#include "server/queue/admin/routes.h"
#include "server/queue/client/records.h"
#include "server/queue/suppress/scoped.h"
#include "server/queue/tenant/journal.h"

struct entry_job {
    struct question *question;
    const json_t *parameters, *given;
    struct owner owner;
    char *tenant;
    /* What is wanted. An empty text stands for any. */
    struct suppression_entry wanted;
    bool any_reason;
    struct buf doomed; /* The keys to drop, packed. */
    struct buf prefix;
    json_t *changed;
    size_t pending;
    bool failed;
};

static void job_free(struct entry_job *job)
{
    json_decref(job->changed);
    buf_free(&job->prefix);
    buf_free(&job->doomed);
    free(job->tenant);
    free(job);
}

/* NULL after an answer. `place` is "query" or "body". */
static struct entry_job *job_new(struct question *question, const json_t *parameters,
                                 const char *place)
{
    const json_t *given = json_object_get(parameters, place);
    const json_t *named = json_object_get(given, "tenant");
    const char *caller = question_tenant(question);
    if (!store_is_open(question))
        return NULL;
    struct entry_job *job = xmalloc(sizeof *job);
    *job = (struct entry_job){ question, parameters, given, .changed = json_array() };
    if (caller != NULL || named != NULL)
        lower_case(job->tenant = span_dup(caller != NULL ? span_of(caller) : json_span(named)));
    if (caller != NULL && named != NULL && !span_is(json_span(named), caller))
        answer_error(question, 403, "A tenant has only its own suppressions");
    else if (owner_find(job->tenant, &job->owner))
        return job;
    else if (tenants_are_current())
        answer_error(question, 404, "There is no such tenant");
    else
        answer_store_away(question);
    job_free(job);
    return NULL;
}

/* Frees the job, and returns false, after an answer. */
static bool read_filter(struct entry_job *job)
{
    const json_t *address = json_object_get(job->given, "address");
    const json_t *list = json_object_get(job->given, "list");
    const json_t *reason = json_object_get(job->given, "reason");
    suppression_set_list(&job->wanted, json_span(list));
    job->any_reason = reason == NULL;
    if ((address != NULL && !suppression_set_address(&job->wanted, json_span(address))) ||
        (list != NULL && job->wanted.list[0] == '\0') ||
        (reason != NULL && !suppression_reason_read(json_span(reason), &job->wanted.reason))) {
        answer_error(job->question, 400, "The address, list or reason is empty or not valid");
        job_free(job);
        return false;
    }
    entry_prefix(&job->owner, null_if_empty(job->wanted.address), &job->prefix);
    return true;
}

/* A cursor is what follows the prefix in a key, so none leads to another owner's entries. */
static void read_page(struct entry_job *job, struct span cursor, int64_t limit,
                      request_done_fn *done)
{
    char *key = xasprintf("%s%.*s", buf_text(&job->prefix), SPAN_ARG(cursor));
    records_after(admin_context()->reader, ENTRY_SHELF, key, limit,
                  REQUEST_TIMES_OUT | REQUEST_OPTIONAL, done, job);
    free(key);
}

typedef void entry_fn(struct entry_job *job, const struct suppression_entry *entry, void *arg);

/* Returns a new cursor, or NULL after the last entry. */
static json_t *each_wanted(struct entry_job *job, enum store_result result, struct wire *reply,
                           entry_fn *take, void *arg)
{
    struct store_record record = { 0 };
    struct suppression_entry entry;
    const char *last = NULL;
    for (; store_record_next(reply, &record); last = record.key + buf_len(&job->prefix)) {
        if (strncmp(record.key, buf_text(&job->prefix), buf_len(&job->prefix)) != 0)
            return NULL;
        if (entry_unpack(&record, &entry) &&
            (job->any_reason || entry.reason == job->wanted.reason) &&
            (job->wanted.list[0] == '\0' || strcmp(entry.list, job->wanted.list) == 0))
            take(job, &entry, arg);
    }
    return result == STORE_MORE && last != NULL ? json_of_text(last) : NULL;
}

static bool gave_up(struct entry_job *job, bool failed)
{
    if (failed) {
        answer_store_away(job->question);
        job_free(job);
    }
    return failed;
}

static void add_view(struct entry_job *job, const struct suppression_entry *entry, void *list)
{
    json_array_append_new(list, suppression_entry_view(entry));
}

static void on_listed(void *arg, enum store_result result, struct wire *reply)
{
    struct entry_job *job = arg;
    if (gave_up(job, result == STORE_UNAVAILABLE))
        return;
    json_t *list = json_array(), *cursor = each_wanted(job, result, reply, add_view, list);
    answer_json(job->question, 200, json_pack("{soso?}", "suppressions", list, "cursor", cursor));
    job_free(job);
}

void route_list_suppressions(struct question *question, json_t *parameters)
{
    struct entry_job *job = job_new(question, parameters, "query");
    if (job != NULL && read_filter(job))
        read_page(job, span_of(query_text(parameters, "cursor")),
                  count_in(job->given, "limit", USUAL_PAGE), on_listed);
}

static void add_line(struct entry_job *job, const struct suppression_entry *entry, void *text)
{
    suppression_csv_append(entry, text);
}

static void on_exported(void *arg, enum store_result result, struct wire *reply)
{
    struct entry_job *job = arg;
    if (gave_up(job, result == STORE_UNAVAILABLE))
        return;
    struct buf text = { 0 };
    if (json_object_get(job->parameters, "next") == NULL)
        buf_append_text(&text, SUPPRESSION_CSV_HEADER);
    json_t *cursor = each_wanted(job, result, reply, add_line, &text);
    if (cursor != NULL && buf_len(&text) == 0) { /* A piece must not be empty. */
        read_page(job, json_span(cursor), LARGEST_PAGE, on_exported);
        json_decref(cursor);
        return;
    }
    answer_with(job->question, &(struct call_answer){
                                   200, "text/csv; charset=utf-8", buf_peek(&text),
                                   cursor != NULL ? json_pack("{so}", "cursor", cursor) : NULL });
    buf_free(&text);
    job_free(job);
}

void route_export_suppressions(struct question *question, json_t *parameters)
{
    struct entry_job *job = job_new(question, parameters, "query");
    if (job != NULL && read_filter(job))
        read_page(job, span_of(text_in(json_object_get(parameters, "next"), "cursor")),
                  LARGEST_PAGE, on_exported);
}

static void announce(const struct entry_job *job, const char *name, const json_t *entry)
{
    event_emit(name, FIELD_TEXT("address", json_get_text(entry, "address")),
               FIELD_TEXT("list", json_get_text(entry, "list")),
               FIELD_TEXT("reason", json_get_text(entry, "reason")),
               FIELD_TEXT("tenant", job->tenant));
}

/* A batch is one event, or an import would flood the log and the webhooks. */
static void on_added(void *arg, bool stored)
{
    struct entry_job *job = arg;
    if (gave_up(job, !stored))
        return;
    if (job->pending == 1)
        announce(job, "SUPPRESSED", json_array_get(job->changed, 0));
    else if (job->pending > 1)
        event_emit("SUPPRESSED", FIELD_INT("count", (int64_t)job->pending),
                   FIELD_TEXT("tenant", job->tenant));
    answer_json(job->question, 200, json_pack("{sI}", "added", (json_int_t)job->pending));
    job_free(job);
}

static bool read_entries(struct entry_job *job, struct suppression_entry *entries,
                         struct buf *error)
{
    const json_t *batch = json_object_get(job->given, "entries");
    job->pending = batch != NULL ? json_array_size(batch) : 1;
    if (batch != NULL &&
        (!json_is_array(batch) || job->pending > SUPPRESSION_BATCH ||
         json_object_size(job->given) > 1U + (json_object_get(job->given, "tenant") != NULL))) {
        buf_printf(error, "entries must be a list of at most %d, with only tenant beside it",
                   SUPPRESSION_BATCH);
        return false;
    }
    for (size_t i = 0; i < job->pending; i++) {
        buf_clear(error);
        if (batch != NULL)
            buf_printf(error, "entry %zu: ", i + 1);
        if (!suppression_entry_read(batch != NULL ? json_array_get(batch, i) : job->given,
                                    &entries[i], error))
            return false;
    }
    return true;
}

void route_add_suppressions(struct question *question, json_t *parameters)
{
    struct entry_job *job = job_new(question, parameters, "body");
    if (job == NULL)
        return;
    struct suppression_entry *entries = xreallocarray(NULL, SUPPRESSION_BATCH, sizeof *entries);
    struct buf error = { 0 };
    if (!read_entries(job, entries, &error)) {
        answer_error(question, 400, "%s", buf_text(&error));
        job_free(job);
    } else if (job->pending == 0) {
        on_added(job, true);
    } else {
        add_view(job, &entries[0], job->changed);
        answer_pending_if_late(question);
        scoped_add(admin_context(), &job->owner, entries, job->pending, 0, on_added, job);
    }
    buf_free(&error);
    free(entries);
}

static void on_dropped(void *arg, enum store_result result, struct wire *reply)
{
    struct entry_job *job = arg;
    job->failed |= result != STORE_DONE;
    if (--job->pending > 0 || gave_up(job, job->failed))
        return;
    for (size_t i = 0; i < json_array_size(job->changed); i++)
        announce(job, "UNSUPPRESSED", json_array_get(job->changed, i));
    answer_json(job->question, 200, json_pack("{sO}", "removed", job->changed));
    job_free(job);
}

static void doom(struct entry_job *job, const struct suppression_entry *entry, void *arg)
{
    struct buf key = { 0 };
    entry_key(&job->owner, entry, &key);
    add_view(job, entry, job->changed);
    wire_put_text(&job->doomed, buf_text(&key));
    buf_free(&key);
}

static void drop_doomed(struct entry_job *job)
{
    answer_pending_if_late(job->question);
    for (struct wire keys = { .rest = buf_peek(&job->doomed) }; wire_more(&keys); job->pending++)
        record_drop(admin_context()->writer, ENTRY_SHELF, wire_text(&keys), 0, on_dropped, job);
}

/* The search counts as one more pending change. Nothing is dropped unless it gets to its end. */
static void on_found_to_remove(void *arg, enum store_result result, struct wire *reply)
{
    struct entry_job *job = arg;
    json_t *cursor = each_wanted(job, result, reply, doom, NULL);
    if (cursor == NULL && result != STORE_UNAVAILABLE)
        drop_doomed(job);
    if (cursor != NULL)
        read_page(job, json_span(cursor), USUAL_PAGE, on_found_to_remove);
    else
        on_dropped(job, result == STORE_MORE ? STORE_DONE : result, NULL);
    json_decref(cursor);
}

void route_remove_suppressions(struct question *question, json_t *parameters)
{
    struct entry_job *job = job_new(question, parameters, "body");
    if (job == NULL || !read_filter(job))
        return;
    if (job->wanted.address[0] == '\0') {
        answer_error(question, 400, "address is required");
        job_free(job);
        return;
    }
    job->pending = 1;
    read_page(job, SPAN(""), USUAL_PAGE, on_found_to_remove);
}
