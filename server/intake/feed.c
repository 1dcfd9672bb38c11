#include "server/intake/feed.h"

#include <assert.h>

enum { HELD_LIMIT = 64 << 10 };

static struct index feeds_by_envelope;

void reader_open(struct reader *reader, const struct hook_turn *turn,
                 const struct reader_events *events)
{
    uintptr_t key = (uintptr_t)turn->arguments.values[0];
    struct feed *feed = index_find(&feeds_by_envelope, KEY_OF(key));
    assert(feed != NULL && feed->state == FEED_HOLDING);
    *reader = (struct reader){ .feed = feed, .events = events, .findings = feed->findings };
    LIST_INSERT_HEAD(&feed->readers, reader, link);
}

void reader_set_full(struct reader *reader, bool full)
{
    if (reader->full && !full)
        task_schedule(reader->feed->changed);
    reader->full = full;
}

void reader_close(struct reader *reader, const struct hook_result *result)
{
    struct feed *feed = reader->feed;
    LIST_REMOVE(reader, link);
    if (result != NULL && feed->result.verdict == HOOK_PASSED)
        feed->result = *result;
    task_schedule(feed->changed);
}

void feed_open(struct feed *feed, const json_t *envelope, struct task *changed)
{
    *feed = (struct feed){ .state = FEED_HOLDING,
                           .findings = json_object(),
                           .key = (uintptr_t)envelope,
                           .changed = changed };
    index_add(&feeds_by_envelope, &feed->entry, KEY_OF(feed->key), feed);
}

void feed_write(struct feed *feed, struct span bytes)
{
    if (feed->state == FEED_HOLDING)
        buf_append(&feed->held, bytes);
    if (feed->state != FEED_FLOWING || bytes.len == 0)
        return;
    for (struct reader *reader = LIST_FIRST(&feed->readers), *next; reader != NULL; reader = next) {
        next = LIST_NEXT(reader, link);
        reader->events->read(reader, bytes);
    }
}

void feed_end(struct feed *feed)
{
    feed->ended = true;
    if (feed->state != FEED_FLOWING)
        return;
    for (struct reader *reader = LIST_FIRST(&feed->readers), *next; reader != NULL; reader = next) {
        next = LIST_NEXT(reader, link);
        reader->events->end(reader);
    }
}

void feed_flow(struct feed *feed)
{
    if (feed->state != FEED_HOLDING)
        return;
    feed->state = FEED_FLOWING;
    feed_write(feed, buf_peek(&feed->held));
    buf_free(&feed->held);
    if (feed->ended)
        feed_end(feed);
}

bool feed_congested(const struct feed *feed)
{
    const struct reader *reader;
    LIST_FOREACH (reader, &feed->readers, link)
        if (reader->full)
            return true;
    return buf_len(&feed->held) >= HELD_LIMIT;
}

bool feed_has_readers(const struct feed *feed)
{
    return !LIST_EMPTY(&feed->readers);
}

void feed_close(struct feed *feed)
{
    if (feed->state == FEED_CLOSED)
        return;
    feed->state = FEED_CLOSED;
    for (struct reader *reader = LIST_FIRST(&feed->readers), *next; reader != NULL; reader = next) {
        next = LIST_NEXT(reader, link);
        LIST_REMOVE(reader, link);
        reader->events->cancel(reader);
    }
    index_remove(&feeds_by_envelope, &feed->entry);
    json_decref(feed->findings);
    buf_free(&feed->held);
}
