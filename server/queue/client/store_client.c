#include "server/queue/client/store_client.h"

#include <sys/queue.h>

#include "base/log.h"
#include "base/loop.h"
#include "server/ipc/store_frames.h"

enum {
    BATCH_BYTES = 4 << 20,
    /* Patient requests ride with another batch once this old, or else go alone a little later. */
    RIDE_AFTER_MS = 15,
    PATIENCE_MS = 20,
    PATIENT_ENOUGH = 16,
    FIRST_RETRY_MS = 50,
    LAST_RETRY_MS = 1000,
    LEAST_CLOCK_STEP_MS = 2000,
    STUCK_FOR_MS = 60000, /* Unless such an operation works again sooner. */
};

struct request {
    TAILQ_ENTRY(request) link;
    request_done_fn *done; /* NULL once cancelled or timed out. */
    void *arg;
    int64_t submitted_ms;
    unsigned flags;
    enum store_op_kind kind;
    bool alone, replay;
    struct buf op;
};

TAILQ_HEAD(requests, request);

struct store_client {
    const char *name;
    const struct store_client_events *events;
    void (*before_batch)(void), (*before_row_changes)(void);
    bool has_row_changes; /* Some have joined the waiting requests since the last batch. */
    struct channel *worker;
    struct requests lease, urgent, patient, waiting, sent, unsettled;
    size_t patient_count;
    bool busy; /* A batch is out, even an empty one. */
    int64_t timeout_ms, retry_ms, clock_offset_ms, held_from_ms;
    bool has_own_clock;
    int64_t clock_lead_ms;    /* The store's time less elapsed_ms(), at its last answer; or 0. */
    int64_t unanswered_since; /* When the first batch since the last success left, or 0. */
    char error[600];          /* Empty unless failing. */
    char stuck_cause[600];
    int64_t stuck_until_ms[STORE_OP_KINDS];
    struct task send;
    struct timer retry, patience, expiry;
};

static void request_free(struct request *request)
{
    buf_free(&request->op);
    free(request);
}

static struct request *pop(struct requests *list)
{
    struct request *request = TAILQ_FIRST(list);
    if (request != NULL)
        TAILQ_REMOVE(list, request, link);
    return request;
}

static bool has_live_head(struct requests *list)
{
    while (!TAILQ_EMPTY(list) && TAILQ_FIRST(list)->done == NULL)
        request_free(pop(list));
    return !TAILQ_EMPTY(list);
}

/* The list that holds the next request to be sent, or NULL. */
static struct requests *next_list(struct store_client *client, bool held)
{
    bool has_urgent = has_live_head(&client->urgent), has_waiting = has_live_head(&client->waiting);
    if (!TAILQ_EMPTY(&client->lease))
        return &client->lease;
    if (held || !(has_urgent || has_waiting))
        return NULL;
    return has_urgent ? &client->urgent : &client->waiting;
}

static void fill_batch(struct store_client *client, bool held, struct buf *out)
{
    size_t bytes = 0;
    for (size_t count = 0; count < WORKER_BATCH_OPS; count++) {
        struct requests *list = next_list(client, held);
        if (list == NULL)
            return;
        struct request *request = TAILQ_FIRST(list);
        bytes += buf_len(&request->op);
        if (count > 0 && (request->alone || bytes > BATCH_BYTES))
            return;
        TAILQ_REMOVE(list, request, link);
        TAILQ_INSERT_TAIL(&client->sent, request, link);
        worker_put_op(out, request->replay, buf_peek(&request->op));
        if (request->alone)
            return;
    }
}

static void admit_patient(struct store_client *client)
{
    client->has_row_changes |= client->patient_count > 0; /* They are mostly outcomes. */
    TAILQ_CONCAT(&client->waiting, &client->patient, link);
    client->patient_count = 0;
    timer_stop(&client->patience);
}

