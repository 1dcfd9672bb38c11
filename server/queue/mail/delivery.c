#include "server/queue/mail/delivery.h"

#include <string.h>

#include "server/queue/mail/compaction.h"
#include "server/queue/mail/purge.h"
#include "storage/envelope.h"

static LIST_HEAD(, delivery) all = LIST_HEAD_INITIALIZER(all);
static size_t in_memory, unrecorded;

/* Valid until the next call. */
static struct span pack(const struct store_row *row)
{
    static struct buf packed;
    buf_clear(&packed);
    store_row_put(&packed, row);
    return buf_peek(&packed);
}

struct delivery *delivery_new(const struct queue_context *context, const struct store_row *row)
{
    struct span packed = pack(row);
    struct delivery *delivery = xcalloc(1, sizeof *delivery + packed.len);
    memcpy(delivery->packed, packed.ptr, packed.len);
    store_row_next(&(struct wire){ .rest = { delivery->packed, packed.len } }, &delivery->row);
    delivery->context = context;
    delivery->message = message_get(delivery->row.id);
    LIST_INSERT_HEAD(&all, delivery, all);
    LIST_INSERT_HEAD(&delivery->message->deliveries, delivery, sibling);
    in_memory++;
    return delivery;
}

struct delivery *delivery_find(const struct store_row *row)
{
    const struct message *message = message_find(row->id);
    struct delivery *delivery = message != NULL ? LIST_FIRST(&message->deliveries) : NULL;
    while (delivery != NULL && strcmp(delivery->row.seq, row->seq) != 0)
        delivery = LIST_NEXT(delivery, sibling);
    return delivery;
}

struct delivery *deliveries_take_first(struct deliveries *list)
{
    struct delivery *first = TAILQ_FIRST(list);
    if (first != NULL)
        TAILQ_REMOVE(list, first, link);
    return first;
}

void delivery_free(struct delivery *delivery)
{
    delivery_unpin(delivery);
    LIST_REMOVE(delivery, sibling);
    message_put(&delivery->message);
    LIST_REMOVE(delivery, all);
    in_memory--;
    free(delivery);
}

void delivery_load(struct delivery *delivery, loop_fn *loaded)
{
    delivery->waiter = (struct message_waiter){ .loaded = loaded, .arg = delivery };
    delivery->pinned = true;
    if (message_pin(delivery->message, delivery->context->reader, &delivery->waiter))
        loaded(delivery);
}

void delivery_unpin(struct delivery *delivery)
{
    if (delivery->pinned)
        message_unpin(delivery->message);
    delivery->pinned = false;
}

bool delivery_field(const struct delivery *delivery, const char *field, bson_iter_t *found)
{
    return envelope_find(delivery->message->envelope.extras, delivery->row.fields, field, found);
}

bool delivery_sets(const struct delivery *delivery, const char *field)
{
    bson_iter_t value;
    return delivery_field(delivery, field, &value) && bson_iter_as_bool(&value);
}

int64_t delivery_chosen_ms(const struct delivery *delivery)
{
    bson_iter_t found;
    double chosen_ms =
        delivery_field(delivery, "deferDelivery", &found) ? bson_iter_as_double(&found) : 0;
    return chosen_ms > 0 && chosen_ms < STORE_HOLD_MS ? (int64_t)chosen_ms : 0;
}

static void on_recorded(void *arg, enum store_result result, struct wire *reply)
{
    struct delivery *delivery = arg;
    if (result == STORE_MORE)
        purge_start(delivery->context->writer, delivery->row.id, delivery->message->stored.file);
    if (delivery->end == STORE_REMOVE)
        compaction_note_removal();
    unrecorded -= delivery->end != STORE_RELEASE;
    if (delivery->recorded != NULL)
        delivery->recorded(delivery);
    /* A row that damage keeps in the store stays claimed, or it would be sent again and again. */
    if (delivery->end != STORE_REMOVE || result != STORE_UNAVAILABLE)
        delivery_free(delivery);
}

static void record(struct delivery *delivery, enum store_op_kind kind, const struct store_row *row)
{
    const struct store_message *stored = &delivery->message->stored;
    struct span rows = pack(row);
    struct store_op op = { .kind = kind, .row_list = rows };
    if (kind == STORE_REMOVE)
        op.remove = (struct store_remove){ row->id, stored->file, stored->chunk_count, rows };
    /* An operator's action ends many at once, and goes no further until all are recorded. */
    store_client_submit(delivery->context->writer, &op,
                        delivery->action != NULL ? 0 : REQUEST_PATIENT, on_recorded, delivery);
    delivery->end = kind;
    unrecorded += kind != STORE_RELEASE;
    delivery_unpin(delivery);
}

void delivery_release(struct delivery *delivery)
{
    record(delivery, STORE_RELEASE, &delivery->row);
}

int64_t delivery_retries_used(const struct delivery *delivery)
{
    return greater(delivery->row.defer_count - row_fields_early(delivery->row.fields).count, 0);
}

void delivery_defer(struct delivery *delivery, int64_t due_ms, const char *response,
                    struct span trace)
{
    struct store_row row = delivery->row;
    struct buf fields = { 0 };
    if (delivery->was_early) {
        struct early_attempts early = { row_fields_early(row.fields).count + 1, row.defer_count + 1,
                                        due_ms };
        row_fields_with_early(row.fields, early, &fields);
        row.fields = buf_peek(&fields);
    }
    row.due_ms = due_ms + (row.due_ms >= STORE_HOLD_MS ? STORE_HOLD_MS : 0);
    row.defer_count++;
    row.last_deferred_ms = context_now_ms(delivery->context);
    if (row.first_deferred_ms == 0)
        row.first_deferred_ms = row.last_deferred_ms;
    row.response = response;
    row.trace = trace;
    record(delivery, STORE_DEFER, &row);
    buf_free(&fields);
}

void delivery_postpone(struct delivery *delivery, int64_t due_ms, const char *why)
{
    struct store_row row = delivery->row;
    row.due_ms = due_ms;
    if (row.first_deferred_ms == 0)
        row.first_deferred_ms = row.last_deferred_ms = context_now_ms(delivery->context);
    row.response = why;
    record(delivery, STORE_DEFER, &row);
}

void delivery_remove(struct delivery *delivery)
{
    record(delivery, STORE_REMOVE, &delivery->row);
}

size_t deliveries_in_memory(void)
{
    return in_memory;
}

size_t deliveries_unrecorded(void)
{
    return unrecorded;
}

static int compare_rows(const void *left, const void *right)
{
    const struct store_row *a = *(const struct store_row *const *)left;
    const struct store_row *b = *(const struct store_row *const *)right;
    int order = strcmp(a->id, b->id);
    return order != 0 ? order : strcmp(a->seq, b->seq);
}

void deliveries_recover_lost(const struct queue_context *context, struct wire *rows,
                             delivery_fn *take)
{
    const size_t size = sizeof(const struct store_row *);
    const struct store_row **known = xcalloc(in_memory, size);
    size_t count = 0;
    struct delivery *delivery;
    LIST_FOREACH (delivery, &all, all)
        known[count++] = &delivery->row;
    qsort(known, count, size, compare_rows);

    for (struct store_row row; store_row_next(rows, &row);)
        if (bsearch(&(const struct store_row *){ &row }, known, count, size, compare_rows) == NULL)
            take(delivery_new(context, &row));
    free(known);
}
