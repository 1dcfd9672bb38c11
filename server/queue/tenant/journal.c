#include "server/queue/tenant/journal.h"

#include <assert.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "server/config/store_choice.h"
#include "server/queue/client/records.h"
#include "server/queue/tenant/sweeper.h"

enum {
    POLL_MS = 500,
    CURRENT_FOR_MS = 3000,
    PAGE = 2000, /* Applying these stalls the loop for some 30 ms. */
    WATCHERS_LIMIT = 8,
};

struct waiter {
    STAILQ_ENTRY(waiter) link;
    void (*then)(void *arg);
    void *arg;
};

static const struct queue_context *context;
static void (*watchers[WATCHERS_LIMIT])(const char *name);
static STAILQ_HEAD(, waiter) waiters = STAILQ_HEAD_INITIALIZER(waiters);
static STAILQ_HEAD(, tenant_edit) edits = STAILQ_HEAD_INITIALIZER(edits);

/* One request is with the store at a time, so changes cannot be applied out of order. */
static struct {
    int64_t serial;   /* Of the last change that was applied. */
    int64_t heard_ms; /* The registry was whole at this time. */
    bool loaded, busy, stopped;
    bool unsure;   /* A change may have been stored without our knowing. */
    bool for_edit; /* The listing under way was begun after the first edit was submitted. */
    struct buf written;
    struct timer poll, patience, overdue;
} journal;

static void advance(void);

/* An embedded store has no other writer. */
static bool is_shared(void)
{
    return queue_is_shared(&context->config->queue);
}

bool tenants_are_loaded(void)
{
    return journal.loaded;
}

bool tenants_are_current(void)
{
    return journal.loaded && (!is_shared() || elapsed_ms() - journal.heard_ms < CURRENT_FOR_MS);
}

void tenants_watch(void (*changed)(const char *name))
{
    size_t place = 0;
    while (place < WATCHERS_LIMIT && watchers[place] != NULL)
        place++;
    assert(place < WATCHERS_LIMIT);
    watchers[place] = changed;
}

static void tell_watchers(const char *name)
{
    for (size_t i = 0; journal.loaded && i < WATCHERS_LIMIT && watchers[i] != NULL; i++)
        watchers[i](name);
}

static void finish_edit(enum edit_outcome outcome)
{
    struct tenant_edit *edit = STAILQ_FIRST(&edits);
    STAILQ_REMOVE_HEAD(&edits, link);
    edit->done(edit, outcome);
}

static void release_waiters(void *arg)
{
    STAILQ_HEAD(, waiter) released = STAILQ_HEAD_INITIALIZER(released);
    STAILQ_CONCAT(&released, &waiters);
    timer_stop(&journal.patience);
    for (struct waiter *waiter; (waiter = STAILQ_FIRST(&released)) != NULL; free(waiter)) {
        STAILQ_REMOVE_HEAD(&released, link);
        waiter->then(waiter->arg);
    }
}

void tenants_await(void (*then)(void *arg), void *arg)
{
    if (journal.loaded || store_client_down(context->writer)) {
        then(arg);
        return;
    }
    struct waiter *waiter = xmalloc(sizeof *waiter);
    *waiter = (struct waiter){ .then = then, .arg = arg };
    STAILQ_INSERT_TAIL(&waiters, waiter, link);
    if (!timer_running(&journal.patience))
        timer_start(&journal.patience, context->config->queue.store_timeout_ms);
}

static void apply(int64_t serial, struct span text)
{
    static const struct registry_events events = { sweeper_add_change, sweeper_add_key,
                                                   tell_watchers };
    json_t *change = json_read(text, NULL);
    journal.serial = serial;
    sweeper_note_change(serial, json_get_int(change, "at"));
    if (!registry_apply(serial, change, text, &events))
        log_error("change %" PRId64 " of the tenants is not understood, and is ignored", serial);
    json_decref(change);
}

/* Only the node that made a change logs it. */
static void log_change(struct span text)
{
    json_t *change = json_read(text, NULL);
    log_event(LEVEL_INFO, "TENANT_CHANGED", FIELD_TEXT("tenant", text_in(change, "tenant")),
              FIELD_TEXT(text_in(change, "kind"), json_get_text(change, "name")),
              FIELD_IF(json_object_get(change, "value") == NULL, FIELD_BOOL("deleted", true)));
    json_decref(change);
}

/* The first edit cannot be taken back, but those that wait behind it can. */
static void on_overdue(void *arg)
{
    for (struct tenant_edit *edit; (edit = STAILQ_NEXT(STAILQ_FIRST(&edits), link)) != NULL;) {
        STAILQ_REMOVE(&edits, edit, tenant_edit, link);
        edit->done(edit, EDIT_STORE_AWAY);
    }
    timer_start(&journal.overdue, context->config->queue.store_timeout_ms);
}

