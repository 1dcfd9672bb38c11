#include "server/queue/mail/ingest.h"

#include <stdio.h>

#include "server/config/relays.h"
#include "server/event/event.h"
#include "server/intake/upload.h"
#include "server/ipc/methods.h"
#include "server/queue/events/metrics.h"
#include "server/queue/mail/arrival.h"
#include "server/queue/mail/classify.h"
#include "server/queue/mail/ingest_report.h"
#include "server/queue/mail/issued_ids.h"
#include "server/queue/mail/policing.h"
#include "server/queue/mail/purge.h"
#include "server/queue/mail/upkeep.h"
#include "storage/blind_copy.h"

struct submitter {
    struct channel *channel;
    struct index uploads;
    struct issued_ids ids; /* Of a receiver. */
    enum role role;
};

struct incoming {
    struct submitter *submitter; /* NULL once it has gone, or has heard the last of this upload. */
    int64_t tag;
    struct index_entry entry;
    char id[STORED_ID_SIZE];
    struct store_message stored; /* The spans stay empty. */
    int64_t began_ms;
    ev_tstamp commit_began;
    json_t *key; /* Taken at the commit, as its request may end while it awaits its quota. */
    struct arrival *arrival;
    struct admission admission;
    struct buf envelope, last_chunk; /* Kept while its quota or its key is being taken. */
    size_t requests;
    bool opened;
    bool is_notice;
    bool by_smtp; /* Known from the commit on. */
    enum { RECEIVING, COMMITTING, WITHDRAWING, WITHDRAWN } state;
    struct deliveries deliveries;
    struct message *message; /* Pinned from the commit until its answer. */
    struct buf header;       /* The message's header, while it is pinned. */
};

static const struct queue_context *context;
static delivery_fn *dispatch;
static size_t other_processes;

static void answer(const struct incoming *incoming, enum frame_type type)
{
    if (incoming->submitter != NULL)
        frame_send_number(incoming->submitter->channel, type, incoming->tag);
}

static void detach(struct incoming *incoming)
{
    if (incoming->submitter != NULL)
        index_remove(&incoming->submitter->uploads, &incoming->entry);
    incoming->submitter = NULL;
}

static void drop_message(struct incoming *incoming)
{
    if (incoming->message == NULL)
        return;
    message_unpin(incoming->message);
    message_put(&incoming->message);
    buf_free(&incoming->header);
    buf_free(&incoming->envelope);
    buf_free(&incoming->last_chunk);
}

static void incoming_free(struct incoming *incoming)
{
    detach(incoming);
    json_decref(incoming->key);
    free(incoming);
}

static void on_withdrawn(void *arg, enum store_result result, struct wire *reply)
{
    struct incoming *incoming = arg;
    if (result == STORE_MORE)
        purge_start(context->writer, incoming->id, incoming->stored.file);
    for (struct delivery *delivery;
         (delivery = deliveries_take_first(&incoming->deliveries)) != NULL;)
        delivery_free(delivery);
    arrival_end(&incoming->arrival);
    incoming->state = WITHDRAWN;
    if (incoming->submitter == NULL)
        incoming_free(incoming);
}

static void pack_rows(const struct incoming *incoming, struct buf *rows)
{
    const struct delivery *delivery;
    TAILQ_FOREACH (delivery, &incoming->deliveries, link)
        store_row_put(rows, &delivery->row);
}

/* The same client carried the upload, so nothing of it can land after this. May free incoming. */
static void remove_stored(struct incoming *incoming)
{
    if (!incoming->opened) {
        on_withdrawn(incoming, STORE_DONE, NULL);
        return;
    }
    struct buf rows = { 0 };
    pack_rows(incoming, &rows);
    struct store_op op = { .kind = STORE_REMOVE,
                           .remove = { incoming->id, incoming->stored.file,
                                       incoming->stored.chunk_count, buf_peek(&rows) } };
    store_client_submit(context->writer, &op, 0, on_withdrawn, incoming);
    buf_free(&rows);
}

/* A node that adopted this one's mail may have confirmed the key, and then the message must stay.
 */
