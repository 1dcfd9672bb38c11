#include "server/queue/admin/action.h"

#include <string.h>

#include "server/event/event.h"
#include "server/queue/admin/routes.h"
#include "server/queue/admin/view.h"
#include "server/queue/cluster/cluster.h"
#include "server/queue/dispatch/discover.h"
#include "server/queue/dispatch/schedule.h"
#include "server/queue/events/consumers.h"
#include "server/queue/mail/outcome.h"
#include "server/queue/mail/pause.h"
#include "server/queue/tenant/registry.h"
#include "shutdown/child.h"
#include "storage/blind_copy.h"

enum {
    /* A batch is small, because new mail waits for its write, and each row may load a message. */
    ROWS_AT_ONCE = 100,
    /* A row cannot be taken while its message is being loaded, so it is tried again. */
    TRIES = 40,
    TRY_AGAIN_MS = 25,
    TRY_OTHERS_AGAIN_MS = 200, /* For a row that another node has yet to give up. */
    CLOCK_SLACK_MS = 3000,     /* How far apart the nodes' readings of the store's clock may be. */
};

static bool removes(enum verb verb)
{
    return verb == VERB_BOUNCE || verb == VERB_DELETE;
}

/* Whether the row was last written by a clock that has since stepped back. */
static bool is_misdated(const struct action *action, const struct store_row *row)
{
    int64_t latest_ms = context_now_ms(action->finder.context) + CLOCK_SLACK_MS;
    return row->created_ms > latest_ms || row->last_deferred_ms > latest_ms;
}

/* A row that fell due while it was held is due from now, so that the hold does not make it overdue.
 */
static int64_t due_after_hold(const struct action *action, const struct store_row *row)
{
    int64_t due_ms = row_due_unheld_ms(row), now_ms = action->finder.now_ms;
    return due_ms < now_ms || (row->first_deferred_ms == 0 && is_misdated(action, row)) ? now_ms
                                                                                        : due_ms;
}

/* The row as the order would leave it. */
static struct store_row moved(const struct action *action, struct store_row row)
{
    enum row_state state = row_state_of(row.due_ms, action->finder.now_ms);
    if (action->order.verb == VERB_HOLD && state != ROW_HELD)
        row.due_ms = STORE_HOLD_MS + (row.due_ms > 0 ? row.due_ms : 0);
    else if (action->order.verb == VERB_RELEASE && state == ROW_HELD)
        row.due_ms = due_after_hold(action, &row);
    else if (action->order.verb == VERB_RETRY && state == ROW_DEFERRED)
        row.due_ms = action->finder.now_ms;
    else if (action->order.verb == VERB_REROUTE)
        row.zone = action->order.to_zone;
    return row;
}

static bool would_change(const struct action *action, const struct store_row *row)
{
    /* What is held or paused stays as it is, for the operator to look at. */
    if (action->finder.tenant != NULL &&
        (row->due_ms >= STORE_HOLD_MS || pause_of_tenant(action->finder.tenant) != NULL))
        return false;
    struct store_row after = moved(action, *row);
    return removes(action->order.verb) || after.due_ms != row->due_ms ||
           strcmp(after.zone, row->zone) != 0;
}

/* Mail that its sender scheduled goes early only if it is named. */
static bool is_wanted(const struct action *action, const struct store_row *row)
{
    return would_change(action, row) &&
           !(action->order.verb == VERB_RETRY && action->finder.search.filter.id == NULL &&
             row_is_scheduled(row));
}

static void step_when_settled(struct action *action)
{
    int64_t wait_ms = action->awaits_others ? TRY_OTHERS_AGAIN_MS : TRY_AGAIN_MS;
    if (--action->under_way == 0)
        timer_start(&action->step, buf_len(&action->wanted) > 0 ? wait_ms : 0);
}

