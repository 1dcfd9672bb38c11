#include "server/queue/mail/lost_history.h"

#include <string.h>

#include "server/queue/client/records.h"
#include "server/queue/events/history.h"
#include "server/queue/mail/ingest_report.h"
#include "storage/bson_json.h"

/* The longest from the making of a message's rows to the storing of its event. */
#define LAG_MS (2 * MINUTE_MS)

enum { CLAIMS_LISTED = 200000, RECORDS_AT_ONCE = 8 };

struct recovery {
    const struct queue_context *context;
    struct buf packed;
    struct store_row *rows; /* By id and seq. They point into `packed`. */
    struct index suspects;
    int64_t oldest_ms, newest_ms;
    size_t loading;
};

/* A message whose event has not been found. */
struct suspect {
    struct recovery *recovery;
    struct index_entry entry;
    const struct store_row *rows;
    size_t row_count;
    struct message *message;
    struct message_waiter waiter;
    int64_t length;
    struct buf envelope; /* A copy, as the message may be delivered before the search ends. */
};

static void suspect_free(struct suspect *suspect)
{
    index_remove(&suspect->recovery->suspects, &suspect->entry);
    message_put(&suspect->message);
    buf_free(&suspect->envelope);
    free(suspect);
}

static int64_t queued_ms; /* Of the event that is being inserted. */

static void insert(const struct event *event)
{
    history_insert(event, queued_ms);
}

static void report(const struct suspect *suspect)
{
    struct span envelope = buf_peek(&suspect->envelope);
    size_t id_size = strlen(suspect->rows->id) + 1;
    struct message *message = xcalloc(1, sizeof *message + id_size);
    memcpy(message->id, suspect->rows->id, id_size);
    message->stored.length = suspect->length;
    struct delivery *each = xcalloc(suspect->row_count, sizeof *each);
    struct deliveries deliveries = TAILQ_HEAD_INITIALIZER(deliveries);
    for (size_t i = 0; i < suspect->row_count; i++) {
        each[i].row = suspect->rows[i];
        TAILQ_INSERT_TAIL(&deliveries, &each[i], link);
    }
    struct buf header = { 0 };
    envelope_header(envelope, &header);
    queued_ms = suspect->rows->created_ms;
    if (envelope_decode(envelope, &message->envelope))
        report_queued(message, buf_peek(&header), &deliveries, insert);
    buf_free(&header);
    free(each);
    free(message);
}

static void finish(struct recovery *recovery)
{
    for (struct suspect *suspect; (suspect = index_any(&recovery->suspects)) != NULL;) {
        report(suspect);
        suspect_free(suspect);
    }
    buf_free(&recovery->packed);
    free(recovery->rows);
    free(recovery);
}

static void clear_those_in(struct recovery *recovery, struct span record)
{
    struct buf events = { 0 };
    history_unpack(record, &events);
    struct span rest = buf_peek(&events);
    for (struct span event; history_next_event(&rest, &event);) {
        if (!span_is(span_of(bson_find_text(event, "event")), "QUEUED"))
            continue;
        struct suspect *suspect =
            index_find(&recovery->suspects, span_of(bson_find_text(event, "id")));
        if (suspect != NULL)
            suspect_free(suspect);
    }
    buf_free(&events);
}

static void on_records(void *arg, enum store_result result, struct wire *records)
{
    struct recovery *recovery = arg;
    const char *last = NULL;
    for (struct store_record record; store_record_next(records, &record); last = record.key)
        clear_those_in(recovery, record.value);
    if (result == STORE_MORE && last != NULL && history_time_of(last) >= recovery->oldest_ms &&
        index_any(&recovery->suspects) != NULL)
        records_after(recovery->context->reader, HISTORY_SHELF, last, RECORDS_AT_ONCE, 0,
                      on_records, recovery);
    else
        finish(recovery);
}

static void search_when_loaded(struct recovery *recovery)
{
    if (--recovery->loading > 0)
        return;
    if (index_any(&recovery->suspects) == NULL) {
        finish(recovery);
        return;
    }
    char *key = history_key_before(recovery->newest_ms + LAG_MS);
    records_from(recovery->context->reader, HISTORY_SHELF, key, RECORDS_AT_ONCE, 0, on_records,
                 recovery);
    free(key);
}

static void on_loaded(void *arg)
{
    struct suspect *suspect = arg;
    suspect->length = suspect->message->stored.length;
    buf_append(&suspect->envelope, suspect->message->stored.envelope);
    message_unpin(suspect->message);
    search_when_loaded(suspect->recovery);
}

static void add_suspect(struct recovery *recovery, const struct store_row *rows, size_t count)
{
    if (rows->defer_count > 0 || strcmp(rows->seq, "001") != 0 ||
        rows->created_ms < recovery->newest_ms - LAG_MS)
        return;
    struct suspect *suspect = xmalloc(sizeof *suspect);
    *suspect = (struct suspect){ .recovery = recovery,
                                 .rows = rows,
                                 .row_count = count,
                                 .message = message_get(rows->id),
                                 .waiter = { .loaded = on_loaded, .arg = suspect } };
    index_add(&recovery->suspects, &suspect->entry, span_of(rows->id), suspect);
    recovery->oldest_ms = lesser(recovery->oldest_ms, rows->created_ms);
    recovery->loading++;
    if (message_pin(suspect->message, recovery->context->reader, &suspect->waiter))
        on_loaded(suspect);
}

static int compare_rows(const void *left, const void *right)
{
    const struct store_row *a = left, *b = right;
    int order = strcmp(a->id, b->id);
    return order != 0 ? order : strcmp(a->seq, b->seq);
}

static void on_claims_listed(void *arg, enum store_result result, struct wire *reply)
{
    struct recovery *recovery = arg;
    size_t count = 0;
    buf_append(&recovery->packed, reply->rest);
    for (struct store_row row; store_row_next(reply, &row); count++)
        recovery->newest_ms = greater(recovery->newest_ms, row.created_ms);
    struct store_row *rows = recovery->rows = xcalloc(count + 1, sizeof *rows);
    struct wire packed = { .rest = buf_peek(&recovery->packed) };
    for (size_t i = 0; i < count; i++)
        store_row_next(&packed, &rows[i]);
    qsort(rows, count, sizeof *rows, compare_rows);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && strcmp(rows[end].id, rows[first].id) == 0)
            end++;
        add_suspect(recovery, &rows[first], end - first);
    }
    search_when_loaded(recovery);
}

void lost_history_recover(const struct queue_context *context, const char *node)
{
    if (!context->config->events.history)
        return;
    struct recovery *recovery = xmalloc(sizeof *recovery);
    *recovery = (struct recovery){ .context = context, .oldest_ms = INT64_MAX, .loading = 1 };
    struct store_op op = { .kind = STORE_LIST_CLAIMED,
                           .most_listed = CLAIMS_LISTED,
                           .claimant = node };
    store_client_submit(context->writer, &op, 0, on_claims_listed, recovery);
}
