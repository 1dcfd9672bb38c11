/* server/api/batch/send_batch.c - POST /send-batch: a personal message for each of many recipients.
 * A worker composes them, and they stream into intake one after another. Only a window of them is
 * on its way to the store, so other mail waits for no more than that. */
#include <string.h>

#include "base/log.h"
#include "server/api/batch/ledger.h"
#include "server/api/batch/worker.h"
#include "server/api/router.h"
#include "server/api/submit.h"
#include "server/hook/hook.h"

enum {
    WINDOW = 256, /* Messages, which the batches that are running share. */
    SCANNED_WINDOW = 16,
    WINDOW_BYTES = 4 << 20,
    STEPS_IN_A_TURN = 64,
    ANSWER_MEMORY = 1024,
    SMALL_BATCH = 20, /* One that is no larger is ordinary mail. */
    USUAL_RETRY_S = 10,
};

/* One recipient's message, until it has its answer. */
struct letter {
    LIST_ENTRY(letter) link;
    struct batch *batch;
    size_t index, size, unwritten;
    struct composed composed; /* Without the message. */
    struct api_mail mail;
    struct call *keeping;
};

struct batch {
    struct request *request;
    enum { CHECKING, OPENING, SENDING, OVER } phase;
    struct batch_worker worker;
    struct task advance;
    json_t *addresses;
    LIST_HEAD(, letter) letters;
    size_t letter_count, letter_bytes;
    struct letter *writing;
    json_t *halt;   /* The answer for all that are left, once a quota or a pause has stopped it. */
    bool contested; /* Another request has a recipient's message under way. */
    struct ledger ledger;
};

/* Answers */

static json_t *answer_queued(const char *id)
{
    return json_pack("{ssss}", "status", "queued", "id", id);
}

static json_t *answer_failed(const char *cause)
{
    return json_pack("{ssso}", "status", "failed", "error", json_of_text(cause));
}

static json_t *answer_deferred(const char *cause, int retry_after_s)
{
    return json_pack("{sssosi}", "status", "deferred", "error", json_of_text(cause), "retryAfter",
                     retry_after_s > 0 ? retry_after_s : USUAL_RETRY_S);
}

static json_t *list_answers(struct batch *batch)
{
    static const char *const keys[] = { "status", "id", "error", "retryAfter" };
    json_t *reply = json_pack("{sisisi}", "queued", 0, "failed", 0, "deferred", 0);
    json_t *list = json_array(), *address;
    size_t index;
    json_array_foreach (batch->addresses, index, address) {
        const json_t *answer = batch->ledger.answers[index];
        if (answer == NULL && batch->halt == NULL) {
            log_error("the process that composed a batch has died");
            batch->halt = answer_deferred("The message could not be composed, try again later", 0);
        }
        answer = answer != NULL ? answer : batch->halt;
        json_t *entry = json_pack("{sO}", "to", address);
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            if (json_object_get(answer, keys[i]) != NULL)
                json_object_set(entry, keys[i], json_object_get(answer, keys[i]));
        json_array_append_new(list, entry);
        const char *status = text_in(answer, "status");
        json_set_int(reply, status, json_get_int(reply, status) + 1);
    }
    json_object_set_new(reply, "recipients", list);
    return reply;
}

static void finish(struct batch *batch)
{
    batch->phase = OVER;
    if (batch->contested) {
        reply_header(batch->request, "Retry-After", "1");
        reply_error(batch->request, 409, "A request with this Idempotency-Key is under way");
        return;
    }
    if (batch->ledger.is_repeat)
        reply_header(batch->request, "Idempotent-Replayed", "true");
    reply_json(batch->request, 200, list_answers(batch));
}

/* Letters */

static void letter_free(struct letter *letter)
{
    struct batch *batch = letter->batch;
    LIST_REMOVE(letter, link);
    batch->letter_count--;
    batch->letter_bytes -= letter->size;
    call_cancel(&letter->keeping);
    api_mail_end(&letter->mail);
    composed_free(&letter->composed);
    free(letter);
}

/* Takes over the answer, and frees the letter. */
static void settle(struct letter *letter, json_t *answer)
{
    struct batch *batch = letter->batch;
    json_decref(batch->ledger.answers[letter->index]);
    batch->ledger.answers[letter->index] = answer;
    letter_free(letter);
    task_schedule(&batch->advance);
}