/* After a failure even an empty batch is sent, to learn when the store is back. */
static void send_batch(void *arg)
{
    struct store_client *client = arg;
    bool held = elapsed_ms() >= client->held_from_ms;
    if (client->worker == NULL || client->busy || timer_running(&client->retry) ||
        (next_list(client, held) == NULL && client->unanswered_since == 0))
        return;
    if (client->patient_count > 0 &&
        elapsed_ms() - TAILQ_FIRST(&client->patient)->submitted_ms >= RIDE_AFTER_MS)
        admit_patient(client);
    if (client->before_batch != NULL)
        client->before_batch();
    if (client->has_row_changes && client->before_row_changes != NULL)
        client->before_row_changes();
    client->has_row_changes = false;
    fill_batch(client, held, channel_begin(client->worker, WORKER_BATCH));
    channel_end(client->worker);
    client->busy = true;
    if (client->unanswered_since == 0)
        client->unanswered_since = elapsed_ms();
}

static void on_patience_over(void *arg)
{
    struct store_client *client = arg;
    admit_patient(client);
    task_schedule(&client->send);
}

static void put_back_unsettled(struct store_client *client)
{
    for (struct request *last; (last = TAILQ_LAST(&client->unsettled, requests)) != NULL;) {
        struct requests *list = last->flags & REQUEST_URGENT ? &client->urgent : &client->waiting;
        TAILQ_REMOVE(&client->unsettled, last, link);
        TAILQ_INSERT_HEAD(list, last, link);
    }
    client->busy = false;
}

/* A store that answers may still be unable to take mail in, find it or hand it out. */
static void note_progress(struct store_client *client, enum store_op_kind kind,
                          enum store_result result, struct span reply)
{
    bool moves_mail = kind == STORE_APPEND || kind == STORE_COMMIT || kind == STORE_SCAN ||
                      kind == STORE_CLAIM || kind == STORE_MATCH_SUPPRESSED;
    if (result == STORE_AGAIN || !moves_mail)
        return;
    bool stuck = result == STORE_DAMAGED || result == STORE_UNAVAILABLE;
    client->stuck_until_ms[kind] = stuck ? elapsed_ms() + STUCK_FOR_MS : 0;
    if (stuck)
        span_copy(client->stuck_cause, sizeof client->stuck_cause,
                  result == STORE_DAMAGED ? reply : span_of(client->error));
}

static bool is_stuck(const struct store_client *client)
{
    for (size_t kind = 0; kind < STORE_OP_KINDS; kind++)
        if (client->stuck_until_ms[kind] > elapsed_ms())
            return true;
    return false;
}

static void settle(struct store_client *client, struct request *request, enum store_result result,
                   struct span reply)
{
    if (result == STORE_AGAIN && (request->flags & REQUEST_OPTIONAL) &&
        store_client_failing(client))
        result = STORE_UNAVAILABLE;
    note_progress(client, request->kind, result, reply);
    if (result == STORE_UNSUPPORTED) {
        log_error("the store's %s lacks operation %d", client->name, request->kind);
        result = STORE_UNAVAILABLE;
    } else if (result == STORE_DAMAGED) {
        reply = SPAN("");
        if (request->kind != STORE_LOAD && request->kind != STORE_READ)
            result = STORE_UNAVAILABLE;
    }
    if (result == STORE_AGAIN && request->done != NULL) {
        request->replay = true;
        struct requests *list =
            request->flags & REQUEST_LEASE ? &client->lease : &client->unsettled;
        TAILQ_INSERT_TAIL(list, request, link);
        return;
    }
    if (request->done != NULL)
        request->done(request->arg, result, &(struct wire){ .rest = reply });
    request_free(request);
}

static void note_health(struct store_client *client, const char *error)
{
    if (error[0] == '\0') {
        if (store_client_failing(client))
            log_event(LEVEL_INFO, "QUEUE_STORE_RECOVERED", FIELD_TEXT("worker", client->name));
        client->unanswered_since = 0;
        client->retry_ms = FIRST_RETRY_MS;
    } else {
        if (!store_client_failing(client))
            log_event(LEVEL_ERROR, "QUEUE_STORE_FAILED", FIELD_TEXT("worker", client->name),
                      FIELD_TEXT("cause", error));
        timer_start(&client->retry, client->retry_ms);
        client->retry_ms = lesser(client->retry_ms * 2, LAST_RETRY_MS);
    }
    span_copy(client->error, sizeof client->error, span_of(error));
}