static void on_key_freed(void *arg, enum store_result result, struct wire *reply)
{
    struct incoming *incoming = arg;
    if (arrival_key_state(incoming->arrival, reply) != KEY_CONFIRMED) {
        remove_stored(incoming);
        return;
    }
    on_withdrawn(incoming, STORE_DONE, NULL);
    upkeep_check_claims();
}

/* May free incoming. */
static void withdraw(struct incoming *incoming)
{
    if (incoming->requests > 0)
        store_client_cancel(context->writer, incoming);
    incoming->state = WITHDRAWING;
    admission_end(&incoming->admission, false);
    drop_message(incoming);
    if (arrival_has_key(incoming->arrival))
        arrival_set_key(incoming->arrival, KEY_FREE, 0, on_key_freed, incoming);
    else
        remove_stored(incoming);
}

static void refuse(struct incoming *incoming, struct failure failure)
{
    if (incoming->submitter != NULL)
        link_send_upload_failure(incoming->submitter->channel,
                                 &(struct upload_failure){ incoming->tag, failure });
    withdraw(incoming);
}

static void refuse_key_in_use(struct incoming *incoming)
{
    refuse(incoming, failure_local(FAILED_MESSAGE, 409, STATUS(4, 3, 0), KEY_IN_USE));
}

static void fail(struct incoming *incoming, enum store_result result)
{
    struct failure failure = failure_local(FAILED_MESSAGE, 451, STATUS(4, 3, 0),
                                           "The queue is unavailable, try again later");
    const char *cause = store_client_error(context->writer);
    if (result == STORE_FULL) {
        failure = failure_local(FAILED_MESSAGE, 452, STATUS(4, 3, 1),
                                "Insufficient storage, try again later");
        cause = "the queue's disk has less than queue.minFree left";
    } else if (result == STORE_LOST) {
        failure = failure_local(FAILED_MESSAGE, 451, STATUS(4, 3, 0),
                                "The upload was interrupted, try again");
        cause = "the upload lost its marker or a chunk";
    }
    context->metrics->pushes.failed++;
    context->metrics->smtp_pushes.failed += incoming->by_smtp;
    const char *tenant = incoming->message != NULL ? incoming->message->envelope.tenant : NULL;
    event_emit_at(
        LEVEL_ERROR, "NOQUEUE", FIELD_TEXT("id", incoming->id), FIELD_TEXT("tenant", tenant),
        FIELD_TEXT("tags", incoming->message != NULL ? incoming->message->envelope.tags : NULL),
        FIELD_INT("code", failure.code), FIELD_TEXT("cause", cause));
    refuse(incoming, failure);
}

static void accept_message(struct incoming *incoming)
{
    context->metrics->pushes.stored++;
    context->metrics->smtp_pushes.stored += incoming->by_smtp;
    histogram_observe(&context->metrics->commit, ev_now(process_loop) - incoming->commit_began);
    report_queued(incoming->message, buf_peek(&incoming->header), &incoming->deliveries,
                  event_publish);
    arrival_end(&incoming->arrival);
    admission_end(&incoming->admission, true);
    for (struct delivery *delivery;
         (delivery = deliveries_take_first(&incoming->deliveries)) != NULL;)
        dispatch(delivery);
    drop_message(incoming);
    answer(incoming, LINK_UPLOAD_QUEUED);
    incoming_free(incoming);
}

/* If the store is away, the message is durable all the same, and its key is confirmed before any
 * of its rows changes. */
static void on_key_confirmed(void *arg, enum store_result result, struct wire *reply)
{
    struct incoming *incoming = arg;
    if (result != STORE_DONE)
        arrival_set_key(incoming->arrival, KEY_CONFIRMED, REQUEST_URGENT, NULL, NULL);
    if (result != STORE_DONE || arrival_key_state(incoming->arrival, reply) == KEY_CONFIRMED)
        accept_message(incoming);
    else
        refuse_key_in_use(incoming);
}

static void on_committed(void *arg, enum store_result result, struct wire *reply)
{
    struct incoming *incoming = arg;
    incoming->requests--;
    if (result != STORE_DONE)
        fail(incoming, result);
    else if (arrival_has_key(incoming->arrival))
        arrival_set_key(incoming->arrival, KEY_CONFIRMED, REQUEST_TIMES_OUT, on_key_confirmed,
                        incoming);
    else
        accept_message(incoming);
}

