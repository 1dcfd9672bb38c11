#include "server/queue/dispatch/senders.h"

#include "server/event/event.h"
#include "server/ipc/link.h"
#include "server/queue/dispatch/attempt.h"
#include "server/queue/dispatch/policies.h"
#include "server/queue/dispatch/schedule.h"
#include "server/queue/dispatch/shaping.h"
#include "server/queue/events/metrics.h"
#include "server/queue/queue.h"

/* A message that was in this many senders when they died may be what kills them. */
enum { SENDERS_LOST_LIMIT = 3 };

struct sender {
    LIST_ENTRY(sender) link;
    struct channel *channel;
    struct zone *zone; /* NULL until its first offer. */
    struct policy_reader policies;
    struct index jobs;
    size_t capacity, job_count;
    int64_t last_tag, idle_connections;
};

static size_t attached;

static size_t room_of(const struct sender *sender)
{
    return sender->capacity > sender->job_count ? sender->capacity - sender->job_count : 0;
}

/* Any sender that takes jobs may use it. */
static size_t spare_room(const struct sender_pool *pool)
{
    if (pool->spare == 0 || pool->capacity == 0)
        return 0;
    size_t beyond = 0;
    const struct sender *sender;
    LIST_FOREACH (sender, &pool->senders, link)
        if (sender->capacity > 0 && sender->job_count > sender->capacity)
            beyond += sender->job_count - sender->capacity;
    return pool->spare > beyond ? pool->spare - beyond : 0;
}

size_t senders_room(const struct sender_pool *pool)
{
    size_t room = spare_room(pool);
    const struct sender *sender;
    LIST_FOREACH (sender, &pool->senders, link)
        room += room_of(sender);
    return room;
}

bool sender_has_room(const struct sender *sender)
{
    return room_of(sender) > 0 || (sender->capacity > 0 && spare_room(&sender->zone->senders) > 0);
}

static struct sender *least_busy(const struct sender_pool *pool)
{
    struct sender *best = LIST_FIRST(&pool->senders), *sender;
    LIST_FOREACH (sender, &pool->senders, link)
        if (best->capacity == 0 || room_of(sender) > room_of(best))
            best = sender;
    return best;
}

static struct job_recipient hand_over(struct sender *sender, struct delivery *delivery)
{
    delivery->sender = sender;
    delivery->tag = ++sender->last_tag;
    index_add(&sender->jobs, &delivery->entry, KEY_OF(delivery->tag), delivery);
    return (struct job_recipient){ delivery->tag, delivery->row.seq, delivery->row.recipient,
                                   delivery->row.fields };
}

static struct job_source job_source_of(const struct pool_entry *entry)
{
    return entry != NULL ? (struct job_source){ entry->address, entry->name }
                         : (struct job_source){ 0 };
}

static struct job_past past_of(const struct store_row *row)
{
    return (struct job_past){ row->created_ms, row->due_ms, row->defer_count,
                              row->first_deferred_ms, row->last_deferred_ms };
}

void senders_give(struct sender_pool *pool, struct delivery *leader, struct deliveries *companions,
                  const struct sources *sources)
{
    struct sender *sender = line_sender(leader->line);
    bool line_is_open = sender != NULL;
    if (sender == NULL)
        sender = least_busy(pool);
    if (leader->line != NULL)
        line_assign(leader->line, sender);
    sender->job_count++;

    struct buf packed = { 0 };
    struct delivery *companion;
    hand_over(sender, leader);
    TAILQ_FOREACH (companion, companions, link) {
        struct job_recipient recipient = hand_over(sender, companion);
        link_put_recipient(&packed, &recipient);
    }
    const struct store_message *message = &leader->message->stored;
    link_send_job(sender->channel, &(struct job){ .tag = leader->tag,
                                                  .id = leader->row.id,
                                                  .seq = leader->row.seq,
                                                  .recipient = leader->row.recipient,
                                                  .domain = leader->row.domain,
                                                  .companions = buf_peek(&packed),
                                                  .slot = line_id(leader->line),
                                                  .slot_is_open = line_is_open,
                                                  .ipv4 = job_source_of(sources->ipv4),
                                                  .ipv6 = job_source_of(sources->ipv6),
                                                  .without_ipv6 = sources->without_ipv6,
                                                  .envelope = message->envelope,
                                                  .row_fields = leader->row.fields,
                                                  .past = past_of(&leader->row),
                                                  .body_length = message->length,
                                                  .chunk_count = message->chunk_count,
                                                  .first_chunk = message->first_chunk });
    buf_free(&packed);
}

void senders_close_line(struct sender *sender, int64_t line)
{
    frame_send_number(sender->channel, LINK_SLOT_CLOSE, line);
}

static void take_back(struct delivery *delivery)
{
    if (delivery->reads_pending > 0)
        store_client_cancel(queue.reader, delivery);
    delivery->reads_pending = 0;
    index_remove(&delivery->sender->jobs, &delivery->entry);
    delivery->sender->job_count -= delivery->leads;
    delivery->sender = NULL;
}

