#include "server/queue/mail/compaction.h"

#include "base/loop.h"

enum {
    QUIET_MS = 2000, /* It begins this long after the last removal. */
    REST_FACTOR = 9, /* While mail leaves, it rests this many times as long as it runs. */
};

static struct {
    struct store_client *writer; /* NULL once it has stopped. */
    bool under_way;
    struct timer quiet, rest;
} compaction;

/* A draining backlog frees pages all the time, so a slice would otherwise join its every batch. */
static void on_compacted(void *arg, enum store_result result, struct wire *reply)
{
    compaction.under_way = false;
    if (result != STORE_MORE)
        return;
    int64_t took_ms = wire_more(reply) ? wire_int(reply) : 0;
    timer_start(&compaction.rest, timer_running(&compaction.quiet) ? REST_FACTOR * took_ms : 0);
}

static void compact_slice(void *arg)
{
    if (compaction.under_way)
        return;
    timer_stop(&compaction.rest);
    compaction.under_way = true;
    store_client_submit(compaction.writer, &(struct store_op){ .kind = STORE_COMPACT },
                        REQUEST_OPTIONAL, on_compacted, &compaction);
}

void compaction_run(void)
{
    alloc_give_back();
    compact_slice(NULL);
}

static void on_quiet(void *arg)
{
    compaction_run();
}

void compaction_note_removal(void)
{
    if (compaction.writer != NULL)
        timer_start(&compaction.quiet, QUIET_MS);
}

void compaction_start(struct store_client *writer)
{
    compaction.writer = writer;
    timer_init(&compaction.quiet, on_quiet, NULL);
    timer_init(&compaction.rest, compact_slice, NULL);
}

void compaction_stop(void)
{
    timer_stop(&compaction.quiet);
    timer_stop(&compaction.rest);
    if (compaction.writer != NULL)
        store_client_cancel(compaction.writer, &compaction);
    compaction.writer = NULL;
}