static void on_part_stored(void *arg, enum store_result result, struct wire *reply)
{
    struct incoming *incoming = arg;
    incoming->requests--;
    if (result == STORE_DONE)
        answer(incoming, LINK_UPLOAD_STORED);
    else
        fail(incoming, result);
}

/* A beat that the store could not take is no failure yet: the lease outlasts two of them. */
static void on_beat_stored(void *arg, enum store_result result, struct wire *reply)
{
    struct incoming *incoming = arg;
    incoming->requests--;
    if (result == STORE_LOST)
        fail(incoming, result);
}

static struct store_op next_op(struct incoming *incoming, enum store_op_kind kind,
                               struct span chunk)
{
    struct store_op op = { .kind = kind,
                           .upload = { .id = incoming->id,
                                       .file = incoming->stored.file,
                                       .opens = !incoming->opened,
                                       .frees_space = incoming->is_notice,
                                       .chunk_number = incoming->stored.chunk_count,
                                       .chunk = chunk } };
    incoming->opened = true;
    incoming->requests++;
    incoming->stored.chunk_count += chunk.len > 0;
    incoming->stored.length += (int64_t)chunk.len;
    return op;
}

/* Keeps the message in memory. `chunk` is its last, which incoming->stored does not count yet. */
static void hold_message(struct incoming *incoming, struct span envelope, struct span chunk)
{
    struct store_message stored = incoming->stored;
    stored.envelope = envelope;
    stored.first_chunk = stored.chunk_count == 0 ? chunk : SPAN("");
    stored.chunk_count += chunk.len > 0;
    stored.length += (int64_t)chunk.len;
    incoming->message = message_get(incoming->id);
    message_fill_and_pin(incoming->message, &stored);
    envelope_header(envelope, &incoming->header);
    const char *protocol = incoming->message->envelope.trans_type;
    incoming->by_smtp = protocol != NULL && !span_is(span_of(protocol), "HTTP");
}

/* Another node may be the one that runs it. */
static void add_deliveries(struct incoming *incoming, struct upload_commit *frame)
{
    const struct envelope *envelope = &incoming->message->envelope;
    int64_t now = context_now_ms(context), due = frame->due_ms;
    size_t count = frame->recipient_count;
    const char *flow = classify_message(envelope, buf_peek(&incoming->header), count);
    char seq[16];
    struct store_row row = { .id = incoming->id,
                             .seq = seq,
                             .session_id = envelope->session_id,
                             .due_ms = due > now ? due : now,
                             .created_ms = now };
    if (due > now) {
        row.first_deferred_ms = row.last_deferred_ms = now;
        row.response = RESPONSE_SCHEDULED;
    }
    struct upload_recipient to;
    for (unsigned position = 1; link_next_upload_recipient(&frame->recipients, &to); position++) {
        snprintf(seq, sizeof seq, "%03x", position);
        row.key = store_key_new(now);
        row.recipient = to.address;
        row.domain = to.domain;
        row.zone = to.zone;
        row.fields = to.fields;
        const struct relay_config *relay =
            relays_choose(config_routable_zone(context->config, to.zone), envelope);
        row.flow = relay != NULL ? classify_with_relay(flow, relay->label) : flow;
        struct delivery *delivery = delivery_new(context, &row);
        TAILQ_INSERT_TAIL(&incoming->deliveries, delivery, link);
    }
}

static void submit_commit(struct incoming *incoming, struct span envelope, struct span chunk)
{
    struct buf rows = { 0 };
    pack_rows(incoming, &rows);
    struct store_op op = next_op(incoming, STORE_COMMIT, chunk);
    op.upload.chunk_count = incoming->stored.chunk_count;
    op.upload.length = incoming->stored.length;
    op.upload.envelope = envelope;
    op.upload.rows = buf_peek(&rows);
    op.upload.began_ms = incoming->began_ms;
    store_client_submit(context->writer, &op, REQUEST_TIMES_OUT, on_committed, incoming);
    buf_free(&rows);
}

