#include "server/store/worker.h"

#include "base/loop.h"
#include "base/memo.h"
#include "server/config/store_choice.h"
#include "server/ipc/control.h"
#include "server/ipc/fence.h"
#include "server/ipc/store_frames.h"
#include "server/jail/jail.h"

struct worker {
    struct store *store;
    struct channel *queue;
    struct store_op ops[WORKER_BATCH_OPS];
};

/* Damage that stays is met again and again, and is logged once in this time. */
#define DAMAGE_QUIET_MS (10 * MINUTE_MS)

static struct memo logged_damage;

static void log_damage(enum damage_fate fate, const char *id, const char *cause)
{
    char *key = xasprintf("%s %s", id, cause);
    if (memo_get(&logged_damage, span_of(key)) != NULL) {
        free(key);
        return;
    }
    memo_put(&logged_damage, span_of(key), key, DAMAGE_QUIET_MS);
    log_event(fate == DAMAGE_MENDED ? LEVEL_WARN : LEVEL_ERROR,
              fate == DAMAGE_MENDED ? "QUEUE_MENDED" : "QUEUE_DAMAGED",
              FIELD_TEXT("id", null_if_empty(id)), FIELD_TEXT("cause", cause));
}

static bool on_batch(void *arg, unsigned type, struct wire *payload)
{
    struct worker *worker = arg;
    size_t count;
    if (type != WORKER_BATCH || !worker_read_batch(payload, worker->ops, &count))
        return false;
    struct worker_health health = { .error = store_run(worker->store, worker->ops, count) };
    health.clock_offset_ms = store_clock_offset_ms(worker->store);
    worker_send_results(worker->queue, health, worker->ops, count);
    for (size_t i = 0; i < count; i++)
        buf_free(&worker->ops[i].reply);
    channel_finish(worker->queue, SECOND_MS);
    store_tidy(worker->store);
    if (health.error != NULL && !child_closing() && jail_is_outdated()) {
        log_warn("a file that the store needs has been replaced, so a new process takes over");
        loop_stop();
    }
    return true;
}

/* In a drain the queue closes first, and the master's order to finish follows. */
static void on_queue_closed(void *arg)
{
    if (child_closing())
        return;
    log_error("QUEUE_CONNECTION_CLOSED the queue process is gone");
    loop_stop();
}

static void on_finish(void *arg)
{
    loop_stop();
}

int store_worker_main(const struct role_setup *setup)
{
    static const struct child_events child_events = { .finish = on_finish };
    static const struct channel_events queue_events = { on_batch, on_queue_closed };
    struct worker *worker = xcalloc(1, sizeof *worker);
    memo_init(&logged_damage, free);
    child_listen(setup->control_fd, &child_events, worker);

    struct store_settings settings = queue_store_settings(&setup->config->queue);
    settings.writer = setup->writer;
    settings.may_write = fence_allows_delivery;
    settings.on_damage = log_damage;
    struct buf error = { 0 };
    worker->store = store_open(&settings, &error);
    int status = worker->store != NULL ? EXIT_SUCCESS : EXIT_FAILURE;
    if (worker->store != NULL) {
        worker->queue = frame_channel_new(setup->queue_fd, ROLE_QUEUE, &queue_events, worker);
        child_ready();
        loop_run();
    } else {
        child_report_failure("cannot open the queue: %s", buf_text(&error));
    }

    channel_free(&worker->queue);
    store_close(&worker->store);
    memo_free(&logged_damage);
    buf_free(&error);
    free(worker);
    return status;
}