static void on_refusal_kept(void *arg, const struct call_answer *answer)
{
    struct letter *letter = arg;
    json_t *kept = json_read(answer->body, NULL), *standing = json_object_get(kept, "reply");
    letter->batch->contested |= answer->status == 409;
    settle(letter, standing != NULL
                       ? json_incref(standing)
                       : answer_deferred("The queue is unavailable, try again later", 0));
    json_decref(kept);
}

/* A hook or a scanner might decide otherwise the next time, so a repeat does not ask it again. */
static void refuse_for_good(struct letter *letter, const char *cause)
{
    json_t *answer = answer_failed(cause);
    if (ledger_keep(&letter->batch->ledger, letter->index, answer, &letter->keeping,
                    on_refusal_kept, letter))
        json_decref(answer);
    else
        settle(letter, answer);
}

static void on_done(void *arg, const struct failure *failure)
{
    struct letter *letter = arg;
    struct batch *batch = letter->batch;
    const char *dropped = submission_result(letter->mail.submission).dropped;
    if (dropped != NULL) {
        refuse_for_good(letter, dropped);
    } else if (failure == NULL) {
        settle(letter, answer_queued(letter->mail.id));
    } else if (failure->code >= 500) {
        refuse_for_good(letter, failure->cause);
    } else if (failure->code == 450) { /* A plugin's refusal that names no code. */
        settle(letter, answer_failed(failure->cause));
    } else {
        json_t *answer = answer_deferred(failure->cause, failure->retry_after_s);
        batch->contested |= failure->code == 409;
        if (failure->retry_after_s > 0 && batch->halt == NULL)
            batch->halt = json_incref(answer);
        settle(letter, answer);
    }
}

static void on_writable(void *arg)
{
    task_schedule(&((struct letter *)arg)->batch->advance);
}

static void read_envelope(const struct batch *batch, const json_t *line, struct composed *composed)
{
    const json_t *to = json_object_get(line, "to");
    const char *from = json_get_text(line, "from");
    json_t *fields = json_object_get(line, "fields");
    composed->from = from != NULL ? xstrdup(from) : NULL;
    composed->to = xcalloc(json_array_size(to) + 1, sizeof *composed->to);
    for (; composed->to_count < json_array_size(to); composed->to_count++)
        composed->to[composed->to_count] =
            span_dup(json_span(json_array_get(to, composed->to_count)));
    composed->fields = json_is_object(fields) ? json_incref(fields) : json_object();
    if (json_array_size(batch->addresses) > SMALL_BATCH)
        json_set_text(composed->fields, ENVELOPE_BATCH_KEY, batch->ledger.batch);
}

/* The bytes of one that is refused here are still read, and thrown away. */
static void begin_letter(struct batch *batch, const json_t *line)
{
    static const struct upload_events events = { on_writable, on_done };
    struct letter *letter = xcalloc(1, sizeof *letter);
    letter->batch = batch;
    letter->index = (size_t)json_get_int(line, "index") % BATCH_LIMIT;
    letter->size = letter->unwritten = (size_t)json_get_int(line, "size");
    LIST_INSERT_HEAD(&batch->letters, letter, link);
    batch->letter_count++;
    batch->letter_bytes += letter->size;
    if (json_get_text(line, "error") != NULL) {
        settle(letter, answer_failed(json_get_text(line, "error")));
        return;
    }
    batch->writing = letter;
    read_envelope(batch, line, &letter->composed);
    struct buf error = { 0 };
    int status = api_mail_check(&letter->mail, batch->request, &letter->composed, &error);
    api_mail_submit(&letter->mail, batch->request, setup_of_composed(&letter->composed), &events,
                    letter);
    if (status != 200) {
        struct failure refusal =
            failure_local(FAILED_MESSAGE, 550, STATUS(5, 7, 1), "%s", buf_text(&error));
        submission_fail(letter->mail.submission, INTAKE_POLICY_REFUSAL, &refusal);
    }
    buf_free(&error);
}

