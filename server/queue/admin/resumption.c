#include "server/queue/admin/resumption.h"

#include <string.h>

#include "server/queue/admin/action.h"
#include "server/queue/client/records.h"
#include "server/queue/mail/pause.h"
#include "server/queue/mail/suppression.h"
#include "shutdown/child.h"

#define SHELF "resumptions" /* By node. The value is empty. */

enum { TRY_AGAIN_MS = 1000 };

static const struct queue_context *context;
static struct {
    /* One search serves several pauses, by taking all mail that any pause has put off. What is
     * still paused is then put off again. */
    enum { OWES_NOTHING, OWES_USER, OWES_SENDER, OWES_ALL } owed;
    char *name;
    bool running;
    struct timer start;
} resumption;

static void owe_all(void)
{
    resumption.owed = OWES_ALL;
    if (!timer_running(&resumption.start) && !child_closing())
        timer_start(&resumption.start, TRY_AGAIN_MS);
}

static void on_ended(bool finished)
{
    resumption.running = false;
    if (!finished)
        owe_all();
    else if (resumption.owed == OWES_NOTHING)
        record_drop(context->writer, SHELF, context->config->queue.instance_id, REQUEST_PATIENT,
                    NULL, NULL);
}

static void on_start(void *arg)
{
    static const struct order order = { VERB_RETRY, .reason = "The pause has ended" };
    struct action *action =
        context->opened && !resumption.running ? action_new_internal(&order, 0) : NULL;
    if (action == NULL) {
        timer_start(&resumption.start, TRY_AGAIN_MS);
        return;
    }
    action->ended = on_ended;
    action->own_text = resumption.name;
    action->finder.search.filter =
        (struct row_filter){ .user = resumption.owed == OWES_USER ? resumption.name : NULL,
                             .sender = resumption.owed == OWES_SENDER ? resumption.name : NULL,
                             .reply = RESPONSE_PAUSED,
                             .states = ROW_DEFERRED };
    resumption.name = NULL;
    resumption.owed = OWES_NOTHING;
    resumption.running = true;
}

void resumption_add(const char *kind, const char *name)
{
    bool by_user = strcmp(kind, "user") == 0;
    struct buf sender = { 0 };
    suppression_spell_address(span_of(name), &sender);
    free(resumption.name);
    resumption.name =
        by_user ? xstrdup(name) : xasprintf("%s%s", name[0] == '@' ? "*" : "", buf_text(&sender));
    buf_free(&sender);
    resumption.owed = resumption.owed != OWES_NOTHING ? OWES_ALL
                      : by_user                       ? OWES_USER
                                                      : OWES_SENDER;
    record_put(context->writer, SHELF,
               &(struct store_record){ context->config->queue.instance_id, 0, SPAN("") }, 0, NULL,
               NULL);
    if (!child_closing())
        timer_start(&resumption.start, pause_settles_within_ms());
}

static bool on_record(const struct store_record *record)
{
    if (strcmp(record->key, context->config->queue.instance_id) == 0)
        owe_all();
    return false;
}

void resumption_start(const struct queue_context *given)
{
    static struct recall recall = { .shelf = SHELF, .each = on_record };
    context = given;
    timer_init(&resumption.start, on_start, NULL);
    records_recall(context->writer, &recall, context->config->queue.instance_id);
}

void resumption_stop(void)
{
    timer_stop(&resumption.start);
}
