#include "server/queue/events/history_upkeep.h"

#include <string.h>

#include "base/loop.h"
#include "server/queue/client/records.h"
#include "server/queue/events/history.h"
#include "server/queue/events/history_indexer.h"
#include "server/system/queue_disk.h"
#include "shutdown/child.h"

#define SOON_MS SECOND_MS
#define QUIET_MS (10 * MINUTE_MS)

enum {
    SEGMENTS_AT_ONCE = 2000,
    RECORDS_AT_ONCE = 200,
    PASSES_FOR_EACH_FILL = 8,
    DISK_SHARE = 4, /* On a small disk, the mail needs the rest. */
    /* Less would make a segment that is not worth its shards, and is soon searched without. */
    LEAST_INDEXED_WORK = 64 * HISTORY_BLOCK_WORK,
    WORK_BETWEEN_PASSES = 2 * LEAST_INDEXED_WORK,
};

static const struct queue_context *context;
static struct timer next_pass;
static int64_t disk_share = INT64_MAX;
static int64_t written_bytes, written_work; /* Since the last pass began. */
static int64_t clock_lead_ms;               /* Of history_upkeep_clock_ms() over elapsed_ms(). */

static struct pass {
    bool running, may_index;
    int64_t began_ms, pause_ms; /* The pause is the one that follows it. */
    struct buf segments;        /* Each a history_segment, newest first. */
    size_t next_segment;
    int64_t clock_lead_ms; /* Of began_ms over elapsed_ms(). */
    struct buf doomed;     /* The oldest time of each segment that is to go. */

    int64_t time_ms, kept_bytes; /* What is newer has been counted, and came to so much. */
    int64_t floor_ms;            /* From time_ms to there, records are read one by one. */
    int64_t read_bytes, settled_bytes, read_work, settled_work; /* Of those. */
    int64_t kept_to_ms;                                         /* No older record has been kept. */
    bool dropping;
    struct buf last_key;
    bool last_page;
} pass;

static void walk(void);
static void read_records(void);

static void end_pass(int64_t pause_ms)
{
    timer_start(&next_pass, lesser(pass.pause_ms, pause_ms));
    buf_free(&pass.segments);
    buf_free(&pass.doomed);
    buf_free(&pass.last_key);
    pass.running = false;
}

/* Ends the pass if the store has failed, or if a drain would have to wait for it. */
static bool gives_up(enum store_result result)
{
    bool over = (result != STORE_DONE && result != STORE_MORE) || child_closing();
    if (over)
        end_pass(HISTORY_SETTLED_MS);
    return over;
}

static void run_again_within(int64_t pause_ms)
{
    if (pass.running)
        pass.pause_ms = lesser(pass.pause_ms, pause_ms);
    else
        timer_start(&next_pass, pause_ms);
}

static bool peek_segment(struct history_segment *segment)
{
    struct span rest = span_skip(buf_peek(&pass.segments), pass.next_segment * sizeof *segment);
    if (rest.len > 0)
        memcpy(segment, rest.ptr, sizeof *segment);
    return rest.len > 0;
}

static int64_t most_bytes(void)
{
    return lesser(context->config->events.history_size, disk_share);
}

static bool is_beyond_bounds(int64_t bytes, int64_t time_ms)
{
    return pass.kept_bytes + bytes > most_bytes() ||
           time_ms + HISTORY_RECORD_MS < pass.began_ms - context->config->events.history_age_ms;
}

/* Dropping segments */

static void drop_next_segment(void *arg, enum store_result result, struct wire *reply)
{
    if (gives_up(result))
        return;
    if (buf_len(&pass.doomed) == 0) {
        end_pass(QUIET_MS);
        return;
    }
    int64_t oldest_ms;
    memcpy(&oldest_ms, buf_peek(&pass.doomed).ptr, sizeof oldest_ms);
    buf_consume(&pass.doomed, sizeof oldest_ms);
    char *key = history_key_before(oldest_ms);
    for (size_t i = 0; i < HISTORY_SHARDS; i++)
        record_drop(context->writer, history_shard_shelf(i).text, key, REQUEST_OPTIONAL, NULL,
                    NULL);
    record_drop(context->writer, HISTORY_SEGMENT_SHELF, key, REQUEST_OPTIONAL, drop_next_segment,
                &pass);
    free(key);
}

