#include "server/queue/client/shared_record.h"

#include "base/loop.h"
#include "base/random.h"
#include "server/queue/client/records.h"

#define WRITERS "writers" /* By node: the stamp of its last change. */

enum { ROUND_MS = 1000, RECORDS_IN_A_ROUND = 100, WRITERS_LIMIT = 64 };

static TAILQ_HEAD(, shared_record) waiting = TAILQ_HEAD_INITIALIZER(waiting);
static struct timer round_timer;
static size_t storing;

static json_t *object_in(struct span text)
{
    json_t *value = json_read(text, NULL);
    if (json_is_object(value))
        return value;
    json_decref(value);
    return json_object();
}

static void on_swapped(void *arg, enum store_result result, struct wire *reply);

/* Takes over the value, which is what was last seen. */
static void propose(struct shared_record *record, json_t *value)
{
    const struct queue_context *context = record->context;
    const json_t *writers = json_object_get(value, WRITERS);
    if (!json_is_object(writers) || json_object_size(writers) > WRITERS_LIMIT)
        json_object_set_new(value, WRITERS, json_object());
    json_set_int(json_object_get(value, WRITERS), context->config->queue.instance_id,
                 record->stamp);
    record->kind->apply(record, value);
    struct buf text = { 0 };
    json_write(value, &text);
    record_swap(context->writer, record->kind->shelf,
                &(struct store_record){ record->key, context_now_ms(context) + record->keep_ms,
                                        buf_peek(&text) },
                buf_peek(&record->seen), 0, on_swapped, record);
    buf_free(&text);
    json_decref(value);
}

static void on_swapped(void *arg, enum store_result result, struct wire *reply)
{
    struct shared_record *record = arg;
    const char *self = record->context->config->queue.instance_id;
    buf_clear(&record->seen);
    buf_append(&record->seen, reply->rest);
    json_t *value = result == STORE_DONE ? object_in(reply->rest) : NULL;
    if (value != NULL && json_get_int(json_object_get(value, WRITERS), self) != record->stamp) {
        propose(record, value);
        return;
    }
    bool again = record->wanted_now;
    record->stamp = 0;
    storing--;
    record->kind->stored(record, value);
    json_decref(value);
    if (again && record->wanted_now)
        shared_record_store(record);
}

/* A stamp fits a double, and is unlikely to be one of an earlier run's. */
static int64_t next_stamp(void)
{
    static int64_t last;
    if (last == 0)
        last = (int64_t)random_below(UINT32_MAX) << 20;
    return ++last;
}

void shared_record_store(struct shared_record *record)
{
    if (record->listed)
        TAILQ_REMOVE(&waiting, record, link);
    record->listed = false;
    record->wanted_now = record->stamp != 0;
    if (record->wanted_now)
        return;
    record->stamp = next_stamp();
    storing++;
    record->kind->begin(record);
    propose(record, object_in(buf_peek(&record->seen)));
}

void shared_records_hurry(size_t most)
{
    for (; most > 0 && !TAILQ_EMPTY(&waiting); most--)
        shared_record_store(TAILQ_FIRST(&waiting));
}

static void on_round(void *arg)
{
    if (storing < RECORDS_IN_A_ROUND)
        shared_records_hurry(RECORDS_IN_A_ROUND);
    if (!TAILQ_EMPTY(&waiting))
        timer_start(&round_timer, ROUND_MS);
}

void shared_record_store_soon(struct shared_record *record)
{
    if (record->listed || record->wanted_now)
        return;
    record->listed = true;
    TAILQ_INSERT_TAIL(&waiting, record, link);
    if (timer_running(&round_timer))
        return;
    timer_init(&round_timer, on_round, NULL);
    timer_start(&round_timer, ROUND_MS);
}

bool shared_record_is_idle(const struct shared_record *record)
{
    return record->stamp == 0 && !record->wanted_now && !record->listed;
}

void shared_record_end(struct shared_record *record)
{
    buf_free(&record->seen);
}

bool shared_records_are_storing(void)
{
    return storing > 0;
}