static void on_key_taken(void *arg, enum store_result result, struct wire *reply)
{
    struct incoming *incoming = arg;
    incoming->requests--;
    if (result != STORE_DONE)
        fail(incoming, result);
    else if (arrival_key_state(incoming->arrival, reply) != KEY_TAKEN)
        refuse_key_in_use(incoming);
    else
        submit_commit(incoming, buf_peek(&incoming->envelope), buf_peek(&incoming->last_chunk));
}

static void keep_until_stored(struct incoming *incoming, struct span envelope, struct span chunk)
{
    if (buf_len(&incoming->envelope) > 0)
        return;
    buf_append(&incoming->envelope, envelope);
    buf_append(&incoming->last_chunk, chunk);
}

static void store_admitted(struct incoming *incoming, struct span envelope, struct span chunk)
{
    incoming->arrival = arrival_begin(incoming->message, buf_peek(&incoming->header),
                                      &incoming->deliveries, incoming->key);
    if (arrival_has_key(incoming->arrival)) {
        keep_until_stored(incoming, envelope, chunk);
        incoming->requests++;
        arrival_set_key(incoming->arrival, KEY_TAKEN, REQUEST_TIMES_OUT, on_key_taken, incoming);
    } else {
        submit_commit(incoming, envelope, chunk);
    }
}

static void on_admission(struct admission *admission, const struct failure *refusal)
{
    struct incoming *incoming = CONTAINER_OF(admission, struct incoming, admission);
    if (refusal != NULL)
        refuse(incoming, *refusal);
    else
        store_admitted(incoming, buf_peek(&incoming->envelope), buf_peek(&incoming->last_chunk));
}

/* Those that the sender answers for. */
static int64_t count_own_recipients(const struct incoming *incoming)
{
    int64_t count = 0;
    const struct delivery *delivery;
    TAILQ_FOREACH (delivery, &incoming->deliveries, link)
        count += !row_is_blind_copy(delivery->row.fields);
    return count;
}

static void commit(struct incoming *incoming, struct upload_commit *frame)
{
    hold_message(incoming, frame->envelope, frame->last.chunk);
    add_deliveries(incoming, frame);
    incoming->key = arrival_take_key(incoming->id);
    incoming->state = COMMITTING;
    incoming->commit_began = ev_now(process_loop);
    incoming->admission =
        (struct admission){ .envelope = &incoming->message->envelope,
                            .recipients =
                                incoming->is_notice ? 0 : count_own_recipients(incoming) };
    if (admission_is_needed(&incoming->admission)) {
        keep_until_stored(incoming, frame->envelope, frame->last.chunk);
        admission_ask(&incoming->admission, on_admission);
    } else {
        store_admitted(incoming, frame->envelope, frame->last.chunk);
    }
}

static struct incoming *incoming_new(struct submitter *submitter, int64_t tag, const char *id)
{
    struct incoming *incoming = xmalloc(sizeof *incoming);
    *incoming = (struct incoming){ .submitter = submitter,
                                   .tag = tag,
                                   .is_notice = submitter->role == ROLE_QUEUE,
                                   .stored.file = store_key_new(context_now_ms(context)),
                                   .began_ms = context_now_ms(context) };
    span_copy(incoming->id, sizeof incoming->id, span_of(id));
    TAILQ_INIT(&incoming->deliveries);
    index_add(&submitter->uploads, &incoming->entry, KEY_OF(incoming->tag), incoming);
    return incoming;
}

static struct store_op append_op(struct incoming *incoming, const struct upload_part *part)
{
    if (part->chunk.len < STORE_CHUNK_SIZE || part->chunk_number >= incoming->stored.chunk_count)
        return next_op(incoming, STORE_APPEND, part->chunk);
    struct store_op op = next_op(incoming, STORE_APPEND, SPAN(""));
    op.upload.replaces = true;
    op.upload.chunk_number = part->chunk_number;
    op.upload.chunk = part->chunk;
    return op;
}

static bool is_in_memory(const char *id)
{
    const struct message *message = message_find(id);
    return message != NULL && message->state != MESSAGE_UNLOADED;
}

