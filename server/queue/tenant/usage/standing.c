#include "server/queue/tenant/usage/standing.h"

#include <string.h>

#include "base/loop.h"
#include "server/queue/client/shared_record.h"
#include "server/queue/tenant/usage/quota.h"

#define KEEP_MS (90 * DAY_MS)

struct standing_request {
    TAILQ_ENTRY(standing_request) link;
    int64_t recipients; /* 0 for a release. */
    int64_t hour_limit, day_limit;
    struct standing_answer answer;
    struct timer timeout;
    standing_done_fn *done; /* NULL once it has timed out or is cancelled. */
    void *arg;
};

TAILQ_HEAD(requests, standing_request);

struct refund {
    int64_t recipients, taken_ms;
};

/* What this node has to add to the record. */
struct news {
    struct conduct_news conduct;
    int64_t released_ms; /* As far as it knew, when it gathered those facts. */
    int64_t used;
    struct buf refunds;
    struct requests requests;
};

struct standing {
    struct shared_record record;
    struct index_entry entry;
    char id[TENANT_ID_SIZE], name[TENANT_NAME_LIMIT + 1];
    struct conduct conduct; /* As it was last stored. */
    bool stopped;
    bool stops_it; /* The change that is under way does. */
    struct news gathering, storing;
};

/* The record's value. */
struct state {
    struct conduct conduct;
    struct quota hour, day;
    int64_t released_ms;
};

static const struct queue_context *context;
static const struct standing_events *events;
static struct index standings;

static struct state read_state(const json_t *value)
{
    return (struct state){
        .conduct = { .day = json_get_int(value, "fadedOn"),
                     .waiting = json_get_int(value, "waiting"),
                     .outcomes = json_get_int(value, "outcomes"),
                     .bounces = json_get_int(value, "bounces"),
                     .complaints = json_get_int(value, "complaints"),
                     .run = json_get_int(value, "run") },
        .hour = quota_from_json(json_object_get(value, "hour"), HOUR_MS),
        .day = quota_from_json(json_object_get(value, "day"), DAY_MS),
        .released_ms = json_get_int(value, "released"),
    };
}

/* Returns the object. */
static json_t *add_counts(json_t *object, const struct conduct *conduct)
{
    json_set_int(object, "outcomes", conduct->outcomes);
    json_set_int(object, "bounces", conduct->bounces);
    json_set_int(object, "complaints", conduct->complaints);
    return object;
}

static void write_state(json_t *value, const struct state *state, int64_t now_ms)
{
    add_counts(value, &state->conduct);
    json_set_int(value, "fadedOn", state->conduct.day);
    json_set_int(value, "waiting", state->conduct.waiting);
    json_set_int(value, "run", state->conduct.run);
    json_set_int(value, "released", state->released_ms);
    json_object_set_new(value, "hour", quota_to_json(&state->hour, now_ms));
    json_object_set_new(value, "day", quota_to_json(&state->day, now_ms));
}

static json_t *stop_for(const struct conduct *conduct, enum conduct_verdict verdict)
{
    bool by_complaints = verdict == CONDUCT_COMPLAINTS;
    json_t *reason =
        verdict == CONDUCT_BAD_RUN
            ? json_string("Its latest mail had 100 more hard bounces than 10% would be")
            : json_sprintf("%lld of its %lld recent recipients %s",
                           (long long)(by_complaints ? conduct->complaints : conduct->bounces),
                           (long long)conduct->outcomes,
                           by_complaints ? "complained" : "were hard bounces");
    return add_counts(
        json_pack("{ssso}", "cause", by_complaints ? "complaints" : "bounces", "reason", reason),
        conduct);
}

static void take(struct state *state, int64_t recipients, int64_t now_ms)
{
    quota_take(&state->hour, recipients, now_ms);
    quota_take(&state->day, recipients, now_ms);
}

static struct standing_answer check_quota(const struct state *state,
                                          const struct standing_request *request, int64_t now_ms)
{
    int64_t hour_ms = quota_wait_ms(&state->hour, request->hour_limit, request->recipients, now_ms);
    int64_t day_ms = quota_wait_ms(&state->day, request->day_limit, request->recipients, now_ms);
    if (hour_ms == 0 && day_ms == 0)
        return (struct standing_answer){ .result = STANDING_DONE, .taken_ms = now_ms };
    bool fits_no_hour = hour_ms > 0 && request->recipients > request->hour_limit;
    bool by_day = day_ms > hour_ms && !fits_no_hour;
    return (struct standing_answer){ .result = STANDING_OVER_QUOTA,
                                     .period = by_day ? "day" : "hour",
                                     .limit = by_day ? request->day_limit : request->hour_limit,
                                     .wait_ms = greater(hour_ms, day_ms) };
}