static void doom(const struct history_segment *segment)
{
    wire_put_raw(&pass.doomed, &segment->period.oldest_ms, sizeof segment->period.oldest_ms);
}

static void drop_emptied_segments(void)
{
    for (struct history_segment segment; peek_segment(&segment); pass.next_segment++)
        if (segment.period.newest_ms < pass.kept_to_ms)
            doom(&segment);
    drop_next_segment(NULL, STORE_DONE, NULL);
}

/* Walking from the newest to the oldest */

static void read_records_down_to(int64_t floor_ms)
{
    pass.floor_ms = floor_ms;
    pass.kept_to_ms = pass.time_ms + 1;
    pass.read_bytes = pass.settled_bytes = pass.read_work = pass.settled_work = 0;
    char *key = history_key_before(pass.time_ms);
    buf_clear(&pass.last_key);
    buf_append_text(&pass.last_key, key);
    free(key);
    read_records();
}

/* False if a bound falls within it. Its records, and all older ones, are then being read. */
static bool count_segment(const struct history_segment *segment)
{
    pass.kept_bytes += segment->index_bytes;
    if (is_beyond_bounds(segment->record_bytes, segment->period.oldest_ms)) {
        /* Under a small bound, its index would leave no room for even the newest records. */
        if (segment->index_bytes > most_bytes() / 2) {
            pass.kept_bytes -= segment->index_bytes;
            doom(segment);
        }
        pass.may_index = false;
        read_records_down_to(0);
        return false;
    }
    pass.kept_bytes += segment->record_bytes;
    pass.time_ms = lesser(pass.time_ms, segment->period.oldest_ms - 1);
    return true;
}

static void on_indexed(const struct history_segment *segment)
{
    if (segment == NULL) {
        pass.may_index = false;
        run_again_within(HISTORY_SETTLED_MS);
        walk();
        return;
    }
    pass.kept_bytes += pass.read_bytes - pass.settled_bytes;
    pass.time_ms = segment->period.newest_ms;
    if (count_segment(segment))
        walk();
}

static void after_page(void *arg, enum store_result result, struct wire *reply)
{
    if (gives_up(result))
        return;
    if (!pass.last_page) {
        read_records();
    } else if (pass.floor_ms == 0) {
        drop_emptied_segments();
    } else {
        pass.kept_bytes += pass.read_bytes;
        pass.time_ms = pass.floor_ms - 1;
        walk();
    }
}

static void count_record(const struct store_record *record, int64_t time_ms)
{
    int64_t bytes = history_bytes_of(record->value), work = history_work_of(record->value);
    pass.read_bytes += bytes;
    pass.read_work += work;
    if (time_ms <= pass.began_ms - HISTORY_SETTLED_MS) {
        pass.settled_bytes += bytes;
        pass.settled_work += work;
    } else if (pass.read_work >= LEAST_INDEXED_WORK / 2) {
        run_again_within(HISTORY_SETTLED_MS);
    }
    if (is_beyond_bounds(pass.read_bytes, time_ms)) {
        pass.dropping = true;
        pass.floor_ms = 0;
        pass.may_index = false;
    } else {
        pass.kept_to_ms = time_ms;
    }
}

/* Only the newest records can wait for more to join them. */
static bool is_worth_indexing(void)
{
    return pass.may_index &&
           pass.settled_work >= (pass.time_ms == HISTORY_END_MS ? LEAST_INDEXED_WORK : 1);
}

