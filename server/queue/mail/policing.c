#include "server/queue/mail/policing.h"

#include <inttypes.h>
#include <string.h>

#include "server/event/event.h"
#include "server/queue/cluster/cluster.h"
#include "server/queue/mail/pause.h"
#include "server/queue/tenant/journal.h"
#include "server/queue/tenant/usage/figures.h"
#include "server/queue/tenant/usage/standing.h"
#include "storage/blind_copy.h"

#define PAUSED_RETRY_MS (10 * MINUTE_MS)

/* A pause on its way to the store. */
struct stopping {
    struct pause_edit edit;
    struct index_entry entry;
    json_t *news; /* The stop to announce then, or NULL. */
    char name[TENANT_NAME_LIMIT + 1];
};

static const struct queue_context *context;
static void (*tell_change)(const char *tenant);
static struct index stoppings;
static struct refusal_counts refusals;

/* Counting */

static void count(const char *name, const char *user, int64_t accepted_ms, enum figure figure,
                  int64_t number)
{
    static const enum conduct_fact facts[FIGURES] = {
        [FIGURE_RECEIVED] = CONDUCT_ACCEPTED, [FIGURE_DELIVERED] = CONDUCT_DELIVERED,
        [FIGURE_BOUNCED] = CONDUCT_BOUNCED,   [FIGURE_FAILED] = CONDUCT_ENDED,
        [FIGURE_DROPPED] = CONDUCT_ENDED,
    };
    const struct tenant *tenant = name != NULL ? tenant_find(name) : NULL;
    if (name == NULL && user != NULL)
        figures_add(context, NULL, user, figure, number);
    if (tenant == NULL || tenant_was_deleted(name, accepted_ms))
        return;
    figures_add(context, tenant, NULL, figure, number);
    if (figure != FIGURE_DEFERRED && figure != FIGURE_REFUSED)
        standing_note(tenant, facts[figure], number, accepted_ms);
}

static bool is_notice(const struct envelope *envelope)
{
    return envelope->session_id == NULL && span_is(span_of(envelope->interface), "bounce");
}

static void count_delivery(const struct delivery *delivery, enum figure figure)
{
    const struct envelope *envelope = &delivery->message->envelope;
    if ((envelope->tenant != NULL || envelope->user != NULL) && !is_notice(envelope) &&
        !row_is_blind_copy(delivery->row.fields))
        count(envelope->tenant, envelope->user, delivery->row.created_ms, figure, 1);
}

/* Mail that ran out of time, met a full mailbox or was bounced by hand is not the sender's fault.
 */
static bool is_hard_bounce(const struct outcome *outcome)
{
    return outcome->verdict == VERDICT_REJECTED && outcome->facts.attempted &&
           !span_is(span_of(outcome->category), "capacity");
}

void policing_note_attempt(const struct delivery *delivery, enum verdict verdict,
                           const struct outcome *outcome)
{
    if (span_is(span_of(outcome->category), CATEGORY_SUPPRESSED) && !outcome->facts.attempted)
        policing_note_drop(delivery);
    else if (verdict == VERDICT_REJECTED)
        count_delivery(delivery, is_hard_bounce(outcome) ? FIGURE_BOUNCED : FIGURE_FAILED);
    else
        count_delivery(delivery, verdict == VERDICT_DELIVERED ? FIGURE_DELIVERED : FIGURE_DEFERRED);
}

void policing_note_drop(const struct delivery *delivery)
{
    count_delivery(delivery, FIGURE_DROPPED);
}

void policing_note_report(const char *name, const char *user, int64_t accepted_ms,
                          enum late_report report)
{
    const struct tenant *tenant = name != NULL ? tenant_find(name) : NULL;
    if (name != NULL ? tenant == NULL || tenant_was_deleted(name, accepted_ms) : user == NULL)
        return;
    figures_add(context, tenant, user, report == LATE_BOUNCE ? FIGURE_BOUNCED : FIGURE_COMPLAINTS,
                1);
    if (tenant != NULL)
        standing_note(tenant, report == LATE_BOUNCE ? CONDUCT_LATE_BOUNCE : CONDUCT_COMPLAINT, 1,
                      accepted_ms);
}

/* Admission */

static void count_admission(const struct admission *admission, enum figure figure)
{
    const struct envelope *envelope = admission->envelope;
    count(envelope->tenant, envelope->user, context_now_ms(context), figure, admission->recipients);
}

static void hold_back(struct admission *admission, struct failure refusal, int64_t wait_ms)
{
    const struct envelope *envelope = admission->envelope;
    refusal.retry_after_s = (int)((wait_ms + SECOND_MS - 1) / SECOND_MS);
    count_admission(admission, FIGURE_REFUSED);
    event_emit("NOQUEUE", FIELD_TEXT("id", envelope->id), FIELD_TEXT("from", envelope->from),
               FIELD_TEXT("src", envelope->origin), FIELD_TEXT("user", envelope->user),
               FIELD_TEXT("tenant", envelope->tenant), FIELD_TEXT("tags", envelope->tags),
               FIELD_INT("recipients", admission->recipients), FIELD_INT("code", refusal.code),
               FIELD_TEXT("error", refusal.cause));
    admission->decided(admission, &refusal);
}

static void defer_unchecked(struct admission *admission)
{
    struct failure refusal = failure_local(FAILED_MESSAGE, 451, STATUS(4, 3, 0),
                                           "The queue is unavailable, try again later");
    admission->decided(admission, &refusal);
}

/* A message that can never fit is deferred too, as the operator may raise the quota. */
static struct failure over_quota(const struct standing_answer *answer, int64_t recipients)
{
    return failure_local(
        FAILED_MESSAGE, 451, STATUS(4, 7, 1), "The quota of %" PRId64 " recipients in one %s %s",
        answer->limit, answer->period,
        recipients > answer->limit ? "is less than this message has: send it in parts"
                                   : "has no room for this message, try again later");
}

