#include "server/queue/dispatch/senders.h"

#include "server/dkim/stored_keys.h"
#include "server/event/event.h"
#include "server/ipc/link.h"
#include "server/ipc/methods.h"
#include "server/queue/dispatch/attempt.h"
#include "server/queue/dispatch/mx_lookup.h"
#include "server/queue/dispatch/outage.h"
#include "server/queue/dispatch/policies.h"
#include "server/queue/dispatch/schedule.h"
#include "server/queue/dispatch/signatures.h"
#include "server/queue/events/metrics.h"
#include "server/queue/mail/return_path.h"
#include "server/queue/tlsrpt/counting.h"

/* A message that was in this many senders when they died may be what kills them. */
enum { SENDERS_LOST_LIMIT = 3 };
/* Each new try of a job, as at the next host, may leave a window of reads behind. */
enum { READS_PENDING_LIMIT = 100 * LINK_BODY_WINDOW };
/* While a shortage lasts, a sender returns a job for it every second. */
#define SHORTAGE_LASTS_MS (5 * SECOND_MS)

struct sender {
    LIST_ENTRY(sender) link;
    struct channel *channel;
    struct zone *zone; /* NULL until its first offer. */
    bool has_hooks;
    struct policy_reader policies;
    struct index jobs;
    LIST_HEAD(, sender_slot) slots;
    size_t capacity, slot_count;
    int64_t last_tag, idle_connections;
    int64_t short_until_ms; /* By elapsed_ms(): it lacks descriptors, ports or memory. */
};

/* A slot that a sender has been given a job for, until it says that the slot is closed. */
struct sender_slot {
    int64_t id;
    struct index_entry entry;
    LIST_ENTRY(sender_slot) link;
    struct sender *sender;
    const char *site; /* The scheduler's, for as long as it has the slot. */
};

static const struct queue_context *context;
static struct index slots;
static size_t attached;

static int64_t room_of(const struct sender *sender)
{
    return sender->capacity > 0 ? (int64_t)sender->capacity - (int64_t)sender->slot_count
                                : INT64_MIN;
}

static struct sender_slot *slot_for(const struct delivery *leader)
{
    struct sender_slot *slot = index_find(&slots, KEY_OF(leader->slot));
    if (slot != NULL)
        return slot;
    struct sender *best = LIST_FIRST(&leader->zone->senders), *each;
    LIST_FOREACH (each, &leader->zone->senders, link)
        if (room_of(each) > room_of(best))
            best = each;
    slot = xmalloc(sizeof *slot);
    *slot =
        (struct sender_slot){ leader->slot, .sender = best, .site = sched_site_of(&leader->mail) };
    index_add(&slots, &slot->entry, KEY_OF(slot->id), slot);
    LIST_INSERT_HEAD(&best->slots, slot, link);
    best->slot_count++;
    return slot;
}

static void tell_slot(enum sched_event_kind kind, int64_t slot)
{
    schedule_tell(&(struct sched_event){ .kind = kind, .slot = slot });
}