static void on_records(void *arg, enum store_result result, struct wire *records)
{
    if (gives_up(result))
        return;
    pass.last_page = result != STORE_MORE;
    for (struct store_record record; store_record_next(records, &record);) {
        int64_t time_ms = history_time_of(record.key);
        if (time_ms < pass.floor_ms) {
            pass.last_page = true;
            break;
        }
        if (!pass.dropping)
            count_record(&record, time_ms);
        if (is_worth_indexing()) {
            int64_t newest_ms = lesser(pass.time_ms, pass.began_ms - HISTORY_SETTLED_MS);
            history_indexer_run(context, (struct history_period){ newest_ms, pass.floor_ms },
                                on_indexed);
            return;
        }
        /* The next page waits for this one's drops. */
        if (pass.dropping)
            record_drop(context->writer, HISTORY_SHELF, record.key, REQUEST_OPTIONAL,
                        wire_more(records) ? NULL : after_page, &pass);
        buf_clear(&pass.last_key);
        buf_append_text(&pass.last_key, record.key);
        if (pass.dropping && !wire_more(records))
            return;
    }
    after_page(NULL, STORE_DONE, NULL);
}

static void read_records(void)
{
    records_after(context->reader, HISTORY_SHELF, buf_text(&pass.last_key), RECORDS_AT_ONCE,
                  REQUEST_OPTIONAL, on_records, &pass);
}

static void walk(void)
{
    for (struct history_segment segment; peek_segment(&segment); pass.next_segment++) {
        if (segment.period.newest_ms < pass.time_ms) {
            read_records_down_to(segment.period.newest_ms + 1);
            return;
        }
        /* A node that stood still beyond its claim may have indexed the same records again. */
        if (segment.period.oldest_ms <= pass.time_ms && !count_segment(&segment))
            return;
    }
    read_records_down_to(0);
}

static void on_segments(void *arg, enum store_result result, struct wire *records)
{
    if (gives_up(result))
        return;
    const char *last = NULL;
    for (struct store_record record; store_record_next(records, &record); last = record.key) {
        struct history_segment segment = history_segment_of(&record);
        wire_put_raw(&pass.segments, &segment, sizeof segment);
        /* The clock has been set back, and new records would hide behind this segment. */
        if (segment.period.newest_ms > context_now_ms(context) - HISTORY_LATE_MS)
            doom(&segment);
    }
    if (result == STORE_MORE && last != NULL) {
        records_after(context->reader, HISTORY_SEGMENT_SHELF, last, SEGMENTS_AT_ONCE,
                      REQUEST_OPTIONAL, on_segments, &pass);
    } else if (buf_len(&pass.doomed) > 0) {
        run_again_within(SOON_MS);
        drop_next_segment(NULL, STORE_DONE, NULL);
    } else {
        clock_lead_ms = pass.clock_lead_ms;
        walk();
    }
}

static void begin_pass(void *arg)
{
    if (!context->config->events.history || child_closing())
        return;
    if (!context->opened) {
        timer_start(&next_pass, SOON_MS);
        return;
    }
    written_bytes = written_work = 0;
    disk_share = queue_disk_size() / DISK_SHARE;
    pass = (struct pass){ .running = true,
                          .may_index = true,
                          .began_ms = context_now_ms(context),
                          .clock_lead_ms = context_now_ms(context) - elapsed_ms(),
                          .pause_ms = QUIET_MS,
                          .time_ms = HISTORY_END_MS };
    records_from(context->reader, HISTORY_SEGMENT_SHELF, "", SEGMENTS_AT_ONCE, REQUEST_OPTIONAL,
                 on_segments, &pass);
}

void history_upkeep_note(int64_t bytes, int64_t work)
{
    written_bytes += bytes;
    written_work += work;
    if (written_bytes > most_bytes() / PASSES_FOR_EACH_FILL || written_work > WORK_BETWEEN_PASSES)
        run_again_within(0);
}

int64_t history_upkeep_clock_ms(void)
{
    clock_lead_ms = greater(clock_lead_ms, context_now_ms(context) - elapsed_ms());
    return elapsed_ms() + clock_lead_ms;
}

void history_upkeep_soon(void)
{
    run_again_within(SOON_MS);
}

void history_upkeep_start(const struct queue_context *queue)
{
    context = queue;
    timer_init(&next_pass, begin_pass, NULL);
    history_upkeep_soon();
}

void history_upkeep_stop(void)
{
    history_indexer_stop();
    store_client_cancel(context->reader, &pass);
    store_client_cancel(context->writer, &pass);
    end_pass(QUIET_MS);
    timer_stop(&next_pass);
}
