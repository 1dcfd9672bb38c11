#include "server/api/queue_side.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "server/ipc/methods.h"
#include "server/queue/client/records.h"
#include "server/queue/queue.h"

#define SHELF "idempotency"

struct holder {
    LIST_ENTRY(holder) link;
    json_t *ticket;
};

/* A question about a key, while the store works on it. */
struct errand {
    struct question *question;
    const json_t *ticket;
};

/* No longer than the API has connections. */
static LIST_HEAD(, holder) holders = LIST_HEAD_INITIALIZER(holders);

static struct span name_in(const json_t *ticket)
{
    return json_span(json_object_get(ticket, "name"));
}

static void drop(struct holder *holder)
{
    LIST_REMOVE(holder, link);
    json_decref(holder->ticket);
    free(holder);
}

/* A process that died gave nothing back. */
static bool is_abandoned(const struct holder *holder, const json_t *rival)
{
    pid_t pid = (pid_t)json_get_int(holder->ticket, "pid");
    return pid != json_get_int(rival, "pid") && kill(pid, 0) != 0;
}

static bool reserve(json_t *ticket)
{
    for (struct holder *holder = LIST_FIRST(&holders), *next; holder != NULL; holder = next) {
        next = LIST_NEXT(holder, link);
        if (is_abandoned(holder, ticket))
            drop(holder);
        else if (span_equal(name_in(holder->ticket), name_in(ticket)))
            return false;
    }
    struct holder *holder = xmalloc(sizeof *holder);
    holder->ticket = json_incref(ticket);
    LIST_INSERT_HEAD(&holders, holder, link);
    return true;
}

static void give_back(const json_t *ticket)
{
    struct holder *holder;
    LIST_FOREACH (holder, &holders, link)
        if (json_equal(holder->ticket, ticket))
            break;
    if (holder != NULL)
        drop(holder);
}

static void release(struct question *question, json_t *ticket)
{
    give_back(ticket);
    answer_json(question, 200, json_object());
}

static void answer_unavailable(struct question *question)
{
    answer_error(question, 500, "The queue is unavailable, try again later");
}

static void on_id_looked_up(void *question, enum store_result result, struct wire *reply)
{
    if (result == STORE_MISSING)
        answer_json(question, 200, json_object());
    else if (result == STORE_DONE)
        answer_error(question, 409, "A message with this id exists already");
    else
        answer_unavailable(question);
}

static void reserve_id(struct question *question, json_t *ticket)
{
    struct store_op op = { .kind = STORE_LOAD, .id = json_get_text(ticket, "name") };
    if (reserve(ticket))
        store_client_submit(queue.reader, &op, REQUEST_TIMES_OUT, on_id_looked_up, question);
    else
        answer_error(question, 409, "A message with this id is being stored");
}

static struct errand *errand_new(struct question *question, const json_t *ticket)
{
    struct errand *errand = xmalloc(sizeof *errand);
    *errand = (struct errand){ question, ticket };
    return errand;
}

static void on_key_looked_up(void *arg, enum store_result result, struct wire *reply)
{
    struct errand *errand = arg;
    struct store_record record;
    if (result != STORE_DONE && result != STORE_MORE)
        answer_unavailable(errand->question);
    else if (store_record_next(reply, &record) &&
             span_equal(span_of(record.key), name_in(errand->ticket)))
        answer_with(errand->question,
                    &(struct call_answer){ 200, "application/json", record.value, NULL });
    else
        answer_json(errand->question, 200, json_object());
    free(errand);
}

static void reserve_key(struct question *question, json_t *ticket)
{
    if (!reserve(ticket)) {
        answer_error(question, 409, "A request with this Idempotency-Key is under way");
        return;
    }
    records_from(SHELF, json_get_text(ticket, "name"), 1, REQUEST_TIMES_OUT, on_key_looked_up,
                 errand_new(question, ticket));
}

/* The key is free before the client hears, as its next request may go to another process. */
static void on_kept(void *arg, enum store_result result, struct wire *reply)
{
    struct errand *errand = arg;
    give_back(errand->ticket);
    if (result == STORE_DONE)
        answer_json(errand->question, 200, json_object());
    else
        answer_unavailable(errand->question);
    free(errand);
}

static void keep(struct question *question, json_t *parameters)
{
    const json_t *ticket = json_object_get(parameters, "ticket");
    struct buf value = { 0 };
    json_write(json_object_get(parameters, "value"), &value);
    struct store_record record = { json_get_text(ticket, "name"),
                                   queue_now_ms() + queue.config->api.idempotency_ttl_ms,
                                   buf_peek(&value) };
    record_put(SHELF, &record, REQUEST_TIMES_OUT, on_kept, errand_new(question, ticket));
    buf_free(&value);
}

void api_methods_add(void)
{
    method_add("api.reserveId", reserve_id);
    method_add("api.reserveKey", reserve_key);
    method_add("api.keep", keep);
    method_add("api.release", release);
}
