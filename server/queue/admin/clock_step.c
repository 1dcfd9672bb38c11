#include "server/queue/admin/clock_step.h"

#include <inttypes.h>

#include "base/log.h"
#include "server/queue/admin/action.h"

enum { LOOK_EVERY_MS = 1000, LEAST_STEP_MS = 5000 };

static const struct queue_context *context;
static struct timer look;
static int64_t known_lead_ms; /* The last value of lead_ms(); 0 until the store has answered. */

/* This changes only when the clock steps. */
static int64_t lead_ms(void)
{
    return context_now_ms(context) - elapsed_ms();
}

/* Nobody saw a step that came before the start, but then the newest rows show it. */
static void on_clock_read(void *arg, enum store_result result, struct wire *reply)
{
    int64_t step_ms = known_lead_ms - lead_ms();
    bool at_start = known_lead_ms == 0;
    timer_start(&look, LOOK_EVERY_MS);
    if (!at_start && step_ms < LEAST_STEP_MS)
        return;
    struct action *action =
        action_new_internal(&(struct order){ VERB_RETRY, .reason = "The clock stepped back",
                                             .only_misdated = true, .gives_up_early = at_start },
                            0);
    if (action == NULL)
        return;
    action->finder.search.filter.states = ROW_DEFERRED;
    action->finder.search.descending = true;
    known_lead_ms = lead_ms();
    if (!at_start)
        log_warn("the clock has stepped back by %" PRId64 " s", step_ms / SECOND_MS);
}

/* Any answer from the writer brings the store's time, which tells a step of the store's clock from
 * one of this machine's alone. */
static void on_look(void *arg)
{
    if (known_lead_ms == 0 || known_lead_ms - lead_ms() >= LEAST_STEP_MS) {
        struct store_op op = { .kind = STORE_LIST_RECORDS,
                               .list_records = { .shelf = "", .limit = 1 } };
        store_client_submit(context->writer, &op, 0, on_clock_read, &look);
    } else {
        known_lead_ms = lead_ms();
        timer_start(&look, LOOK_EVERY_MS);
    }
}

void clock_step_start(const struct queue_context *given)
{
    context = given;
    timer_init(&look, on_look, NULL);
    timer_start(&look, 0);
}

void clock_step_stop(void)
{
    timer_stop(&look);
    store_client_cancel(context->writer, &look);
}
