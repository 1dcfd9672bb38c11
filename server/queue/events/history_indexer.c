#include "server/queue/events/history_indexer.h"

#include "base/loop.h"
#include "server/queue/client/records.h"
#include "server/queue/events/history.h"
#include "server/queue/events/history_terms.h"

#define CLAIM_SHELF HISTORY_INDEX_SHELVES "claims"
#define CLAIM_MS MINUTE_MS

enum { RECORDS_AT_ONCE = 128, RECENT_ENTRIES = 1 << 13 };

struct indexer {
    const struct queue_context *context;
    void (*done)(const struct history_segment *segment);
    int64_t floor_ms; /* Older records are another segment's. */

    struct timer next_slice;
    struct buf page, events, last_key;
    bool last_page;

    struct history_segment segment; /* Its oldest time is that of the last record so far. */
    int64_t expires_ms;
    int64_t bounds[HISTORY_SEGMENT_BLOCKS + 1];
    size_t block;
    int64_t block_work;
    struct buf shards[HISTORY_SHARDS];
    uint64_t recent[RECENT_ENTRIES]; /* Terms with their blocks, to leave most repeats out. */

    size_t storing;
    bool failed;
};

static struct indexer *running;

void history_indexer_stop(void)
{
    if (running == NULL)
        return;
    timer_stop(&running->next_slice);
    store_client_cancel(running->context->reader, running);
    store_client_cancel(running->context->writer, running);
    buf_free(&running->page);
    buf_free(&running->events);
    buf_free(&running->last_key);
    for (size_t i = 0; i < HISTORY_SHARDS; i++)
        buf_free(&running->shards[i]);
    free(running);
    running = NULL;
}

static void finish(struct indexer *indexer, bool stored)
{
    struct history_segment segment = indexer->segment;
    void (*done)(const struct history_segment *) = indexer->done;
    history_indexer_stop();
    done(stored ? &segment : NULL);
}

/* Storing */

static void put(struct indexer *indexer, const char *shelf, struct buf *value,
                request_done_fn *done)
{
    char *key = history_key_before(indexer->segment.period.oldest_ms);
    struct store_record record = { key, indexer->expires_ms, buf_peek(value) };
    record_put(indexer->context->writer, shelf, &record, REQUEST_OPTIONAL, done, indexer);
    buf_free(value);
    free(key);
}

static void on_segment_stored(void *arg, enum store_result result, struct wire *reply)
{
    finish(arg, result == STORE_DONE);
}

static void on_shard_stored(void *arg, enum store_result result, struct wire *reply)
{
    struct indexer *indexer = arg;
    indexer->failed |= result != STORE_DONE;
    if (--indexer->storing > 0)
        return;
    if (indexer->failed) {
        finish(indexer, false);
        return;
    }
    struct buf value = { 0 };
    history_segment_pack(&indexer->segment, &value);
    put(indexer, HISTORY_SEGMENT_SHELF, &value, on_segment_stored);
}

static void store_segment(struct indexer *indexer, bool reached_floor)
{
    if (indexer->segment.record_bytes == 0) {
        finish(indexer, false);
        return;
    }
    if (reached_floor && indexer->floor_ms > 0)
        indexer->segment.period.oldest_ms = indexer->floor_ms;
    indexer->bounds[indexer->block + 1] = indexer->segment.period.oldest_ms;
    indexer->storing = HISTORY_SHARDS;
    for (size_t i = 0; i < HISTORY_SHARDS; i++) {
        struct buf value = { 0 };
        history_shard_pack(indexer->bounds, indexer->block + 1, buf_peek(&indexer->shards[i]),
                           &value);
        indexer->segment.index_bytes += history_bytes_of(buf_peek(&value));
        put(indexer, history_shard_shelf(i).text, &value, on_shard_stored);
    }
}

/* Reading */

static void add_term(void *arg, uint32_t term)
{
    struct indexer *indexer = arg;
    uint64_t *recent = &indexer->recent[term % RECENT_ENTRIES];
    uint64_t this = (uint64_t)(indexer->block + 1) << 32 | term;
    if (*recent == this)
        return;
    *recent = this;
    uint32_t entry = history_shard_entry(term, indexer->block);
    wire_put_raw(&indexer->shards[history_shard_of(term)], &entry, sizeof entry);
}