static void announce_move(const struct action *action, const struct store_row *row)
{
    const struct order *order = &action->order;
    const json_t *sender =
        row_is_blind_copy(row->fields) ? NULL : json_object_get(action->senders, row->id);
    static const char *const names[] = { [VERB_HOLD] = "HELD",
                                         [VERB_RELEASE] = "UNHELD",
                                         [VERB_RETRY] = "RETRIED",
                                         [VERB_REROUTE] = "REROUTED" };
    event_publish(&(struct event){
        .level = LEVEL_INFO,
        .name = names[order->verb],
        .fields = FIELDS(FIELD_TEXT("id", row->id), FIELD_TEXT("seq", row->seq),
                         FIELD_TEXT("zone", row->zone), FIELD_TEXT("to", row->recipient),
                         FIELD_TEXT("toZone", order->to_zone), FIELD_TEXT("reason", order->reason),
                         FIELD_TEXT("tenant", json_get_text(sender, "tenant")),
                         FIELD_TEXT("tags", json_get_text(sender, "tags"))),
        .details = FIELDS(FIELD_TEXT("domain", row->domain),
                          FIELD_TEXT("from", json_get_text(sender, "from")),
                          FIELD_TEXT("user", json_get_text(sender, "user"))),
        .changes_row = true });
}

static void on_moved(void *arg, enum store_result result, struct wire *reply)
{
    struct action *action = arg;
    int64_t *count = result == STORE_UNAVAILABLE ? &action->busy : &action->changed;
    for (struct delivery *delivery; (delivery = deliveries_take_first(&action->taken)) != NULL;
         ++*count)
        delivery_free(delivery);
    if (action->order.verb != VERB_HOLD)
        discover_now();
    step_when_settled(action);
}

static void move_taken(struct action *action)
{
    struct buf rows = { 0 };
    const struct delivery *delivery;
    TAILQ_FOREACH (delivery, &action->taken, link) {
        struct store_row row = moved(action, delivery->row);
        store_row_put(&rows, &row);
        announce_move(action, &delivery->row);
    }
    action->under_way++;
    store_client_submit(action->finder.context->writer,
                        &(struct store_op){ .kind = STORE_MOVE, .row_list = buf_peek(&rows) }, 0,
                        on_moved, action);
    buf_free(&rows);
}

/* A row whose bounce could not be stored is deferred instead. */
static void on_removal_recorded(struct delivery *delivery)
{
    struct action *action = delivery->action;
    if (delivery->end == STORE_REMOVE)
        action->changed++;
    else
        action->busy++;
    step_when_settled(action);
}

static void remove_loaded(void *arg)
{
    struct delivery *delivery = arg;
    const struct order *order = &delivery->action->order;
    const char *by = delivery->action->finder.tenant != NULL ? "tenant" : "operator";
    if (order->verb == VERB_DELETE || delivery->message->stored.envelope.len == 0) {
        outcome_dropped(delivery, "DELETED",
                        order->reason != NULL ? order->reason : "Deletion requested from API",
                        FIELDS(FIELD_TEXT("by", by)));
        return;
    }
    const char *cause =
        order->reason != NULL ? order->reason : "The operator took the message out of the queue";
    outcome_apply(delivery, &(struct outcome){ .verdict = VERDICT_REJECTED,
                                               .reply = failure_local(FAILED_MESSAGE, 554,
                                                                      STATUS(5, 0, 0), "%s", cause),
                                               .category = "policy",
                                               .by_hand = by });
}

static void act_on_taken(struct action *action)
{
    action->under_way++;
    if (removes(action->order.verb)) {
        for (struct delivery *delivery;
             (delivery = deliveries_take_first(&action->taken)) != NULL;) {
            delivery->recorded = on_removal_recorded;
            action->under_way++;
            delivery_load(delivery, remove_loaded);
        }
    } else if (!TAILQ_EMPTY(&action->taken)) {
        move_taken(action);
    }
    step_when_settled(action);
}

static void take(struct action *action, struct delivery *delivery)
{
    delivery->action = action;
    TAILQ_INSERT_TAIL(&action->taken, delivery, link);
}