static void on_chunk_read(void *arg, enum store_result result, struct wire *reply)
{
    struct delivery *delivery = arg;
    struct body_chunk chunk = { .tag = delivery->tag, .state = CHUNK_READ, .data = reply->rest };
    if (result != STORE_DONE)
        chunk.state = result == STORE_UNAVAILABLE ? CHUNK_STORE_DOWN : CHUNK_MISSING;
    delivery->reads_pending--;
    link_send_body_chunk(delivery->sender->channel, &chunk);
}

static bool on_body_wanted(struct sender *sender, struct wire *payload)
{
    struct body_wanted wanted;
    if (!link_read_body_wanted(payload, &wanted))
        return false;
    struct delivery *delivery = index_find(&sender->jobs, KEY_OF(wanted.tag));
    if (delivery == NULL)
        return false;
    struct store_op op = { .kind = STORE_READ,
                           .id = delivery->row.id,
                           .file = delivery->message->stored.file,
                           .chunk_number = wanted.chunk_number };
    delivery->reads_pending++;
    store_client_submit(queue.reader, &op, REQUEST_TIMES_OUT, on_chunk_read, delivery);
    return true;
}

static bool on_outcome(struct sender *sender, struct wire *payload)
{
    struct outcome outcome;
    if (!link_read_outcome(payload, &outcome))
        return false;
    struct delivery *delivery = index_find(&sender->jobs, KEY_OF(outcome.tag));
    if (delivery == NULL)
        return false;
    take_back(delivery);
    attempt_end(delivery, &outcome);
    return true;
}

static void set_capacity(struct sender *sender, size_t capacity)
{
    sender->zone->senders.capacity += capacity - sender->capacity;
    sender->capacity = capacity;
    wait_list_wake(&sender->zone->crowding.waiting, 0);
    schedule_wake(sender->zone);
}

static bool on_offer(struct sender *sender, struct wire *payload)
{
    struct sender_offer offer;
    if (!link_read_offer(payload, &offer))
        return false;
    if (sender->zone == NULL) {
        sender->zone = zone_get(offer.zone);
        LIST_INSERT_HEAD(&sender->zone->senders.senders, sender, link);
    }
    set_capacity(sender, (size_t)offer.capacity);
    return true;
}

static bool on_line_closed(struct sender *sender, struct wire *payload)
{
    int64_t line;
    if (!frame_read_number(payload, &line))
        return false;
    line_closed(sender, line);
    return true;
}

static bool on_idle_count(struct sender *sender, struct wire *payload)
{
    int64_t count;
    if (!frame_read_number(payload, &count) || count < 0 || count > INT32_MAX)
        return false;
    metrics.idle_connections += count - sender->idle_connections;
    sender->idle_connections = count;
    return true;
}

static bool on_frame(void *arg, unsigned type, struct wire *payload)
{
    switch (type) {
    case LINK_SENDER_OFFER:
        return on_offer(arg, payload);
    case LINK_BODY_WANTED:
        return on_body_wanted(arg, payload);
    case LINK_OUTCOME:
        return on_outcome(arg, payload);
    case LINK_IDLE_COUNT:
        return on_idle_count(arg, payload);
    case LINK_EVENT:
        return event_take_frame(payload);
    case LINK_POLICY:
        return policies_learn(&((struct sender *)arg)->policies, payload->rest);
    case LINK_SLOT_OPENED:
        return link_read_slot_opened(payload, &(struct slot_opened){ 0 });
    case LINK_SLOT_CLOSED:
        return on_line_closed(arg, payload);
    default:
        return false;
    }
}

static void recover(struct delivery *delivery)
{
    take_back(delivery);
    if (++delivery->senders_lost < SENDERS_LOST_LIMIT) {
        log_event(LEVEL_WARN, "RELEASED", FIELD_TEXT("id", delivery->row.id),
                  FIELD_TEXT("seq", delivery->row.seq),
                  FIELD_TEXT("cause", "its sender ended without an outcome"));
        attempt_end(delivery, &(struct outcome){ .verdict = VERDICT_RETURNED });
        return;
    }
    attempt_end(delivery, &(struct outcome){
                              .verdict = VERDICT_DEFERRED,
                              .reply = failure_local(FAILED_MESSAGE, 451, STATUS(4, 3, 0),
                                                     "The sender process ended during delivery"),
                              .category = "other" });
}

static void on_closed(void *arg)
{
    struct sender *sender = arg;
    if (sender->zone != NULL) {
        set_capacity(sender, 0);
        LIST_REMOVE(sender, link);
    }
    for (struct delivery *delivery; (delivery = index_any(&sender->jobs)) != NULL;)
        recover(delivery);
    lines_forget(sender);
    policies_leave(&sender->policies);
    metrics.idle_connections -= sender->idle_connections;
    channel_free(&sender->channel);
    free(sender);
    attached--;
    queue_progressed();
}

void senders_attach(int fd)
{
    static const struct channel_events events = { on_frame, on_closed };
    struct sender *sender = xcalloc(1, sizeof *sender);
    sender->channel = frame_channel_new(fd, ROLE_SENDER, &events, sender);
    policies_join(&sender->policies, sender->channel);
    attached++;
}

bool senders_attached(void)
{
    return attached > 0;
}