/* False if the segment is full. Records of one time stay in one block. */
static bool add_record(struct indexer *indexer, const struct store_record *record)
{
    struct history_segment *segment = &indexer->segment;
    int64_t time_ms = history_time_of(record->key);
    if (indexer->block_work >= HISTORY_BLOCK_WORK && time_ms < segment->period.oldest_ms) {
        if (indexer->block + 1 == HISTORY_SEGMENT_BLOCKS)
            return false;
        indexer->bounds[++indexer->block] = segment->period.oldest_ms;
        indexer->block_work = 0;
    }
    segment->period.oldest_ms = time_ms;
    segment->record_bytes += history_bytes_of(record->value);
    indexer->expires_ms = greater(indexer->expires_ms, record->expires_ms);
    indexer->block_work += history_work_of(record->value);
    buf_clear(&indexer->events);
    history_unpack(record->value, &indexer->events);
    struct span rest = buf_peek(&indexer->events);
    for (struct span event; history_next_event(&rest, &event);)
        history_terms_visit(event, add_term, indexer);
    return true;
}

static void on_page(void *arg, enum store_result result, struct wire *records)
{
    struct indexer *indexer = arg;
    if (result == STORE_UNAVAILABLE) {
        finish(indexer, false);
        return;
    }
    indexer->last_page = result != STORE_MORE;
    buf_append(&indexer->page, records->rest);
    timer_start(&indexer->next_slice, 0);
}

static void read_page(struct indexer *indexer)
{
    buf_clear(&indexer->page);
    records_after(indexer->context->reader, HISTORY_SHELF, buf_text(&indexer->last_key),
                  RECORDS_AT_ONCE, REQUEST_OPTIONAL, on_page, indexer);
}

static void take_slice(void *arg)
{
    struct indexer *indexer = arg;
    struct wire records = { .rest = buf_peek(&indexer->page) };
    struct store_record record;
    for (int64_t work = 0; work < HISTORY_BLOCK_WORK && store_record_next(&records, &record);) {
        bool reached_floor = history_time_of(record.key) < indexer->floor_ms;
        if (reached_floor || !add_record(indexer, &record)) {
            store_segment(indexer, reached_floor);
            return;
        }
        work += history_work_of(record.value);
        buf_clear(&indexer->last_key);
        buf_append_text(&indexer->last_key, record.key);
    }
    buf_consume(&indexer->page, buf_len(&indexer->page) - records.rest.len);
    if (wire_more(&records))
        timer_start(&indexer->next_slice, 0);
    else if (indexer->last_page)
        store_segment(indexer, true);
    else
        read_page(indexer);
}

static void on_claimed(void *arg, enum store_result result, struct wire *holder)
{
    struct indexer *indexer = arg;
    if (result == STORE_DONE &&
        span_equal(holder->rest, span_of(indexer->context->config->queue.instance_id)))
        read_page(indexer);
    else
        finish(indexer, false);
}

void history_indexer_run(const struct queue_context *queue, struct history_period period,
                         void (*done)(const struct history_segment *segment))
{
    struct indexer *indexer = running = xcalloc(1, sizeof *indexer);
    indexer->context = queue;
    indexer->done = done;
    indexer->floor_ms = period.oldest_ms;
    indexer->segment.period.newest_ms = period.newest_ms;
    indexer->bounds[0] = period.newest_ms + 1;
    timer_init(&indexer->next_slice, take_slice, indexer);
    char *first = history_key_before(period.newest_ms);
    char *floor = history_key_before(period.oldest_ms);
    buf_append_text(&indexer->last_key, first);
    struct span node = span_of(queue->config->queue.instance_id);
    struct store_record claim = { floor, context_now_ms(queue) + CLAIM_MS, node };
    record_swap(queue->writer, CLAIM_SHELF, &claim, node, REQUEST_OPTIONAL, on_claimed, indexer);
    free(first);
    free(floor);
}
