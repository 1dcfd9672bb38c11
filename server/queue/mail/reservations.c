#include "server/queue/mail/reservations.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "server/ipc/methods.h"
#include "server/queue/client/records.h"
#include "server/queue/mail/arrival.h"

enum { PARTS_AT_ONCE = 500 };

struct holder {
    LIST_ENTRY(holder) link;
    json_t *ticket;
    struct buf message_ids; /* Wired: of the messages that are to be stored under the key. */
};

/* A question about a key, while the store works on it. */
struct key_request {
    struct question *question;
    const json_t *ticket;
    bool held_by_another, asked_writer;
};

static const struct queue_context *context;
/* The API's connections bound the length of this list. */
static LIST_HEAD(, holder) holders = LIST_HEAD_INITIALIZER(holders);

static struct span name_in(const json_t *ticket)
{
    return json_span(json_object_get(ticket, "name"));
}

static void drop(struct holder *holder)
{
    LIST_REMOVE(holder, link);
    for (struct wire ids = { .rest = buf_peek(&holder->message_ids) }; wire_more(&ids);)
        arrival_forget_key(wire_text(&ids));
    buf_free(&holder->message_ids);
    json_decref(holder->ticket);
    free(holder);
}

/* An API process that has died cannot release its reservations. */
static bool is_abandoned(const struct holder *holder, const json_t *rival)
{
    pid_t pid = (pid_t)json_get_int(holder->ticket, "pid");
    return pid != json_get_int(rival, "pid") && kill(pid, 0) != 0 && errno == ESRCH;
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
    *holder = (struct holder){ .ticket = json_incref(ticket) };
    LIST_INSERT_HEAD(&holders, holder, link);
    return true;
}

static struct holder *holder_of(const json_t *ticket)
{
    struct holder *holder;
    LIST_FOREACH (holder, &holders, link)
        if (json_equal(holder->ticket, ticket))
            break;
    return holder;
}

static void give_back(const json_t *ticket)
{
    struct holder *holder = holder_of(ticket);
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
    struct store_op op = { .kind = STORE_LOAD, .message.id = json_get_text(ticket, "name") };
    if (reserve(ticket))
        store_client_submit(context->reader, &op, REQUEST_TIMES_OUT, on_id_looked_up, question);
    else
        answer_error(question, 409, "A message with this id is being stored");
}

static struct key_request *key_request_new(struct question *question, const json_t *ticket)
{
    struct key_request *request = xmalloc(sizeof *request);
    *request = (struct key_request){ .question = question, .ticket = ticket };
    return request;
}

/* A key that is taken may be about to be settled, as after a start. The writer knows that first. */
static void on_key_looked_up(void *arg, enum store_result result, struct wire *reply)
{
    struct key_request *request = arg;
    struct store_record record;
    bool found = store_record_next(reply, &record) &&
                 span_equal(span_of(record.key), name_in(request->ticket));
    if (result != STORE_DONE && result != STORE_MORE) {
        answer_unavailable(request->question);
    } else if (found && !span_starts(record.value, KEY_TAKEN_PREFIX)) {
        answer_with(request->question,
                    &(struct call_answer){ 200, "application/json", record.value, NULL });
    } else if (request->held_by_another || (found && request->asked_writer)) {
        answer_error(request->question, 409, KEY_IN_USE);
    } else if (!found) {
        answer_json(request->question, 200, json_object());
    } else {
        request->asked_writer = true;
        records_from(context->writer, KEY_SHELF, record.key, 1, REQUEST_TIMES_OUT, on_key_looked_up,
                     request);
        return;
    }
    free(request);
}

static void reserve_key(struct question *question, json_t *ticket)
{
    struct key_request *request = key_request_new(question, ticket);
    request->held_by_another = !reserve(ticket);
    records_from(context->reader, KEY_SHELF, json_get_text(ticket, "name"), 1, REQUEST_TIMES_OUT,
                 on_key_looked_up, request);
}

/* The caller frees it. */
static char *key_of(const json_t *parameters, const char *part)
{
    return xasprintf("%s%s", text_in(json_object_get(parameters, "ticket"), "name"),
                     text_in(parameters, part));
}

