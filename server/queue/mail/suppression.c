#include "server/queue/mail/suppression.h"

#include <string.h>

#include "base/bloom.h"
#include "proto/pasted_address.h"
#include "server/config/store_choice.h"
#include "server/queue/mail/outcome.h"
#include "server/queue/mail/scoped_suppression.h"
#include "server/queue/suppress/filter.h"

enum {
    SLICE = 2000,
    POLL_MS = 1000,
    /* The whole list is read again, less often if it is long, as polls miss edits in place. */
    REREAD_MS = 10000,
    REREAD_ENTRIES_PER_MS = 2,
    LATE_MS = 10000, /* How long after making its key another program may store an entry. */
};

/* One reading of the list, in the order of its keys, which begin with the time. */
struct walk {
    void (*ended)(bool complete);
    bool running;
    struct store_key at;
    int64_t began_ms, seen, total;
};

static const struct queue_context *context;
static struct {
    struct bloom filter;
    int64_t entries; /* Those in the filter. Removed ones stay until it is cleared. */
    bool trusted, missed_some;
    int respellings; /* Writes of respelt entries that are under way. */
    struct walk whole, recent;
    int64_t whole_due_ms, recent_from_ms, last_total;
    struct timer poll;
} list;

static bool add_to_filter(const char *text)
{
    return text[0] != '\0' && bloom_add(&list.filter, bloom_hash(span_of(text)));
}

static bool may_be_listed(const char *text)
{
    return bloom_may_have(&list.filter, bloom_hash(span_of(text)));
}

void suppression_note(const struct suppression *entry)
{
    list.entries += add_to_filter(entry->address);
    list.entries += add_to_filter(entry->domain);
}

/* True if it has put a better spelling into *out. */
static bool respell(const char *stored, bool is_domain, struct buf *out)
{
    struct buf bare = { 0 };
    pasted_unwrap(span_of(stored), &bare);
    (is_domain ? suppression_spell_domain : suppression_spell_address)(buf_peek(&bare), out);
    buf_free(&bare);
    return strcmp(buf_text(out), stored) != 0 &&
           (is_domain ? pasted_domain_fault : pasted_address_fault)(buf_peek(out)) == NULL;
}

/* The store matches exactly, so what another program stored as it was pasted must be rewritten. */
static void note_stored(struct suppression entry, struct buf *respelt)
{
    struct buf address = { 0 }, domain = { 0 };
    bool has_new_address = respell(entry.address, false, &address);
    bool has_new_domain = respell(entry.domain, true, &domain);
    if (has_new_address)
        entry.address = buf_text(&address);
    if (has_new_domain)
        entry.domain = buf_text(&domain);
    if (has_new_address || has_new_domain)
        suppression_put(respelt, &entry);
    suppression_note(&entry);
    buf_free(&address);
    buf_free(&domain);
}

/* If it failed, the next reading of the list tries again. */
static void on_respelt(void *arg, enum store_result result, struct wire *reply)
{
    list.respellings--;
}

static void store_respelt(struct span entries)
{
    struct store_op op = { .kind = STORE_ADD_SUPPRESSED, .suppressions = entries };
    list.respellings++;
    store_client_submit(context->writer, &op, REQUEST_TIMES_OUT, on_respelt, &list.respellings);
}

static void walk_on(struct walk *walk);

static void on_slice(void *arg, enum store_result result, struct wire *reply)
{
    struct walk *walk = arg;
    int64_t total = wire_int(reply);
    if (walk->seen == 0 || total < walk->total)
        walk->total = total;
    struct buf respelt = { 0 };
    for (struct suppression entry; suppression_next(reply, &entry); walk->seen++) {
        note_stored(entry, &respelt);
        walk->at = entry.key;
    }
    if (buf_len(&respelt) > 0)
        store_respelt(buf_peek(&respelt));
    buf_free(&respelt);
    walk->running = result == STORE_MORE;
    if (walk->running)
        walk_on(walk);
    else
        walk->ended(result == STORE_DONE);
}

/* The very first slice goes to the writer, ahead of all mail, so a short list delays none. */
static void walk_on(struct walk *walk)
{
    struct store_op op = { .kind = STORE_SUPPRESSED_AFTER, .list_suppressed = { walk->at, SLICE } };
    if (context->opened || walk->seen > 0)
        store_client_submit(context->reader, &op, REQUEST_OPTIONAL, on_slice, walk);
    else
        store_client_submit(context->writer, &op, 0, on_slice, walk);
}

static void walk_start(struct walk *walk, int64_t from_ms, void (*ended)(bool complete))
{
    *walk =
        (struct walk){ ended, true, store_key_at(from_ms), .began_ms = context_now_ms(context) };
    walk_on(walk);
}

/* A walk cannot see entries whose _id is no ObjectId, but the total tells of them. */
static void on_whole_read(bool complete)
{
    if (!complete || list.missed_some)
        return;
    list.trusted = list.whole.seen >= list.whole.total;
    list.whole_due_ms = elapsed_ms() + REREAD_MS + list.whole.seen / REREAD_ENTRIES_PER_MS;
    if (list.recent_from_ms == 0) {
        list.recent_from_ms = list.whole.began_ms;
        list.last_total = list.whole.total;
    }
}