/* False if it has to wait. */
static bool write_letter(struct batch *batch)
{
    struct letter *letter = batch->writing;
    if (letter->unwritten == 0) {
        json_t *answer = answer_queued(letter->mail.id);
        ledger_bind(&batch->ledger, letter->index, answer);
        json_decref(answer);
        batch->writing = NULL;
        submission_end(letter->mail.submission);
        return true;
    }
    if (batch->worker.state == WORKER_ENDED) {
        batch->writing = NULL;
        letter_free(letter);
        return true;
    }
    if (submission_congested(letter->mail.submission))
        return false;
    struct span bytes = batch_worker_take(&batch->worker, letter->unwritten);
    letter->unwritten -= bytes.len;
    if (bytes.len > 0)
        submission_write(letter->mail.submission, bytes);
    return bytes.len > 0;
}

/* The batch */

/* Each message in the window has a connection to a scanner or a milter, which serves few at a time.
 * Other mail would wait behind them there, or time out. */
static size_t window(void)
{
    return hook_wanted(HOOK_MESSAGE_STORE) || hook_wanted(HOOK_API_MAIL) ? SCANNED_WINDOW : WINDOW;
}

/* False if it has to wait. */
static bool send_more(struct batch *batch)
{
    if (batch->writing != NULL)
        return write_letter(batch);
    if (batch->halt != NULL)
        batch_worker_stop(&batch->worker);
    if (batch->letter_count * batch_workers_running() >= window() ||
        batch->letter_bytes >= WINDOW_BYTES)
        return false;
    json_t *line = batch_worker_take_line(&batch->worker);
    if (line == NULL) {
        if (batch->worker.state == WORKER_ENDED && batch->letter_count == 0)
            finish(batch);
        return false;
    }
    begin_letter(batch, line);
    json_decref(line);
    return true;
}

static void start_sending(struct request *request)
{
    struct batch *batch = request->state;
    batch->phase = SENDING;
    task_schedule(&batch->advance);
}

/* A bad request does not use its key up. */
static void take_verdict(struct batch *batch)
{
    struct request *request = batch->request;
    json_t *line = batch_worker_take_line(&batch->worker);
    if (line == NULL && batch->worker.state != WORKER_ENDED)
        return;
    batch->phase = OPENING;
    batch->addresses = json_incref(json_object_get(line, "addresses"));
    size_t count = json_array_size(batch->addresses);
    if (json_get_text(line, "error") != NULL) {
        reply_json(request, 400, json_incref(line));
    } else if (count == 0 || count > BATCH_LIMIT) {
        reply_header(request, "Retry-After", "10");
        reply_error(request, 503, "The messages could not be composed, try again later");
    } else if (request_hold(request, count * ANSWER_MEMORY)) {
        ledger_open(&batch->ledger, start_sending);
    }
    json_decref(line);
}

static void advance(void *arg)
{
    struct batch *batch = arg;
    if (batch->phase == CHECKING)
        take_verdict(batch);
    for (int steps = 0; batch->phase == SENDING && send_more(batch); steps++) {
        if (steps == STEPS_IN_A_TURN) {
            task_schedule(&batch->advance);
            return;
        }
    }
}

static void start_worker(struct request *request)
{
    struct batch *batch = request->state;
    batch_worker_start(&batch->worker, request, batch->ledger.answers, &batch->advance);
}

static void begin(struct request *request)
{
    if (!request_may_send(request))
        return;
    struct batch *batch = request->state = xcalloc(1, sizeof *batch);
    batch->request = request;
    task_init(&batch->advance, advance, batch);
    idempotency_begin_parts(&batch->ledger.idempotency, request);
}

/* The body is hashed as it comes, as all of it at once would stall the loop. */
static void take_data(struct request *request, struct span bytes)
{
    struct batch *batch = request->state;
    idempotency_read(&batch->ledger.idempotency, bytes);
    if (request_hold(request, bytes.len))
        buf_append(&request->body, bytes);
}

static void end(struct request *request)
{
    ledger_recall(&((struct batch *)request->state)->ledger, start_worker);
}

static void release(struct request *request)
{
    struct batch *batch = request->state;
    for (struct letter *letter = LIST_FIRST(&batch->letters), *next; letter != NULL;
         letter = next) {
        next = LIST_NEXT(letter, link);
        letter_free(letter);
    }
    batch_worker_stop(&batch->worker);
    task_cancel(&batch->advance);
    ledger_end(&batch->ledger);
    json_decref(batch->addresses);
    json_decref(batch->halt);
    free(batch);
}

const struct handler send_batch_handler = {
    .begin = begin, .data = take_data, .end = end, .release = release, .takes_mail = true
};