/* Whether to wait for a row that another node has claimed. This asks that node to give it up. */
static bool may_be_given_up(const struct action *action, const struct store_row *row)
{
    return action->tries < TRIES && cluster_live_nodes() > 1 && pause_others(row->zone);
}

/* Takes the wanted rows that wait in a window, and forgets those that are out of reach. The rest
 * stay wanted. Those that only the store has are listed in `stored`, unless that is NULL. */
static void take_from_memory(struct action *action, struct buf *stored)
{
    struct buf left = { 0 };
    struct wire rows = { .rest = buf_peek(&action->wanted) };
    for (struct store_row row; store_row_next(&rows, &row);) {
        struct delivery *delivery = delivery_find(&row);
        if (delivery == NULL && stored != NULL) {
            store_row_put(stored, &row);
            store_row_put(&left, &row);
        } else if (delivery != NULL && delivery->action == action) {
            continue;
        } else if (delivery == NULL && may_be_given_up(action, &row)) {
            action->awaits_others = true;
            store_row_put(&left, &row);
        } else if (delivery == NULL || delivery->sender != NULL || action->tries >= TRIES) {
            action->busy++;
        } else if (schedule_withdraw(delivery)) {
            take(action, delivery);
        } else {
            store_row_put(&left, &row);
        }
    }
    buf_free(&action->wanted);
    action->wanted = left;
}

/* Releases the rows that no longer need the action, as they have changed since they were found. */
static void give_back_unchanged(struct action *action)
{
    for (struct delivery *next, *each = TAILQ_FIRST(&action->taken); each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        if (would_change(action, &each->row))
            continue;
        TAILQ_REMOVE(&action->taken, each, link);
        each->action = NULL;
        action->unchanged++;
        schedule_release(each);
    }
}

static void on_claimed(void *arg, enum store_result result, struct wire *rows)
{
    struct action *action = arg;
    for (struct store_row row; store_row_next(rows, &row);)
        take(action, delivery_new(action->finder.context, &row));
    take_from_memory(action, NULL);
    give_back_unchanged(action);
    act_on_taken(action);
}

static void take_wanted(struct action *action)
{
    struct buf stored = { 0 };
    action->tries++;
    action->awaits_others = false;
    take_from_memory(action, &stored);
    struct store_op op = { .kind = STORE_CLAIM_NAMED, .row_list = buf_peek(&stored) };
    if (op.row_list.len > 0)
        store_client_submit(action->finder.context->writer, &op, 0, on_claimed, action);
    else
        on_claimed(action, STORE_DONE, &(struct wire){ 0 });
    buf_free(&stored);
}

static bool is_out_of_reach(const struct found_row *found)
{
    const struct delivery *delivery = delivery_find(&found->row);
    if (delivery != NULL)
        return delivery->sender != NULL;
    return found->claimed && found->owner[0] != '\0' && !cluster_node_is_live(found->owner);
}

static json_t *progress_of(const struct action *action)
{
    if (action->order.to_the_end)
        return json_pack("{sb}", "success", true);
    json_t *progress = json_object();
    json_set_int(progress, "examined", action->finder.examined);
    json_set_int(progress, "matched", action->changed + action->unchanged + action->busy);
    json_set_int(progress, "changed", action->changed);
    json_set_int(progress, "unchanged", action->unchanged);
    json_set_int(progress, "busy", action->busy);
    json_object_set_new(progress, "dryRun", json_boolean(action->order.dry_run));
    json_object_set_new(progress, "cursor", finder_cursor(&action->finder));
    return progress;
}

static void want(struct action *action, const struct found_row *found)
{
    store_row_put(&action->wanted, &found->row);
    if (!action->finder.search.with_senders)
        return;
    json_t *sender = json_object();
    json_set_text(sender, "from", found->sender);
    json_set_text(sender, "user", null_if_empty(found->user));
    /* A later tenant of the same name must not hear of this mail. */
    if (!tenant_was_deleted(found->tenant, found->row.created_ms))
        json_set_text(sender, "tenant", null_if_empty(found->tenant));
    json_set_text(sender, "tags", null_if_empty(found->tags));
    json_object_set_new(action->senders, found->row.id, sender);
}