static bool on_results(void *arg, unsigned type, struct wire *payload)
{
    struct store_client *client = arg;
    if (type != WORKER_RESULTS || !client->busy)
        return false;
    struct worker_health health = worker_read_health(payload);
    note_health(client, health.error);
    client->clock_offset_ms = health.clock_offset_ms;
    if (client->has_own_clock)
        client->clock_lead_ms = wall_ms() + client->clock_offset_ms - elapsed_ms();
    for (struct request *request; (request = pop(&client->sent)) != NULL;) {
        struct span reply;
        enum store_result result = worker_next_result(payload, &reply);
        settle(client, request, result, reply);
    }
    bool doubtful = store_client_failing(client) || !TAILQ_EMPTY(&client->unsettled);
    put_back_unsettled(client);
    task_schedule(&client->send);
    client->events->answered(doubtful);
    return wire_finished(payload);
}

static void detach(struct store_client *client)
{
    channel_free(&client->worker);
    for (struct request *request; (request = pop(&client->sent)) != NULL;)
        settle(client, request, STORE_AGAIN, SPAN(""));
    put_back_unsettled(client);
}

static void on_worker_closed(void *arg)
{
    struct store_client *client = arg;
    detach(client);
    client->events->worker_lost();
}

void store_client_attach(struct store_client *client, int fd)
{
    static const struct channel_events events = { on_results, on_worker_closed };
    if (client->worker != NULL)
        on_worker_closed(client);
    /* The reader may send the same frames as the writer. */
    client->worker = frame_channel_new(fd, ROLE_STORE_WRITER, &events, client);
    task_schedule(&client->send);
}

/* Returns the shortest time that a request of the list has left, or `next` if that is less. */
static int64_t expire(const struct store_client *client, struct requests *list, int64_t next)
{
    int64_t now = elapsed_ms();
    struct request *request;
    TAILQ_FOREACH (request, list, link) {
        request_done_fn *done = request->done;
        if (done == NULL || !(request->flags & REQUEST_TIMES_OUT))
            continue;
        int64_t left = request->submitted_ms + client->timeout_ms - now;
        if (left > 0) {
            next = left < next ? left : next;
            continue;
        }
        request->done = NULL;
        buf_free(&request->op);
        done(request->arg, STORE_UNAVAILABLE, &(struct wire){ 0 });
    }
    return next;
}

static void on_expiry(void *arg)
{
    struct store_client *client = arg;
    int64_t next = expire(client, &client->urgent, expire(client, &client->sent, INT64_MAX));
    next = expire(client, &client->waiting, next);
    timer_stop(&client->expiry);
    if (next != INT64_MAX)
        timer_start(&client->expiry, next + FIRST_RETRY_MS);
}

void store_client_submit(struct store_client *client, const struct store_op *op, unsigned flags,
                         request_done_fn *done, void *arg)
{
    struct request *request = xmalloc(sizeof *request);
    *request = (struct request){ .done = done,
                                 .arg = arg,
                                 .flags = flags,
                                 .kind = op->kind,
                                 .alone = store_op_runs_alone(op->kind) };
    buf_reserve(&request->op,
                256 + store_op_rows(op).len +
                    (store_op_uploads(op) ? op->upload.envelope.len + op->upload.chunk.len : 0));
    store_op_put(&request->op, op);
    request->submitted_ms = elapsed_ms();
    if ((flags & REQUEST_TIMES_OUT) && !timer_running(&client->expiry))
        timer_start(&client->expiry, client->timeout_ms);

    if (flags & REQUEST_PATIENT) {
        TAILQ_INSERT_TAIL(&client->patient, request, link);
        if (++client->patient_count == PATIENT_ENOUGH)
            on_patience_over(client);
        else if (client->patient_count == 1)
            timer_start(&client->patience, PATIENCE_MS);
        return;
    }
    client->has_row_changes |= op->kind == STORE_REMOVE || op->kind == STORE_DEFER ||
                               op->kind == STORE_RELEASE || op->kind == STORE_MOVE;
    if (flags & REQUEST_LEASE)
        TAILQ_INSERT_TAIL(&client->lease, request, link);
    else if (flags & REQUEST_URGENT)
        TAILQ_INSERT_TAIL(&client->urgent, request, link);
    else
        TAILQ_INSERT_TAIL(&client->waiting, request, link);
    task_schedule(&client->send);
}

