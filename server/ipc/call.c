#include "server/ipc/call.h"

#include <assert.h>

#include "base/clock.h"
#include "base/index.h"
#include "base/loop.h"

#define PATIENCE_MS MINUTE_MS

enum { UNSENT_LIMIT = 8 << 20 };

struct call {
    struct call **handle;
    int64_t tag; /* 0 once no answer can come. */
    struct index_entry entry;
    struct timer deadline;
    call_done_fn *done;
    void *arg;
};

static struct channel *channel;
static struct index open_calls;
static int64_t last_tag;

static bool send_call(int64_t tag, const char *method, json_t *parameters, size_t unsent_limit)
{
    bool sendable = channel != NULL && channel_unsent(channel) < unsent_limit;
    if (sendable) {
        struct buf *out = channel_begin(channel, LINK_CALL);
        wire_put_int(out, tag);
        wire_put_text(out, method);
        if (parameters != NULL)
            json_write(parameters, out);
        channel_end(channel);
    }
    json_decref(parameters);
    return sendable;
}

bool link_read_call(struct wire *in, struct call_request *request)
{
    request->tag = wire_int(in);
    request->method = wire_text(in);
    request->parameters = in->rest;
    return !in->bad;
}

static void finish(struct call *call, const struct call_answer *answer)
{
    call_done_fn *done = call->done;
    void *arg = call->arg;
    call_cancel(call->handle);
    done(arg, answer);
}

static void give_up(void *call)
{
    finish(call, &(struct call_answer){ .status = 503,
                                        .content_type = "application/json",
                                        .body = SPAN("{\"error\":\"The queue is unavailable\"}") });
}

static void start(struct call **handle, const char *method, json_t *parameters, size_t unsent_limit,
                  call_done_fn *done, void *arg)
{
    assert(*handle == NULL);
    struct call *call = *handle = xmalloc(sizeof *call);
    *call = (struct call){ .handle = handle, .tag = ++last_tag, .done = done, .arg = arg };
    index_add(&open_calls, &call->entry, KEY_OF(call->tag), call);
    timer_init(&call->deadline, give_up, call);
    bool sent = send_call(call->tag, method, parameters, unsent_limit);
    timer_start(&call->deadline, sent ? PATIENCE_MS : 0);
}

void call_queue(struct call **handle, const char *method, json_t *parameters, call_done_fn *done,
                void *arg)
{
    start(handle, method, parameters, UNSENT_LIMIT, done, arg);
}

void settle_with_queue(struct call **handle, const char *method, json_t *parameters,
                       call_done_fn *done, void *arg)
{
    if (handle != NULL)
        start(handle, method, parameters, SIZE_MAX, done, arg);
    else
        send_call(0, method, parameters, SIZE_MAX);
}

void call_cancel(struct call **handle)
{
    struct call *call = *handle;
    if (call == NULL)
        return;
    *handle = NULL;
    if (call->tag != 0)
        index_remove(&open_calls, &call->entry);
    timer_stop(&call->deadline);
    free(call);
}

struct channel *calls_channel(void)
{
    return channel != NULL && channel_unsent(channel) < UNSENT_LIMIT ? channel : NULL;
}

void calls_attach(struct channel *queue)
{
    channel = queue;
}

void calls_detach(void)
{
    channel = NULL;
    for (struct call *call; (call = index_any(&open_calls)) != NULL;) {
        index_remove(&open_calls, &call->entry);
        call->tag = 0;
        timer_start(&call->deadline, 0);
    }
}

void link_send_answer(struct channel *to, int64_t tag, const struct call_answer *answer)
{
    struct buf *out = channel_begin(to, LINK_ANSWER);
    wire_put_int(out, tag);
    wire_put_int(out, answer->status);
    wire_put_text(out, answer->content_type);
    wire_put_span(out, answer->body);
    if (answer->next != NULL)
        json_write(answer->next, out);
    channel_end(to);
}

bool calls_take_answer(struct wire *payload)
{
    int64_t tag = wire_int(payload);
    struct call_answer answer = { .status = (int)wire_int_below(payload, 600) };
    answer.content_type = wire_text(payload);
    answer.body = wire_span(payload);
    struct call *call = index_find(&open_calls, KEY_OF(tag));
    if (payload->bad || call == NULL)
        return !payload->bad;
    answer.next = payload->rest.len > 0 ? json_read(payload->rest, NULL) : NULL;
    finish(call, &answer);
    json_decref(answer.next);
    return true;
}