/* Mail that came after the first request is left out, or the action might never end, and would
 * bounce its own notices. */
static bool is_covered(const struct action *action, const struct store_row *row)
{
    const struct finder *finder = &action->finder;
    if (action->order.only_misdated)
        return is_misdated(action, row);
    return finder->question == NULL || finder->search.filter.id != NULL ||
           row->created_ms < finder->began_ms || is_misdated(action, row);
}

static void choose_batch(struct action *action)
{
    struct wire rows = { .rest = buf_peek(&action->found) };
    struct found_row found;
    json_object_clear(action->senders);
    action->tries = 0;
    for (int count = 0; count < ROWS_AT_ONCE && found_row_next(&rows, &found);) {
        if (!is_covered(action, &found.row))
            continue;
        if (!is_wanted(action, &found.row)) {
            action->unchanged++;
        } else if (is_out_of_reach(&found)) {
            action->busy++;
        } else if (action->order.dry_run) {
            action->changed++;
        } else {
            want(action, &found);
            count++;
        }
    }
    buf_consume(&action->found, buf_len(&action->found) - rows.rest.len);
}

static bool goes_on(const struct action *action)
{
    const struct finder *finder = &action->finder;
    if (action->order.gives_up_early && finder->examined > 0 && action->changed == 0)
        return false;
    if (finder->question == NULL)
        return finder->more && !child_closing();
    return action->order.to_the_end ? finder->more : finder_has_time(finder);
}

static void finish(struct action *action)
{
    action->finished = !action->finder.more;
    finder_answer(&action->finder, 200, progress_of(action));
}

static void step(void *arg)
{
    struct action *action = arg;
    struct question *question = action->finder.question;
    if (buf_len(&action->wanted) == 0)
        choose_batch(action);
    if (question != NULL && buf_len(&action->wanted) > 0)
        answer_pending_if_late(question);
    else if (question != NULL)
        question_watch(question, 0, NULL);
    if (buf_len(&action->wanted) > 0)
        take_wanted(action);
    else if (goes_on(action))
        action_run(action);
    else
        finish(action);
}

static void on_slice(struct finder *finder, struct wire *rows)
{
    struct action *action = CONTAINER_OF(finder, struct action, finder);
    buf_append(&action->found, rows->rest);
    step(action);
}

/* A refusal would hide what has been changed, so the caller gets that, and a cursor. */
static bool answer_with_progress(struct finder *finder)
{
    struct action *action = CONTAINER_OF(finder, struct action, finder);
    if (action->changed == 0 || action->order.dry_run || action->order.to_the_end)
        return false;
    finish(action);
    return true;
}

static void release(struct finder *finder)
{
    struct action *action = CONTAINER_OF(finder, struct action, finder);
    buf_free(&action->found);
    json_decref(action->senders);
    free(action->own_text);
    if (action->ended != NULL)
        action->ended(action->finished);
}

static struct action *prepare(struct action *action, const struct order *order)
{
    if (action == NULL)
        return NULL;
    action->order = *order;
    action->finder.search.with_senders =
        !removes(order->verb) && !order->dry_run && consumers_want_details();
    action->senders = json_object();
    action->finder.release = release;
    action->finder.interrupted = answer_with_progress;
    TAILQ_INIT(&action->taken);
    timer_init(&action->step, step, action);
    return action;
}

struct action *action_new(struct question *question, const struct order *order)
{
    return prepare(finder_new(sizeof(struct action), question, on_slice), order);
}

struct action *action_new_internal(const struct order *order, int64_t wait_ms)
{
    struct action *action = prepare(finder_new_internal(sizeof *action, on_slice), order);
    if (action != NULL) {
        action->finder.more = true;
        timer_start(&action->step, wait_ms);
    }
    return action;
}

void action_run(struct action *action)
{
    finder_next(&action->finder, INT32_MAX);
}
