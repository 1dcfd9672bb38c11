#include "server/queue/suppress/filter.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/bloom.h"
#include "base/clock.h"
#include "base/loop.h"
#include "base/random.h"
#include "server/config/store_choice.h"
#include "server/queue/client/records.h"
#include "server/queue/suppress/entries.h"
#include "server/queue/tenant/journal.h"

/* Each key begins with the time, and each value is hashes in decimal. */
#define NEWS_SHELF "suppressed-news"
#define TIME_FORMAT "%016" PRId64
#define NEWS_LIFETIME_MS (10 * MINUTE_MS)
#define REREAD_MS (60 * MINUTE_MS)

enum {
    SLICE = 1000,
    NEWS_SLICE = 20,
    POLL_MS = 1000,
    LATE_MS = 2 * ENTRY_PROMPT_MS, /* How long after its time news may still be stored. */
    STALE_MS = 5000,
    DROPS_LIMIT = 5000,
};

struct walk {
    bool running;
    int64_t began_ms; /* By the store's clock. */
};

static const struct queue_context *context;
static struct bloom bloom;
static struct {
    bool has_entries, complete;
    struct walk whole, news;
    int64_t whole_due_ms;
    int64_t heard_until_ms; /* The filter has all that was stored before this time. */
    int drops;              /* Under way. */
    struct timer poll;
} filter;

static void note(uint64_t hash)
{
    bloom_add(&bloom, hash);
    filter.has_entries = true;
}

static bool is_shared(void)
{
    return queue_is_shared(&context->config->queue);
}

bool entry_filter_is_empty(void)
{
    return filter.complete && !filter.has_entries;
}

bool entry_filter_clears(uint64_t hash)
{
    return filter.complete && !bloom_may_have(&bloom, hash) &&
           (!is_shared() || context_now_ms(context) - filter.heard_until_ms < STALE_MS);
}

void entry_filter_announce(const uint64_t *hashes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        note(hashes[i]);
    if (!is_shared())
        return;
    struct buf value = { 0 };
    for (size_t i = 0; i < count; i++)
        buf_printf(&value, "%" PRIu64 " ", hashes[i]);
    int64_t now = context_now_ms(context);
    uint64_t salt;
    random_bytes(&salt, sizeof salt);
    char key[48];
    snprintf(key, sizeof key, TIME_FORMAT " %" PRIx64, now, salt);
    record_put(context->writer, NEWS_SHELF,
               &(struct store_record){ key, now + NEWS_LIFETIME_MS, buf_peek(&value) },
               REQUEST_TIMES_OUT, NULL, NULL);
    buf_free(&value);
}

static void on_dropped(void *arg, enum store_result result, struct wire *reply)
{
    filter.drops--;
}

/* A young entry's tenant may be one that this node is yet to hear of. */
static bool is_of_deleted_tenant(const struct store_record *record)
{
    struct span key = span_of(record->key);
    return !owner_exists(span_cut(&key, '\t')) && tenants_are_current() &&
           context_now_ms(context) - entry_stored_ms(record) > REREAD_MS;
}

static void on_entries(void *walk, enum store_result result, struct wire *reply)
{
    const char *last = NULL;
    for (struct store_record record; store_record_next(reply, &record); last = record.key) {
        if (filter.drops < DROPS_LIMIT && is_of_deleted_tenant(&record)) {
            filter.drops++;
            record_drop(context->writer, ENTRY_SHELF, record.key, REQUEST_TIMES_OUT, on_dropped,
                        &filter.drops);
        } else {
            note(entry_hash(span_of(record.key)));
        }
    }
    filter.whole.running = result == STORE_MORE && last != NULL;
    if (filter.whole.running) {
        records_after(context->reader, ENTRY_SHELF, last, SLICE, REQUEST_OPTIONAL, on_entries,
                      walk);
    } else if (result == STORE_DONE) {
        filter.complete = true;
        filter.whole_due_ms = elapsed_ms() + REREAD_MS;
    }
}

static void on_news(void *walk, enum store_result result, struct wire *reply)
{
    const char *last = NULL;
    uint64_t hash;
    for (struct store_record record; store_record_next(reply, &record); last = record.key)
        while (span_to_u64(span_cut(&record.value, ' '), &hash))
            note(hash);
    filter.news.running = result == STORE_MORE && last != NULL;
    if (filter.news.running)
        records_after(context->reader, NEWS_SHELF, last, NEWS_SLICE, REQUEST_OPTIONAL, on_news,
                      walk);
    else if (result == STORE_DONE)
        filter.heard_until_ms = filter.news.began_ms;
}

static void read_whole(struct store_client *client, unsigned flags)
{
    filter.whole = (struct walk){ true, context_now_ms(context) };
    if (!filter.complete)
        filter.heard_until_ms = filter.whole.began_ms;
    records_from(client, ENTRY_SHELF, "", SLICE, flags, on_entries, &filter.whole);
}

static void read_news(void)
{
    char from[24];
    filter.news = (struct walk){ true, context_now_ms(context) };
    /* At the start, the time is this machine's, which may be ahead of the store's. */
    snprintf(from, sizeof from, TIME_FORMAT,
             lesser(filter.heard_until_ms, filter.news.began_ms) - LATE_MS);
    records_from(context->reader, NEWS_SHELF, from, NEWS_SLICE, REQUEST_OPTIONAL, on_news,
                 &filter.news);
}

static void on_poll(void *arg)
{
    timer_start(&filter.poll, POLL_MS);
    if (!context->opened)
        return;
    /* News that this node has not heard may have expired. */
    if (is_shared() && context_now_ms(context) - filter.heard_until_ms > NEWS_LIFETIME_MS / 2) {
        store_client_cancel(context->reader, &filter.whole);
        filter.complete = filter.whole.running = false;
    }
    if (!filter.whole.running && (!filter.complete || elapsed_ms() >= filter.whole_due_ms))
        read_whole(context->reader, REQUEST_OPTIONAL);
    if (is_shared() && !filter.news.running)
        read_news();
}

/* The first slice goes to the writer, ahead of all mail, so that a short list delays none. */
void entry_filter_start(const struct queue_context *queue)
{
    context = queue;
    timer_init(&filter.poll, on_poll, NULL);
    timer_start(&filter.poll, POLL_MS);
    read_whole(context->writer, 0);
}

void entry_filter_stop(void)
{
    timer_stop(&filter.poll);
    store_client_cancel(context->writer, &filter.whole);
    store_client_cancel(context->writer, &filter.drops);
    store_client_cancel(context->reader, &filter.whole);
    store_client_cancel(context->reader, &filter.news);
}