static void apply_refunds(struct state *state, struct span refunds)
{
    for (struct wire in = { .rest = refunds }; wire_more(&in);) {
        struct refund refund;
        wire_raw(&in, &refund, sizeof refund);
        quota_give_back(&state->hour, refund.recipients, refund.taken_ms);
        quota_give_back(&state->day, refund.recipients, refund.taken_ms);
    }
}

static void apply_request(struct state *state, json_t *value, struct standing_request *request,
                          int64_t now_ms)
{
    if (request->recipients > 0) {
        request->answer = check_quota(state, request, now_ms);
        take(state, request->answer.result == STANDING_DONE ? request->recipients : 0, now_ms);
    } else if (json_object_del(value, "stop") == 0) {
        state->conduct = (struct conduct){ 0 };
        state->released_ms = now_ms;
    }
}

/* Facts that were gathered in ignorance of a release may be about the released mail. */
static void apply(struct shared_record *record, json_t *value)
{
    struct standing *standing = CONTAINER_OF(record, struct standing, record);
    struct news *news = &standing->storing;
    int64_t now_ms = context_now_ms(context);
    struct state state = read_state(value);
    if (news->released_ms == state.released_ms)
        state.conduct = conduct_after(state.conduct, &news->conduct, now_ms);
    apply_refunds(&state, buf_peek(&news->refunds));
    take(&state, news->used, now_ms);
    struct standing_request *request;
    TAILQ_FOREACH (request, &news->requests, link)
        apply_request(&state, value, request, now_ms);
    enum conduct_verdict verdict = conduct_verdict(&state.conduct);
    standing->stops_it = verdict != CONDUCT_GOOD && json_object_get(value, "stop") == NULL;
    if (standing->stops_it)
        json_object_set_new(value, "stop", stop_for(&state.conduct, verdict));
    write_state(value, &state, now_ms);
}

static void clear(struct news *news)
{
    *news = (struct news){ .released_ms = news->released_ms };
    TAILQ_INIT(&news->requests);
}

static void begin(struct shared_record *record)
{
    struct standing *standing = CONTAINER_OF(record, struct standing, record);
    standing->storing = standing->gathering;
    TAILQ_INIT(&standing->storing.requests);
    TAILQ_CONCAT(&standing->storing.requests, &standing->gathering.requests, link);
    clear(&standing->gathering);
}

static void refund(struct standing *standing, struct refund refund)
{
    wire_put_raw(&standing->gathering.refunds, &refund, sizeof refund);
    shared_record_store(&standing->record);
}

static void answer_all(struct standing *standing, struct requests *requests, bool stored)
{
    for (struct standing_request *next, *request = TAILQ_FIRST(requests); request != NULL;
         request = next) {
        next = TAILQ_NEXT(request, link);
        timer_stop(&request->timeout);
        if (!stored)
            request->answer.result = STANDING_STORE_AWAY;
        if (request->done != NULL)
            request->done(request->arg, &request->answer);
        else if (request->answer.result == STANDING_DONE && request->recipients > 0)
            refund(standing, (struct refund){ request->recipients, request->answer.taken_ms });
        free(request);
    }
}

static void learn(struct standing *standing, const json_t *value)
{
    struct state state = read_state(value);
    standing->conduct = state.conduct;
    standing->stopped = json_object_get(value, "stop") != NULL;
    if (standing->gathering.released_ms != state.released_ms)
        standing->gathering.conduct = (struct conduct_news){ 0 };
    standing->gathering.released_ms = state.released_ms;
}

/* What it calls may begin the next change. */
static void on_stored(struct shared_record *record, const json_t *value)
{
    struct standing *standing = CONTAINER_OF(record, struct standing, record);
    const struct tenant *tenant = tenant_find(standing->name);
    struct requests answered = TAILQ_HEAD_INITIALIZER(answered);
    TAILQ_CONCAT(&answered, &standing->storing.requests, link);
    buf_free(&standing->storing.refunds);
    clear(&standing->storing);
    if (value != NULL)
        learn(standing, value);
    if (value != NULL && tenant != NULL && strcmp(tenant->id, standing->id) == 0) {
        if (standing->stopped)
            events->stopped(tenant, json_object_get(value, "stop"), standing->stops_it);
        events->changed(standing->name);
    }
    answer_all(standing, &answered, value != NULL);
}

static struct standing *standing_find(const struct tenant *tenant)
{
    return index_find(&standings, span_of(tenant->id));
}