static void bind_key(struct question *question, json_t *parameters)
{
    struct holder *holder = holder_of(json_object_get(parameters, "ticket"));
    const char *id = json_get_text(parameters, "id");
    if (holder != NULL && id != NULL) {
        char *key = key_of(parameters, "part");
        wire_put_text(&holder->message_ids, id);
        arrival_expect_key(id, key, json_object_get(parameters, "value"));
        free(key);
    }
    answer_json(question, 200, json_object());
}

/* The key is free before the client hears, as its next request may go to another process. */
static void on_kept(void *arg, enum store_result result, struct wire *reply)
{
    struct key_request *request = arg;
    give_back(request->ticket);
    if (result == STORE_DONE)
        answer_json(request->question, 200, json_object());
    else
        answer_unavailable(request->question);
    free(request);
}

static void store_value(const json_t *parameters, request_done_fn *done, void *arg)
{
    char *key = key_of(parameters, "part");
    struct buf value = { 0 };
    json_write(json_object_get(parameters, "value"), &value);
    struct store_record record = {
        key, context_now_ms(context) + context->config->api.idempotency_ttl_ms, buf_peek(&value)
    };
    record_swap(context->writer, KEY_SHELF, &record, SPAN(""), REQUEST_TIMES_OUT, done, arg);
    buf_free(&value);
    free(key);
}

static void keep(struct question *question, json_t *parameters)
{
    store_value(parameters, on_kept,
                key_request_new(question, json_object_get(parameters, "ticket")));
}

/* Keys with parts */

static void reserve_name(struct question *question, json_t *ticket)
{
    if (reserve(ticket))
        answer_json(question, 200, json_object());
    else
        answer_error(question, 409, KEY_IN_USE);
}

static void on_parts_listed(void *arg, enum store_result result, struct wire *reply)
{
    struct key_request *request = arg;
    struct span name = name_in(request->ticket);
    json_t *parts = json_object();
    const char *last = NULL;
    for (struct store_record record; store_record_next(reply, &record);) {
        last = span_equal(span_head(span_of(record.key), name.len), name) ? record.key + name.len
                                                                          : NULL;
        if (last != NULL && !span_starts(record.value, KEY_TAKEN_PREFIX))
            json_object_set_new(parts, last, json_read(record.value, NULL));
    }
    if (result == STORE_DONE || result == STORE_MORE)
        answer_json(
            request->question, 200,
            json_pack("{sOss*}", "parts", parts, "after", result == STORE_MORE ? last : NULL));
    else
        answer_unavailable(request->question);
    json_decref(parts);
    free(request);
}

/* It asks the writer, which is the first to know of the keys that a start has settled. */
static void list_parts(struct question *question, json_t *parameters)
{
    char *key = key_of(parameters, "after");
    struct key_request *request = key_request_new(question, json_object_get(parameters, "ticket"));
    if (json_object_get(parameters, "after") != NULL)
        records_after(context->writer, KEY_SHELF, key, PARTS_AT_ONCE, REQUEST_TIMES_OUT,
                      on_parts_listed, request);
    else
        records_from(context->writer, KEY_SHELF, key, 1, REQUEST_TIMES_OUT, on_parts_listed,
                     request);
    free(key);
}

static void on_part_kept(void *question, enum store_result result, struct wire *reply)
{
    if (result != STORE_DONE)
        answer_unavailable(question);
    else if (span_starts(reply->rest, KEY_TAKEN_PREFIX))
        answer_error(question, 409, KEY_IN_USE);
    else
        answer_with(question, &(struct call_answer){ 200, "application/json", reply->rest, NULL });
}

static void keep_part(struct question *question, json_t *parameters)
{
    store_value(parameters, on_part_kept, question);
}

void reservations_start(const struct queue_context *queue)
{
    context = queue;
    method_add("api.reserveId", reserve_id);
    method_add("api.reserveKey", reserve_key);
    method_add("api.bindKey", bind_key);
    method_add("api.keep", keep);
    method_add("api.reserveName", reserve_name);
    method_add("api.listParts", list_parts);
    method_add("api.keepPart", keep_part);
    method_add("api.release", release);
}
