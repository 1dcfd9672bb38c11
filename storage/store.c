#include "storage/store.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "storage/damage.h"

void store_unlink_driver_counters(void)
{
    char name[32];
    snprintf(name, sizeof name, "/mongoc-%d", getpid());
    shm_unlink(name);
}

struct store *store_open(const struct store_settings *settings, struct buf *error)
{
    if (settings->path != NULL)
        return embedded_open(settings, error);
    return store_load_driver(error) ? mongo_open(settings, error) : NULL;
}

void store_close(struct store **store)
{
    if (*store == NULL)
        return;
    (*store)->backend->close(*store);
    buf_free(&(*store)->error);
    buf_free(&(*store)->taken_id);
    free(*store);
    *store = NULL;
}

bool store_fail_by(struct store *store, bool blames_item, const char *format, ...)
{
    if (buf_len(&store->error) > 0)
        return false; /* The first failure is the cause of the rest. */
    char text[600];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    store->blames_item = blames_item;
    buf_append_text(&store->error, text);
    return false;
}

bool store_step_done(struct store *store, const char *step)
{
    return step == NULL || !fault_point(step) ||
           store_fail(store, "a test failed the step %s", step);
}

bool store_count_reply(struct store_op *op, int64_t limit)
{
    /* The list of claims has no pages, so it must have room for all that a queue ever holds. */
    size_t budget = (size_t)(op->kind == STORE_LIST_CLAIMED ? 5 : 1) * STORE_REPLY_BUDGET;
    bool has_room = ++op->replied < limit && buf_len(&op->reply) < budget;
    if (!has_room)
        op->result = STORE_MORE;
    return has_room;
}

bool listing_admits(struct store_op *op, int64_t *bytes, const struct store_message *message)
{
    int64_t body = lesser(message->length, STORE_REPLY_BUDGET);
    *bytes += (int64_t)message->envelope.len + (body > 0 ? body : 0);
    if (op->replied > 0 &&
        (op->replied >= op->list_messages.limit || *bytes > STORE_REPLY_BUDGET)) {
        op->result = STORE_MORE;
        return false;
    }
    op->replied++;
    return true;
}

bool store_do_nothing(struct store *store, struct store_op *op)
{
    return true;
}

bool store_batch_over_budget(struct store_batch batch)
{
    size_t total = 0;
    FOR_EACH_OP (op, batch)
        total += buf_len(&op->reply);
    return total > STORE_REPLY_BUDGET;
}

bool store_batch_may_claim(struct store_batch batch)
{
    FOR_EACH_OP (op, batch)
        if (op->replay && (op->kind == STORE_DEFER || op->kind == STORE_RELEASE))
            return false;
    return true;
}

static bool run_alone(struct store *store, struct store_op *op)
{
    store_op_fn *run = store->backend->alone[op->kind];
    op->result = run != NULL ? STORE_DONE : STORE_UNSUPPORTED;
    return run == NULL || run(store, op);
}

static void run_batch(struct store *store, struct store_batch batch)
{
    FOR_EACH_OP (op, batch) {
        store_op_fill_texts(op);
        op->replied = 0;
    }
    if (store_op_runs_alone(batch.ops->kind)) {
        if (!run_alone(store, batch.ops))
            batch.ops->result = STORE_AGAIN;
    } else if (store->settings.writer) {
        store->backend->write(store, batch);
    } else {
        store->backend->read(store, batch);
    }
}

/* An operation that meets damage on its own is settled, so that it holds up no other. */
static void settle_damaged(struct store *store, struct store_op *op)
{
    char *cause = xstrdup(buf_text(&store->error));
    buf_clear(&store->error);
    buf_clear(&op->reply);
    op->replied = 0;
    if (store->backend->salvage == NULL || !store->backend->salvage(store, op)) {
        op->result = STORE_AGAIN;
        if (buf_len(&store->error) == 0 || damage_take(store)) {
            if (!store_op_uploads(op)) /* An upload that fails is reported by whoever made it. */
                damage_report(store, DAMAGE_REMAINS, store_op_message_id(op), cause);
            buf_clear(&op->reply);
            buf_append_text(&op->reply, cause);
            op->result = STORE_DAMAGED;
        }
    }
    free(cause);
}

/* Finds the operations that a damaged item concerns, and lets the others through. */
static void run_one_by_one(struct store *store, struct store_batch batch)
{
    bool may_claim = store_batch_may_claim(batch);
    FOR_EACH_OP (op, batch) {
        if (op->result != STORE_AGAIN || (op->kind == STORE_CLAIM && !may_claim))
            continue;
        op->replay = true;
        buf_clear(&op->reply);
        run_batch(store, (struct store_batch){ op, 1 });
        if (damage_was_met(store))
            settle_damaged(store, op);
        if (op->result == STORE_AGAIN)
            return;
    }
}

const char *store_run(struct store *store, struct store_op *ops, size_t count)
{
    buf_clear(&store->error);
    if (store->backend->connect(store) && count > 0) {
        run_batch(store, (struct store_batch){ ops, count });
        if (damage_take(store))
            run_one_by_one(store, (struct store_batch){ ops, count });
    }
    return buf_len(&store->error) > 0 ? buf_text(&store->error) : NULL;
}

int64_t store_clock_offset_ms(const struct store *store)
{
    return llabs(store->clock_offset_ms) > 2 * SECOND_MS ? store->clock_offset_ms : 0;
}

void store_tidy(struct store *store)
{
    if (store->backend->tidy != NULL)
        store->backend->tidy(store);
}