static void on_written(void *arg, enum store_result result, struct wire *reply)
{
    timer_stop(&journal.overdue);
    if (result == STORE_DONE)
        apply(journal.serial + 1, reply->rest);
    if (result != STORE_DONE) {
        journal.unsure = true;
        finish_edit(EDIT_STORE_AWAY);
    } else if (span_equal(reply->rest, buf_peek(&journal.written))) {
        log_change(reply->rest);
        finish_edit(EDIT_STORED);
    }
    buf_free(&journal.written);
    journal.busy = false;
    advance();
}

/* False if the first edit has declined, and so is over. */
static bool write_edit(void)
{
    struct tenant_edit *edit = STAILQ_FIRST(&edits);
    json_t *change = edit->decide(edit);
    if (change == NULL) {
        finish_edit(EDIT_DECLINED);
        return false;
    }
    json_set_int(change, "at", context_now_ms(context));
    json_write(change, &journal.written);
    json_decref(change);
    struct change_key key = change_key(journal.serial + 1);
    record_swap(context->writer, TENANT_SHELF,
                &(struct store_record){ key.text, 0, buf_peek(&journal.written) }, SPAN(""), 0,
                on_written, &journal);
    timer_start(&journal.overdue, context->config->queue.store_timeout_ms);
    if (edit->writing != NULL)
        edit->writing(edit);
    return true;
}

static request_done_fn on_listed;

/* Loading waits for the store as long as it must. It uses the writer, so that with few tenants it
 * has ended before any mail is claimed or accepted. */
static void list_changes(void)
{
    bool polls = journal.loaded && !journal.for_edit && !journal.unsure;
    unsigned flags = (journal.loaded ? REQUEST_TIMES_OUT : 0) | (polls ? REQUEST_OPTIONAL : 0);
    journal.busy = true;
    records_from(polls ? context->reader : context->writer, TENANT_SHELF,
                 change_key(journal.serial + 1).text, PAGE, flags, on_listed, &journal);
}

/* After so long, deletions that this node never saw may have been swept out of the journal. */
static bool has_fallen_behind(void)
{
    return is_shared() && journal.serial > 0 &&
           elapsed_ms() - journal.heard_ms > SWEEP_AFTER_MS / 2;
}

static void start_over(void)
{
    registry_clear();
    sweeper_forget();
    journal.serial = 0;
    journal.loaded = journal.for_edit = false;
    list_changes();
}

static void on_listed(void *arg, enum store_result result, struct wire *records)
{
    if (result != STORE_DONE && result != STORE_MORE) {
        while (journal.for_edit && !STAILQ_EMPTY(&edits))
            finish_edit(EDIT_STORE_AWAY);
        journal.busy = false;
        advance();
        return;
    }
    if (has_fallen_behind()) {
        start_over();
        return;
    }
    uint64_t serial;
    for (struct store_record record; store_record_next(records, &record);)
        if (span_to_u64(span_of(record.key), &serial) && (int64_t)serial > journal.serial)
            apply((int64_t)serial, record.value);
    if (result == STORE_DONE || !journal.loaded)
        journal.heard_ms = elapsed_ms();
    if (result == STORE_MORE) {
        list_changes();
        return;
    }
    journal.unsure = false;
    if (!journal.loaded) {
        journal.loaded = true;
        tell_watchers(NULL);
        release_waiters(NULL);
    }
    if (!journal.for_edit || !write_edit()) {
        journal.busy = false;
        advance();
    }
}

/* An edit reads first, so that it sees all that any node had answered when it was submitted. */
static void advance(void)
{
    if (journal.busy)
        return;
    journal.for_edit = !STAILQ_EMPTY(&edits);
    if (journal.for_edit)
        list_changes();
    else if (!journal.stopped && (is_shared() || !journal.loaded || journal.unsure))
        timer_start(&journal.poll, POLL_MS);
}

static void on_poll(void *arg)
{
    if (!journal.busy)
        list_changes();
}

static void queue_edit(void *arg)
{
    struct tenant_edit *edit = arg;
    if (!journal.loaded || store_client_down(context->writer)) {
        edit->done(edit, EDIT_STORE_AWAY);
        return;
    }
    STAILQ_INSERT_TAIL(&edits, edit, link);
    advance();
}

void tenant_edit_submit(struct tenant_edit *edit)
{
    tenants_await(queue_edit, edit);
}

void tenants_start(const struct queue_context *queue)
{
    context = queue;
    timer_init(&journal.poll, on_poll, NULL);
    timer_init(&journal.patience, release_waiters, NULL);
    timer_init(&journal.overdue, on_overdue, NULL);
    sweeper_start(queue);
    list_changes();
}

void tenants_stop(void)
{
    journal.stopped = true;
    timer_stop(&journal.poll);
    sweeper_stop();
}