static void on_quota_answer(void *arg, const struct standing_answer *answer)
{
    struct admission *admission = arg;
    admission->request = NULL;
    if (answer->result == STANDING_STORE_AWAY) {
        defer_unchecked(admission);
    } else if (answer->result == STANDING_OVER_QUOTA) {
        refusals.over_quota += admission->recipients;
        hold_back(admission, over_quota(answer, admission->recipients), answer->wait_ms);
    } else {
        admission->taken_ms = answer->taken_ms;
        admission->decided(admission, NULL);
    }
}

bool admission_is_needed(const struct admission *admission)
{
    return admission->recipients > 0 && admission->envelope->tenant != NULL;
}

void admission_ask(struct admission *admission, admission_fn *decided)
{
    const struct envelope *envelope = admission->envelope;
    admission->decided = decided;
    const struct tenant *tenant = tenants_are_loaded() ? tenant_find(envelope->tenant) : NULL;
    if (tenant == NULL) {
        defer_unchecked(admission);
    } else if (pause_of_tenant(tenant->name) != NULL) {
        refusals.paused += admission->recipients;
        hold_back(admission,
                  failure_local(FAILED_MESSAGE, 451, STATUS(4, 7, 1),
                                "Sending is paused for this account: ask the operator"),
                  PAUSED_RETRY_MS);
    } else if (tenant->quota_hour < 0 && tenant->quota_day < 0) {
        admission->decided(admission, NULL);
    } else {
        admission->request =
            standing_take_quota(tenant, admission->recipients, on_quota_answer, admission);
    }
}

void admission_end(struct admission *admission, bool stored)
{
    if (admission->recipients == 0)
        return;
    const char *name = admission->envelope->tenant;
    const struct tenant *tenant = name != NULL ? tenant_find(name) : NULL;
    if (admission->request != NULL)
        standing_cancel(admission->request);
    if (stored)
        count_admission(admission, FIGURE_RECEIVED);
    if (tenant != NULL && stored && admission->taken_ms == 0)
        standing_count_use(tenant, admission->recipients);
    else if (tenant != NULL && !stored && admission->taken_ms != 0)
        standing_give_back(tenant, admission->recipients, admission->taken_ms);
    admission->recipients = 0;
}

struct refusal_counts policing_refusals(void)
{
    return refusals;
}

/* Pausing */

static void on_pause_edited(struct pause_edit *edit)
{
    struct stopping *stopping = CONTAINER_OF(edit, struct stopping, edit);
    const struct tenant *tenant = tenant_find(stopping->name);
    const json_t *news = stopping->news;
    index_remove(&stoppings, &stopping->entry);
    if (news != NULL)
        event_emit_at(LEVEL_WARN, "PAUSED", FIELD_TEXT("tenant", stopping->name),
                      FIELD_TEXT("cause", json_get_text(news, "cause")),
                      FIELD_TEXT("reason", json_get_text(news, "reason")),
                      FIELD_INT("outcomes", json_get_int(news, "outcomes")),
                      FIELD_INT("bounces", json_get_int(news, "bounces")),
                      FIELD_INT("complaints", json_get_int(news, "complaints")));
    if (!edit->stored && tenant != NULL)
        standing_check_stop(tenant);
    json_decref(stopping->news);
    json_decref(edit->pause);
    free(stopping);
}

/* Takes over the pause, which is NULL to end one. */
static struct stopping *edit_pause(const char *name, json_t *pause)
{
    struct stopping *stopping = xcalloc(1, sizeof *stopping);
    span_copy(stopping->name, sizeof stopping->name, span_of(name));
    stopping->edit =
        (struct pause_edit){ "tenant", stopping->name, pause, .done = on_pause_edited };
    index_add(&stoppings, &stopping->entry, span_of(stopping->name), stopping);
    pause_edit(&stopping->edit);
    return stopping;
}

static void on_stopped(const struct tenant *tenant, json_t *stop, bool is_news)
{
    struct stopping *stopping = index_find(&stoppings, span_of(tenant->name));
    if (stopping == NULL && pause_of_tenant(tenant->name) == NULL) {
        json_t *pause = pause_new("tenant", tenant->name, json_get_text(stop, "reason"));
        json_set_text(pause, "cause", json_get_text(stop, "cause"));
        stopping = edit_pause(tenant->name, pause);
    }
    if (stopping != NULL && is_news && stopping->news == NULL)
        stopping->news = json_incref(stop);
}

/* Another node may have released a tenant that this one still has as stopped. */
size_t policing_allowance(const char *name)
{
    const struct tenant *tenant = tenant_find(name);
    if (!tenants_are_loaded())
        return 0;
    if (tenant == NULL)
        return CONDUCT_FIRST_ALLOWANCE;
    if (pause_of_tenant(name) == NULL && index_find(&stoppings, span_of(name)) == NULL)
        standing_check_stop(tenant);
    return (size_t)standing_allowance(tenant, (int64_t)cluster_live_nodes());
}

/* A deleted tenant's pause goes with it. */
static void on_tenant_changed(const char *name)
{
    if (name == NULL)
        tell_change(NULL);
    else if (tenants_are_loaded() && pause_find("tenant", name) != NULL &&
             pause_of_tenant(name) == NULL && index_find(&stoppings, span_of(name)) == NULL)
        edit_pause(name, NULL);
}

void policing_start(const struct queue_context *queue, void (*changed)(const char *tenant))
{
    static struct standing_events events = { .stopped = on_stopped };
    context = queue;
    tell_change = events.changed = changed;
    standings_start(queue, &events);
    tenants_watch(on_tenant_changed);
}