static bool take_part(struct submitter *submitter, unsigned type, struct wire *payload)
{
    struct upload_commit frame;
    struct upload_part *part = &frame.last;
    if (type == LINK_UPLOAD_PART ? !link_read_upload_part(payload, part)
                                 : !link_read_upload_commit(payload, &frame))
        return false;
    struct incoming *incoming = index_find(&submitter->uploads, KEY_OF(part->tag));
    if (incoming == NULL && submitter->role == ROLE_RECEIVER &&
        !issued_ids_take(&submitter->ids, part->id))
        return false;
    if (incoming == NULL)
        incoming = incoming_new(submitter, part->tag, part->id);
    /* A part may have been sent before the submitter heard of a failure, but never after a commit.
     */
    if (incoming->state != RECEIVING)
        return incoming->state != COMMITTING;
    if (store_client_down(context->writer)) {
        fail(incoming, STORE_UNAVAILABLE);
    } else if (type == LINK_UPLOAD_PART) {
        struct store_op op = append_op(incoming, part);
        store_client_submit(context->writer, &op, REQUEST_TIMES_OUT, on_part_stored, incoming);
    } else if (is_in_memory(incoming->id)) {
        refuse(incoming, failure_local(FAILED_MESSAGE, 451, STATUS(4, 3, 0),
                                       "A message with this id exists already"));
    } else {
        commit(incoming, &frame);
    }
    return true;
}

/* A request that is under way extends the marker anyway. */
static void beat(struct incoming *incoming)
{
    if (incoming->state != RECEIVING || incoming->requests > 0)
        return;
    struct store_op op = next_op(incoming, STORE_APPEND, SPAN(""));
    store_client_submit(context->writer, &op, REQUEST_TIMES_OUT | REQUEST_URGENT, on_beat_stored,
                        incoming);
}

static void abandon(struct incoming *incoming)
{
    detach(incoming);
    if (incoming->state == RECEIVING)
        withdraw(incoming);
    else if (incoming->state == WITHDRAWN)
        incoming_free(incoming);
}

static bool act_on_upload(struct submitter *submitter, struct wire *payload,
                          void (*act)(struct incoming *incoming))
{
    int64_t tag;
    if (!frame_read_number(payload, &tag))
        return false;
    struct incoming *incoming = index_find(&submitter->uploads, KEY_OF(tag));
    if (incoming != NULL)
        act(incoming);
    return true;
}

static bool take_id(struct submitter *submitter, unsigned type, struct wire *payload)
{
    const char *id = wire_text(payload);
    if (type == LINK_ID_DROPPED)
        issued_ids_take(&submitter->ids, id);
    return wire_finished(payload) &&
           (type == LINK_ID_DROPPED || issued_ids_add(&submitter->ids, id));
}

static bool on_frame(void *arg, unsigned type, struct wire *payload)
{
    struct submitter *submitter = arg;
    switch (type) {
    case LINK_UPLOAD_PART:
    case LINK_UPLOAD_COMMIT:
        return take_part(submitter, type, payload);
    case LINK_UPLOAD_BEAT:
        return act_on_upload(submitter, payload, beat);
    case LINK_UPLOAD_ABORT:
        return act_on_upload(submitter, payload, abandon);
    case LINK_ID_MADE:
    case LINK_ID_DROPPED:
        return take_id(submitter, type, payload);
    case LINK_CALL:
        return methods_take_call(submitter->channel, submitter->role, payload);
    case LINK_EVENT:
        return event_take_frame(payload);
    default:
        return false;
    }
}

static void on_closed(void *arg)
{
    struct submitter *submitter = arg;
    for (struct incoming *incoming; (incoming = index_any(&submitter->uploads)) != NULL;)
        abandon(incoming);
    other_processes -= submitter->role != ROLE_QUEUE;
    issued_ids_free(&submitter->ids);
    methods_forget(submitter->channel);
    channel_free(&submitter->channel);
    free(submitter);
    context->progressed();
}

void ingest_start(const struct queue_context *queue, delivery_fn *queued)
{
    context = queue;
    dispatch = queued;
}

void ingest_attach(int fd, enum role role)
{
    static const struct channel_events events = { on_frame, on_closed };
    struct submitter *submitter = xcalloc(1, sizeof *submitter);
    submitter->channel = frame_channel_new(fd, role, &events, submitter);
    submitter->role = role;
    other_processes += role != ROLE_QUEUE;
}

bool ingest_has_submitters(void)
{
    return other_processes > 0;
}
