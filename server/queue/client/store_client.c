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
};

struct request {
    TAILQ_ENTRY(request) link;
    request_done_fn *done; /* NULL once cancelled or timed out. */
    void *arg;
    int64_t submitted_ms;
    unsigned flags;
    bool alone, replay;
    struct buf op;
};

TAILQ_HEAD(requests, request);

struct store_client {
    const char *name;
    const struct store_client_events *events;
    void (*before_batch)(void);
    struct channel *worker;
    struct requests lease, urgent, patient, waiting, sent, unsettled;
    size_t patient_count;
    bool busy; /* A batch is out, even an empty one. */
    int64_t timeout_ms, retry_ms, clock_offset_ms, held_from_ms;
    int64_t unanswered_since; /* When the first batch since the last success left, or 0. */
    char error[600];          /* Empty unless failing. */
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

static bool has_live_head(struct requests *line)
{
    while (!TAILQ_EMPTY(line) && TAILQ_FIRST(line)->done == NULL)
        request_free(pop(line));
    return !TAILQ_EMPTY(line);
}

/* Where the next request to be sent is, or NULL. */
static struct requests *next_in_line(struct store_client *lane, bool held)
{
    bool has_urgent = has_live_head(&lane->urgent), has_waiting = has_live_head(&lane->waiting);
    if (!TAILQ_EMPTY(&lane->lease))
        return &lane->lease;
    if (held || !(has_urgent || has_waiting))
        return NULL;
    return has_urgent ? &lane->urgent : &lane->waiting;
}

static void fill_batch(struct store_client *lane, bool held, struct buf *out)
{
    size_t bytes = 0;
    for (size_t count = 0; count < WORKER_BATCH_OPS; count++) {
        struct requests *line = next_in_line(lane, held);
        if (line == NULL)
            return;
        struct request *request = TAILQ_FIRST(line);
        bytes += buf_len(&request->op);
        if (count > 0 && (request->alone || bytes > BATCH_BYTES))
            return;
        TAILQ_REMOVE(line, request, link);
        TAILQ_INSERT_TAIL(&lane->sent, request, link);
        worker_put_op(out, request->replay, buf_peek(&request->op));
        if (request->alone)
            return;
    }
}

static void admit_patient(struct store_client *lane)
{
    TAILQ_CONCAT(&lane->waiting, &lane->patient, link);
    lane->patient_count = 0;
    timer_stop(&lane->patience);
}

/* After a failure even an empty batch is sent, to learn when the store is back. */
static void send_batch(void *arg)
{
    struct store_client *lane = arg;
    bool held = elapsed_ms() >= lane->held_from_ms;
    if (lane->worker == NULL || lane->busy || timer_running(&lane->retry) ||
        (next_in_line(lane, held) == NULL && lane->unanswered_since == 0))
        return;
    if (lane->patient_count > 0 &&
        elapsed_ms() - TAILQ_FIRST(&lane->patient)->submitted_ms >= RIDE_AFTER_MS)
        admit_patient(lane);
    if (lane->before_batch != NULL)
        lane->before_batch();
    fill_batch(lane, held, channel_begin(lane->worker, WORKER_BATCH));
    channel_end(lane->worker);
    lane->busy = true;
    if (lane->unanswered_since == 0)
        lane->unanswered_since = elapsed_ms();
}

static void on_patience_over(void *arg)
{
    struct store_client *lane = arg;
    admit_patient(lane);
    task_schedule(&lane->send);
}

static void put_back_unsettled(struct store_client *lane)
{
    for (struct request *last; (last = TAILQ_LAST(&lane->unsettled, requests)) != NULL;) {
        struct requests *line = last->flags & REQUEST_URGENT ? &lane->urgent : &lane->waiting;
        TAILQ_REMOVE(&lane->unsettled, last, link);
        TAILQ_INSERT_HEAD(line, last, link);
    }
    lane->busy = false;
}

static void settle(struct store_client *lane, struct request *request, enum store_result result,
                   struct span reply)
{
    if (result == STORE_AGAIN && (request->flags & REQUEST_OPTIONAL) && store_client_failing(lane))
        result = STORE_UNAVAILABLE;
    if (result == STORE_AGAIN && request->done != NULL) {
        request->replay = true;
        struct requests *line = request->flags & REQUEST_LEASE ? &lane->lease : &lane->unsettled;
        TAILQ_INSERT_TAIL(line, request, link);
        return;
    }
    if (request->done != NULL)
        request->done(request->arg, result, &(struct wire){ .rest = reply });
    request_free(request);
}

static void note_health(struct store_client *lane, const char *error)
{
    if (error[0] == '\0') {
        if (store_client_failing(lane))
            log_event(LEVEL_INFO, "QUEUE_STORE_RECOVERED", FIELD_TEXT("worker", lane->name));
        lane->unanswered_since = 0;
        lane->retry_ms = FIRST_RETRY_MS;
    } else {
        if (!store_client_failing(lane))
            log_event(LEVEL_ERROR, "QUEUE_STORE_FAILED", FIELD_TEXT("worker", lane->name),
                      FIELD_TEXT("cause", error));
        timer_start(&lane->retry, lane->retry_ms);
        lane->retry_ms = lane->retry_ms * 2 < LAST_RETRY_MS ? lane->retry_ms * 2 : LAST_RETRY_MS;
    }
    span_copy(lane->error, sizeof lane->error, span_of(error));
}

static bool on_results(void *arg, unsigned type, struct wire *payload)
{
    struct store_client *lane = arg;
    if (type != WORKER_RESULTS || !lane->busy)
        return false;
    struct worker_health health = worker_read_health(payload);
    note_health(lane, health.error);
    lane->clock_offset_ms = health.clock_offset_ms;
    for (struct request *request; (request = pop(&lane->sent)) != NULL;) {
        struct span reply;
        enum store_result result = worker_next_result(payload, &reply);
        settle(lane, request, result, reply);
    }
    bool doubtful = store_client_failing(lane) || !TAILQ_EMPTY(&lane->unsettled);
    put_back_unsettled(lane);
    task_schedule(&lane->send);
    lane->events->answered(doubtful);
    return wire_finished(payload);
}

static void detach(struct store_client *lane)
{
    channel_free(&lane->worker);
    for (struct request *request; (request = pop(&lane->sent)) != NULL;)
        settle(lane, request, STORE_AGAIN, SPAN(""));
    put_back_unsettled(lane);
}

static void on_worker_closed(void *arg)
{
    struct store_client *lane = arg;
    detach(lane);
    lane->events->worker_lost();
}

void store_client_attach(struct store_client *lane, int fd)
{
    static const struct channel_events events = { on_results, on_worker_closed };
    if (lane->worker != NULL)
        on_worker_closed(lane);
    /* The reader may send the same frames as the writer. */
    lane->worker = frame_channel_new(fd, ROLE_STORE_WRITER, &events, lane);
    task_schedule(&lane->send);
}

/* Returns the shortest time that a request of the list has left, or `next` if that is less. */
static int64_t expire(const struct store_client *lane, struct requests *list, int64_t next)
{
    int64_t now = elapsed_ms();
    struct request *request;
    TAILQ_FOREACH (request, list, link) {
        request_done_fn *done = request->done;
        if (done == NULL || !(request->flags & REQUEST_TIMES_OUT))
            continue;
        int64_t left = request->submitted_ms + lane->timeout_ms - now;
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
    struct store_client *lane = arg;
    int64_t next = expire(lane, &lane->urgent, expire(lane, &lane->sent, INT64_MAX));
    next = expire(lane, &lane->waiting, next);
    timer_stop(&lane->expiry);
    if (next != INT64_MAX)
        timer_start(&lane->expiry, next + FIRST_RETRY_MS);
}

void store_client_submit(struct store_client *lane, const struct store_op *op, unsigned flags,
                         request_done_fn *done, void *arg)
{
    struct request *request = xmalloc(sizeof *request);
    *request = (struct request){
        .done = done, .arg = arg, .flags = flags, .alone = store_op_runs_alone(op->kind)
    };
    buf_reserve(&request->op, 256 + op->rows.len + op->envelope.len + op->chunk.len);
    store_op_put(&request->op, op);
    request->submitted_ms = elapsed_ms();
    if ((flags & REQUEST_TIMES_OUT) && !timer_running(&lane->expiry))
        timer_start(&lane->expiry, lane->timeout_ms);

    if (flags & REQUEST_PATIENT) {
        TAILQ_INSERT_TAIL(&lane->patient, request, link);
        if (++lane->patient_count == PATIENT_ENOUGH)
            on_patience_over(lane);
        else if (lane->patient_count == 1)
            timer_start(&lane->patience, PATIENCE_MS);
        return;
    }
    if (flags & REQUEST_LEASE)
        TAILQ_INSERT_TAIL(&lane->lease, request, link);
    else if (flags & REQUEST_URGENT)
        TAILQ_INSERT_TAIL(&lane->urgent, request, link);
    else
        TAILQ_INSERT_TAIL(&lane->waiting, request, link);
    task_schedule(&lane->send);
}

void store_client_cancel(struct store_client *lane, const void *arg)
{
    struct requests *lists[] = { &lane->urgent, &lane->patient, &lane->waiting, &lane->sent,
                                 &lane->unsettled };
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
    struct store_client *lane = xmalloc(sizeof *lane);
    *lane = (struct store_client){
        .name = name, .events = events, .timeout_ms = timeout_ms, .retry_ms = FIRST_RETRY_MS
    };
    lane->held_from_ms = INT64_MAX;
    TAILQ_INIT(&lane->lease);
    TAILQ_INIT(&lane->urgent);
    TAILQ_INIT(&lane->patient);
    TAILQ_INIT(&lane->waiting);
    TAILQ_INIT(&lane->sent);
    TAILQ_INIT(&lane->unsettled);
    task_init(&lane->send, send_batch, lane);
    timer_init(&lane->retry, send_batch, lane);
    timer_init(&lane->patience, on_patience_over, lane);
    timer_init(&lane->expiry, on_expiry, lane);
    return lane;
}

void store_client_set_timeout(struct store_client *lane, int64_t timeout_ms)
{
    lane->timeout_ms = timeout_ms;
    timer_start(&lane->expiry, 0);
}

void store_client_before_batch(struct store_client *lane, void (*run)(void))
{
    lane->before_batch = run;
}

void store_client_hold_from(struct store_client *lane, int64_t from_ms)
{
    lane->held_from_ms = from_ms;
    task_schedule(&lane->send);
}

int64_t store_client_now_ms(const struct store_client *lane)
{
    return wall_ms() + lane->clock_offset_ms;
}

static bool all_cancelled(const struct requests *line)
{
    const struct request *request;
    TAILQ_FOREACH (request, line, link)
        if (request->done != NULL)
            return false;
    return true;
}

bool store_client_idle(const struct store_client *lane)
{
    return !lane->busy && lane->patient_count == 0 && TAILQ_EMPTY(&lane->lease) &&
           all_cancelled(&lane->urgent) && all_cancelled(&lane->waiting);
}

bool store_client_has_worker(const struct store_client *lane)
{
    return lane->worker != NULL;
}

bool store_client_failing(const struct store_client *lane)
{
    return lane->error[0] != '\0';
}

bool store_client_down(const struct store_client *lane)
{
    return lane->unanswered_since != 0 && elapsed_ms() - lane->unanswered_since > lane->timeout_ms;
}

const char *store_client_error(const struct store_client *lane)
{
    return store_client_failing(lane) ? lane->error : "the store did not answer in time";
}