static struct standing *standing_of(const struct tenant *tenant)
{
    static const struct shared_record_kind kind = { STANDING_SHELF, begin, apply, on_stored };
    struct standing *standing = standing_find(tenant);
    if (standing != NULL)
        return standing;
    standing = xcalloc(1, sizeof *standing);
    span_copy(standing->id, sizeof standing->id, span_of(tenant->id));
    span_copy(standing->name, sizeof standing->name, span_of(tenant->name));
    standing->record = (struct shared_record){
        .kind = &kind, .context = context, .key = standing->id, .keep_ms = KEEP_MS
    };
    clear(&standing->gathering);
    clear(&standing->storing);
    index_add(&standings, &standing->entry, span_of(standing->id), standing);
    return standing;
}

void standing_note(const struct tenant *tenant, enum conduct_fact fact, int64_t count,
                   int64_t accepted_ms)
{
    struct standing *standing = standing_of(tenant);
    if (accepted_ms < standing->gathering.released_ms)
        return;
    conduct_note(&standing->gathering.conduct, fact, count);
    if (fact == CONDUCT_BOUNCED || fact == CONDUCT_LATE_BOUNCE || fact == CONDUCT_COMPLAINT)
        shared_record_store(&standing->record);
    else
        shared_record_store_soon(&standing->record);
    if (fact == CONDUCT_BOUNCED || fact == CONDUCT_DELIVERED)
        events->changed(tenant->name);
}

/* Until its record has been read, a tenant is treated as a new one. Its first bounce reads it. */
int64_t standing_allowance(const struct tenant *tenant, int64_t nodes)
{
    const struct standing *standing = standing_find(tenant);
    if (standing == NULL)
        return conduct_allowance(&(struct conduct){ 0 }, nodes, 0);
    if (standing->stopped)
        return 0;
    const struct conduct_news *storing = &standing->storing.conduct,
                              *gathering = &standing->gathering.conduct;
    int64_t now_ms = context_now_ms(context);
    struct conduct conduct =
        conduct_after(conduct_after(standing->conduct, storing, now_ms), gathering, now_ms);
    return conduct_allowance(&conduct, nodes, storing->sum.bounces + gathering->sum.bounces);
}

void standing_check_stop(const struct tenant *tenant)
{
    struct standing *standing = standing_find(tenant);
    if (standing != NULL && standing->stopped)
        shared_record_store(&standing->record);
}

static void on_timeout(void *arg)
{
    struct standing_request *request = arg;
    standing_done_fn *done = request->done;
    request->done = NULL;
    done(request->arg, &(struct standing_answer){ .result = STANDING_STORE_AWAY });
}

static struct standing_request *ask(const struct tenant *tenant, int64_t recipients,
                                    standing_done_fn *done, void *arg)
{
    struct standing *standing = standing_of(tenant);
    struct standing_request *request = xmalloc(sizeof *request);
    *request = (struct standing_request){ .recipients = recipients,
                                          .hour_limit = tenant->quota_hour,
                                          .day_limit = tenant->quota_day,
                                          .done = done,
                                          .arg = arg };
    timer_init(&request->timeout, on_timeout, request);
    timer_start(&request->timeout, context->config->queue.store_timeout_ms);
    TAILQ_INSERT_TAIL(&standing->gathering.requests, request, link);
    shared_record_store(&standing->record);
    return request;
}

void standing_cancel(struct standing_request *request)
{
    timer_stop(&request->timeout);
    request->done = NULL;
}

struct standing_request *standing_take_quota(const struct tenant *tenant, int64_t recipients,
                                             standing_done_fn *done, void *arg)
{
    return ask(tenant, recipients, done, arg);
}

void standing_release(const struct tenant *tenant, standing_done_fn *done, void *arg)
{
    ask(tenant, 0, done, arg);
}

void standing_give_back(const struct tenant *tenant, int64_t recipients, int64_t taken_ms)
{
    refund(standing_of(tenant), (struct refund){ recipients, taken_ms });
}

void standing_count_use(const struct tenant *tenant, int64_t recipients)
{
    struct standing *standing = standing_of(tenant);
    standing->gathering.used += recipients;
    shared_record_store_soon(&standing->record);
}

json_t *standing_view(struct span stored, int64_t now_ms)
{
    json_t *value = json_read(stored, NULL), *used = json_object();
    struct state state = read_state(value);
    struct conduct conduct = conduct_after(state.conduct, &(struct conduct_news){ 0 }, now_ms);
    json_decref(value);
    json_set_int(used, "hour", quota_used(&state.hour, now_ms));
    json_set_int(used, "day", quota_used(&state.day, now_ms));
    return json_pack("{sososI}", "quotaUsed", used, "recent", add_counts(json_object(), &conduct),
                     "allowance", (json_int_t)conduct_allowance(&conduct, 1, 0));
}

void standings_start(const struct queue_context *queue, const struct standing_events *given)
{
    context = queue;
    events = given;
}