void store_client_cancel(struct store_client *client, const void *arg)
{
    struct requests *lists[] = { &client->urgent, &client->patient, &client->waiting, &client->sent,
                                 &client->unsettled };
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        struct request *request;
        TAILQ_FOREACH (request, lists[i], link) {
            if (request->arg == arg) {
                request->done = NULL;
                buf_free(&request->op);
            }
        }
    }
}

struct store_client *store_client_new(const char *name, int64_t timeout_ms,
                                      const struct store_client_events *events)
{
    struct store_client *client = xmalloc(sizeof *client);
    *client = (struct store_client){
        .name = name, .events = events, .timeout_ms = timeout_ms, .retry_ms = FIRST_RETRY_MS
    };
    client->held_from_ms = INT64_MAX;
    TAILQ_INIT(&client->lease);
    TAILQ_INIT(&client->urgent);
    TAILQ_INIT(&client->patient);
    TAILQ_INIT(&client->waiting);
    TAILQ_INIT(&client->sent);
    TAILQ_INIT(&client->unsettled);
    task_init(&client->send, send_batch, client);
    timer_init(&client->retry, send_batch, client);
    timer_init(&client->patience, on_patience_over, client);
    timer_init(&client->expiry, on_expiry, client);
    return client;
}

void store_client_set_timeout(struct store_client *client, int64_t timeout_ms)
{
    client->timeout_ms = timeout_ms;
    timer_start(&client->expiry, 0);
}

void store_client_before_batch(struct store_client *client, void (*run)(void))
{
    client->before_batch = run;
}

void store_client_before_row_changes(struct store_client *client, void (*run)(void))
{
    client->before_row_changes = run;
}

void store_client_hold_from(struct store_client *client, int64_t from_ms)
{
    client->held_from_ms = from_ms;
    task_schedule(&client->send);
}

void store_client_note_own_clock(struct store_client *client)
{
    client->has_own_clock = true;
}

/* After a step of this machine's clock, the offset is wrong until the store answers again. */
int64_t store_client_now_ms(const struct store_client *client)
{
    int64_t now = wall_ms() + client->clock_offset_ms;
    int64_t steady = client->clock_lead_ms != 0 ? elapsed_ms() + client->clock_lead_ms : now;
    return llabs(now - steady) < LEAST_CLOCK_STEP_MS ? now : steady;
}

static bool all_cancelled(const struct requests *list)
{
    const struct request *request;
    TAILQ_FOREACH (request, list, link)
        if (request->done != NULL)
            return false;
    return true;
}

bool store_client_idle(const struct store_client *client)
{
    return !client->busy && client->patient_count == 0 && TAILQ_EMPTY(&client->lease) &&
           all_cancelled(&client->urgent) && all_cancelled(&client->waiting);
}

bool store_client_has_worker(const struct store_client *client)
{
    return client->worker != NULL;
}

bool store_client_failing(const struct store_client *client)
{
    return client->error[0] != '\0';
}

bool store_client_down(const struct store_client *client)
{
    return client->unanswered_since != 0 &&
           elapsed_ms() - client->unanswered_since > client->timeout_ms;
}

const char *store_client_error(const struct store_client *client)
{
    return store_client_failing(client) ? client->error
           : is_stuck(client)           ? client->stuck_cause
                                        : "the store did not answer in time";
}

bool store_client_is_well(const struct store_client *client)
{
    return store_client_has_worker(client) && !store_client_failing(client) &&
           !store_client_down(client) && !is_stuck(client);
}