static void slot_free(struct sender_slot *slot)
{
    tell_slot(SCHED_CLOSED, slot->id);
    index_remove(&slots, &slot->entry);
    LIST_REMOVE(slot, link);
    slot->sender->slot_count--;
    free(slot);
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

void senders_give(struct delivery *leader, struct deliveries *companions,
                  const struct sources *sources)
{
    struct sender *sender = slot_for(leader)->sender;
    struct buf packed = { 0 }, envelope = { 0 }, fields = { 0 };
    struct delivery *companion;
    hand_over(sender, leader);
    TAILQ_FOREACH (companion, companions, link) {
        struct job_recipient recipient = hand_over(sender, companion);
        recipient.row_fields = stored_keys_withhold(recipient.row_fields, &fields);
        job_recipient_put(&packed, &recipient);
        buf_clear(&fields);
    }
    struct buf mx = { 0 };
    bool mx_is_secure = mx_lookup_pack(leader->row.domain, &mx);
    const struct store_message *message = &leader->message->stored;
    struct return_path path = return_path_issue(leader, leader->zone->settings);
    struct span sent_envelope = stored_keys_withhold(message->envelope, &envelope);
    struct span sent_fields = stored_keys_withhold(leader->row.fields, &fields);
    link_send_job(sender->channel, &(struct job){ .tag = leader->tag,
                                                  .id = leader->row.id,
                                                  .seq = leader->row.seq,
                                                  .recipient = leader->row.recipient,
                                                  .domain = leader->row.domain,
                                                  .companions = buf_peek(&packed),
                                                  .slot = leader->slot,
                                                  .slot_is_open = leader->slot_is_open,
                                                  .ipv4 = job_source_of(sources->ipv4),
                                                  .ipv6 = job_source_of(sources->ipv6),
                                                  .without_ipv6 = sources->without_ipv6,
                                                  .mx = buf_peek(&mx),
                                                  .mx_is_secure = mx_is_secure,
                                                  .envelope = sent_envelope,
                                                  .row_fields = sent_fields,
                                                  .past = past_of(&leader->row),
                                                  .return_path = path.address,
                                                  .token = path.token.text,
                                                  .unsubscribe_url = path.unsubscribe_url,
                                                  .body_length = message->length,
                                                  .chunk_count = message->chunk_count,
                                                  .first_chunk = message->first_chunk });
    buf_free(&packed);
    buf_free(&envelope);
    buf_free(&fields);
    buf_free(&mx);
}

/* No sender knows of a slot whose first job never left. */
void senders_close_slot(int64_t id)
{
    const struct sender_slot *slot = index_find(&slots, KEY_OF(id));
    if (slot != NULL)
        frame_send_number(slot->sender->channel, LINK_SLOT_CLOSE, id);
    else
        tell_slot(SCHED_CLOSED, id);
}

static void take_back(struct delivery *delivery)
{
    if (delivery->reads_pending > 0)
        store_client_cancel(context->reader, delivery);
    delivery->reads_pending = 0;
    signatures_cancel(delivery);
    index_remove(&delivery->sender->jobs, &delivery->entry);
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
    if (delivery == NULL || wanted.chunk_number >= delivery->message->stored.chunk_count ||
        delivery->reads_pending >= READS_PENDING_LIMIT)
        return false;
    struct store_op op = { .kind = STORE_READ,
                           .read = { delivery->row.id, delivery->message->stored.file,
                                     wanted.chunk_number } };
    delivery->reads_pending++;
    store_client_submit(context->reader, &op, REQUEST_TIMES_OUT, on_chunk_read, delivery);
    return true;
}

static bool on_sign(struct sender *sender, struct wire *payload)
{
    struct sign_request request;
    if (!sign_read_request(payload, &request))
        return false;
    struct delivery *delivery = index_find(&sender->jobs, KEY_OF(request.tag));
    return delivery != NULL &&
           signatures_request(delivery, sender->channel, sender->has_hooks, &request);
}

/* A sender says this before it has read anything from the network, so it can be believed. */
static bool on_hooks(struct sender *sender)
{
    sender->has_hooks = true;
    return sender->zone == NULL;
}

static bool on_outcome(struct sender *sender, struct wire *payload)
{
    struct outcome outcome;
    if (!link_read_outcome(payload, &outcome))
        return false;
    struct delivery *delivery = index_find(&sender->jobs, KEY_OF(outcome.tag));
    if (delivery == NULL)
        return false;
    if (outcome.verdict != VERDICT_RETURNED)
        sender->short_until_ms = 0;
    else if (outcome.reply.status.subject == 3 && outcome.reply.status.detail == 1)
        sender->short_until_ms = elapsed_ms() + SHORTAGE_LASTS_MS;
    take_back(delivery);
    attempt_end(delivery, &outcome);
    return true;
}

static void set_capacity(struct sender *sender, size_t capacity)
{
    const struct sender_slot *slot;
    if (capacity == 0)
        LIST_FOREACH (slot, &sender->slots, link)
            tell_slot(SCHED_RETIRED, slot->id);
    zone_note_capacity(sender->zone, sender->zone->capacity + capacity - sender->capacity);
    sender->capacity = capacity;
}

static bool on_offer(struct sender *sender, struct wire *payload)
{
    struct sender_offer offer;
    if (!link_read_offer(payload, &offer))
        return false;
    /* Only the first offer names the zone. It is sent before the sender has heard from any host. */
    if (sender->zone == NULL) {
        sender->zone = zone_get(offer.zone);
        LIST_INSERT_HEAD(&sender->zone->senders, sender, link);
    }
    set_capacity(sender, (size_t)offer.capacity);
    return true;
}

static struct sender_slot *own_slot(const struct sender *sender, int64_t id)
{
    struct sender_slot *slot = index_find(&slots, KEY_OF(id));
    return slot != NULL && slot->sender == sender ? slot : NULL;
}

static bool on_slot_opened(const struct sender *sender, struct wire *payload)
{
    struct slot_opened opened;
    if (!link_read_slot_opened(payload, &opened))
        return false;
    const struct sender_slot *slot = own_slot(sender, opened.slot);
    if (slot == NULL)
        return true;
    outage_note_connection(slot->site);
    schedule_tell(&(struct sched_event){ .kind = SCHED_OPENED,
                                         .slot = slot->id,
                                         .opened = { opened.round_trip_ms, opened.takes_next } });
    return true;
}

/* If a job crossed the news, its sender returns the job and says so again. */
static bool on_slot_closed(const struct sender *sender, struct wire *payload)
{
    int64_t id;
    if (!frame_read_number(payload, &id))
        return false;
    struct sender_slot *slot = own_slot(sender, id);
    if (slot != NULL)
        slot_free(slot);
    return true;
}

static bool on_idle_count(struct sender *sender, struct wire *payload)
{
    int64_t count;
    if (!frame_read_number(payload, &count) || count < 0 || count > INT32_MAX)
        return false;
    context->metrics->idle_connections += count - sender->idle_connections;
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
    case LINK_SENDER_HOOKS:
        return on_hooks(arg);
    case LINK_SIGN:
        return on_sign(arg, payload);
    case LINK_OUTCOME:
        return on_outcome(arg, payload);
    case LINK_IDLE_COUNT:
        return on_idle_count(arg, payload);
    case LINK_CALL:
        return methods_take_call(((struct sender *)arg)->channel, ROLE_SENDER, payload);
    case LINK_EVENT:
        return event_take_frame(payload);
    case LINK_TLS_SESSION:
        return tls_sessions_count(context, payload->rest);
    case LINK_POLICY:
        return policies_learn(&((struct sender *)arg)->policies, payload->rest);
    case LINK_SLOT_OPENED:
        return on_slot_opened(arg, payload);
    case LINK_SLOT_CLOSED:
        return on_slot_closed(arg, payload);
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
    for (struct sender_slot *next, *slot = LIST_FIRST(&sender->slots); slot != NULL; slot = next) {
        next = LIST_NEXT(slot, link);
        slot_free(slot);
    }
    policies_leave(&sender->policies);
    context->metrics->idle_connections -= sender->idle_connections;
    methods_forget(sender->channel);
    channel_free(&sender->channel);
    free(sender);
    attached--;
    context->progressed();
}

void senders_attach(const struct queue_context *queue, int fd)
{
    static const struct channel_events events = { on_frame, on_closed };
    context = queue;
    struct sender *sender = xcalloc(1, sizeof *sender);
    sender->channel = frame_channel_new(fd, ROLE_SENDER, &events, sender);
    policies_join(&sender->policies, sender->channel);
    attached++;
}

bool senders_are_short(const char *zone_name)
{
    const struct zone *zone = zone_find(zone_name);
    if (zone == NULL || zone->capacity == 0)
        return false;
    const struct sender *sender;
    LIST_FOREACH (sender, &zone->senders, link)
        if (sender->capacity > 0 && sender->short_until_ms <= elapsed_ms())
            return false;
    return true;
}

bool senders_attached(void)
{
    return attached > 0;
}