static void read_whole_if_due(void)
{
    if (list.whole.running || elapsed_ms() < list.whole_due_ms)
        return;
    if (list.entries > 2 * list.whole.seen + BLOOM_BITS / 32) {
        memset(&list.filter, 0, sizeof list.filter);
        list.entries = 0;
        list.trusted = false;
    }
    list.missed_some = false;
    walk_start(&list.whole, 0, on_whole_read);
}

/* If the list grew by more than its new keys, somebody has imported old ones. */
static void on_recent_read(bool complete)
{
    if (!complete)
        return;
    if (list.recent.total - list.last_total > list.recent.seen) {
        list.trusted = false;
        list.missed_some = true;
        list.whole_due_ms = 0;
    }
    list.last_total = list.recent.total;
    list.recent_from_ms = list.recent.began_ms;
}

static void on_poll(void *arg)
{
    timer_start(&list.poll, POLL_MS);
    if (!context->opened)
        return;
    read_whole_if_due();
    if (queue_is_shared(&context->config->queue) && list.recent_from_ms != 0 &&
        !list.recent.running)
        walk_start(&list.recent, list.recent_from_ms - LATE_MS, on_recent_read);
}

/* Valid until the next call. */
static struct suppression entry_for(const struct delivery *delivery)
{
    static struct buf address;
    buf_clear(&address);
    suppression_spell_address(span_of(delivery->row.recipient), &address);
    const char *text = buf_text(&address), *at = strrchr(text, '@');
    return (struct suppression){ .address = text, .domain = at != NULL ? at + 1 : "" };
}

static bool is_off_global_list(const struct delivery *delivery)
{
    if (!list.trusted || list.entries == 0)
        return list.trusted;
    struct suppression entry = entry_for(delivery);
    return !may_be_listed(entry.address) && !may_be_listed(entry.domain);
}

bool suppression_is_clear(const struct delivery *delivery)
{
    return is_off_global_list(delivery) && scoped_suppression_is_clear(delivery);
}

/* Only its envelope says whose message it is. */
static void on_loaded(void *delivery)
{
    scoped_suppression_screen(delivery);
}

static void on_matched(void *arg, enum store_result result, struct wire *entries)
{
    struct delivery *delivery = arg;
    struct suppression entry;
    if (result == STORE_UNAVAILABLE)
        delivery->suppressed = SUPPRESSION_UNKNOWN;
    else if (suppression_next(entries, &entry))
        delivery->suppressed = strcmp(entry.address, entry_for(delivery).address) == 0
                                   ? SUPPRESSED_ADDRESS
                                   : SUPPRESSED_DOMAIN;
    delivery_load(delivery, on_loaded);
}

/* The reader may not have seen an entry that was being respelt, so it is asked again. */
static void on_matched_early(void *arg, enum store_result result, struct wire *entries)
{
    struct delivery *delivery = arg;
    if (result == STORE_UNAVAILABLE || wire_more(entries))
        on_matched(delivery, result, entries);
    else
        suppression_screen(delivery, delivery->screened);
}

void suppression_screen(struct delivery *delivery, loop_fn *loaded)
{
    delivery->screened = loaded;
    if (is_off_global_list(delivery)) {
        delivery_load(delivery, on_loaded);
        return;
    }
    struct suppression entry = entry_for(delivery);
    struct store_op op = { .kind = STORE_MATCH_SUPPRESSED,
                           .match_suppressed = { entry.address, entry.domain, .limit = 1 } };
    store_client_submit(context->reader, &op, 0,
                        list.respellings > 0 ? on_matched_early : on_matched, delivery);
}

void suppression_drop(struct delivery *delivery)
{
    if (delivery->suppressed == SUPPRESSED_IN_SCOPE ||
        suppression_is_usual_for(delivery->message->envelope.tenant)) {
        scoped_suppression_refuse(delivery);
        return;
    }
    struct suppression entry = entry_for(delivery);
    const struct log_field fields[] = {
        delivery->suppressed == SUPPRESSED_ADDRESS ? FIELD_TEXT("suppressedAddress", entry.address)
                                                   : FIELD_TEXT("suppressedDomain", entry.domain),
        { 0 },
    };
    outcome_dropped(delivery, "DROP", "Recipient was found from suppression list", fields);
}

void suppression_start(const struct queue_context *queue)
{
    context = queue;
    timer_init(&list.poll, on_poll, NULL);
    read_whole_if_due();
    timer_start(&list.poll, POLL_MS);
    scoped_suppression_start(queue);
}

void suppression_stop(void)
{
    entry_filter_stop();
    timer_stop(&list.poll);
    store_client_cancel(context->writer, &list.whole);
    store_client_cancel(context->reader, &list.whole);
    store_client_cancel(context->reader, &list.recent);
}
