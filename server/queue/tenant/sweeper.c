#include "server/queue/tenant/sweeper.h"

#include <sys/queue.h>

#include "base/loop.h"
#include "server/queue/client/records.h"
#include "storage/tenant_shelves.h"

enum { SLICE = 200, BETWEEN_SLICES_MS = 20 };

struct leftover {
    STAILQ_ENTRY(leftover) link;
    int64_t due_ms;
    int64_t deletion; /* Its serial number, if it is a change that deleted something. */
    const char *shelf;
    char *key;
};

static const struct queue_context *context;
static STAILQ_HEAD(, leftover) leftovers = STAILQ_HEAD_INITIALIZER(leftovers);
static struct {
    int64_t serial, at_ms; /* Of the newest change. */
    size_t sent, answered; /* Of the slice under way, which leads the leftovers. */
    bool failed, stopped;
    struct timer timer;
} sweep;

static void plan(int64_t at_least_ms)
{
    if (!STAILQ_EMPTY(&leftovers) && !sweep.stopped && sweep.sent == 0)
        timer_start(
            &sweep.timer,
            greater(STAILQ_FIRST(&leftovers)->due_ms - context_now_ms(context), at_least_ms));
}

static void discard(size_t count)
{
    for (struct leftover *first; count-- > 0 && (first = STAILQ_FIRST(&leftovers)) != NULL;) {
        STAILQ_REMOVE_HEAD(&leftovers, link);
        free(first->key);
        free(first);
    }
}

static void on_dropped(void *arg, enum store_result result, struct wire *reply)
{
    sweep.failed |= result != STORE_DONE;
    if (++sweep.answered < sweep.sent)
        return;
    if (!sweep.failed)
        discard(sweep.sent);
    sweep.sent = sweep.answered = 0;
    plan(sweep.failed ? MINUTE_MS : BETWEEN_SLICES_MS);
}

/* A deletion only leads a slice, so it outlasts what it deleted. The newest change always stays,
 * because the next one takes its number from it. */
static void drop_slice(void *arg)
{
    const struct leftover *each;
    sweep.failed = false;
    STAILQ_FOREACH(each, &leftovers, link)
    {
        if (sweep.sent == SLICE || each->due_ms > context_now_ms(context) ||
            (each->deletion != 0 && (sweep.sent > 0 || each->deletion == sweep.serial)))
            break;
        sweep.sent++;
        record_drop(context->writer, each->shelf, each->key, REQUEST_TIMES_OUT, on_dropped, &sweep);
    }
    plan(MINUTE_MS);
}

static void add(const char *shelf, const char *key, int64_t deletion)
{
    struct leftover *leftover = xmalloc(sizeof *leftover);
    *leftover = (struct leftover){ .due_ms = sweep.at_ms + SWEEP_AFTER_MS,
                                   .deletion = deletion,
                                   .shelf = shelf,
                                   .key = xstrdup(key) };
    STAILQ_INSERT_TAIL(&leftovers, leftover, link);
    if (!timer_running(&sweep.timer))
        plan(BETWEEN_SLICES_MS);
}

void sweeper_note_change(int64_t serial, int64_t at_ms)
{
    sweep.serial = serial;
    sweep.at_ms = at_ms;
}

void sweeper_add_change(int64_t serial)
{
    add(TENANT_SHELF, change_key(serial).text, serial == sweep.serial ? serial : 0);
}

void sweeper_add_key(const char *name)
{
    add(TENANT_KEY_SHELF, name, 0);
}

void sweeper_forget(void)
{
    store_client_cancel(context->writer, &sweep);
    sweep.sent = sweep.answered = 0;
    discard(SIZE_MAX);
}

void sweeper_start(const struct queue_context *queue)
{
    context = queue;
    timer_init(&sweep.timer, drop_slice, NULL);
}

void sweeper_stop(void)
{
    sweep.stopped = true;
    timer_stop(&sweep.timer);
    sweeper_forget();
}
