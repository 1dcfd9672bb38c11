#include "server/api/composing.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/log.h"
#include "base/loop.h"
#include "base/text_file.h"
#include "base/wire.h"
#include "proto/mime_library.h"
#include "server/api/api.h"
#include "server/api/form.h"
#include "server/jail/jail.h"

enum {
    LARGE_BODY = 512 << 10, /* At its worst, a smaller one takes some 50 ms. */
    READ_SIZE = 1 << 20,
    MOST_GROWTH = 128, /* A request of nothing but empty attachments grows less. */
};

/* The first is the one that the process works on. */
static TAILQ_HEAD(, composing) waiting = TAILQ_HEAD_INITIALIZER(waiting);

static struct {
    pid_t pid; /* 0 while there is none. */
    ev_io reader;
    struct buf answer; /* What put_answer() makes, then the message. */
    size_t answer_limit;
    struct timer next, deadline;
} process;

/* Returns the status for the reply. Unless that is 200, appends the cause to error. */
static int compose(struct request *request, struct composed *composed, struct buf *error)
{
    json_t *fields;
    int status = form_parse(request, &fields, error);
    if (status == 200 && !compose_message(fields, api.config->hostname, composed, error))
        status = 500;
    json_decref(fields);
    return status;
}

static void conclude(struct composing *composing, struct request *request, int status,
                     const char *error)
{
    if (status == 200)
        composing->proceed(request);
    else if (status == 500)
        reply_error(request, status_of_mistake(request), "%s", error);
    else
        form_refuse(request, status, error);
}

static void compose_here(struct composing *composing, struct request *request)
{
    struct buf error = { 0 };
    int status = compose(request, &composing->composed, &error);
    conclude(composing, request, status, buf_text(&error));
    buf_free(&error);
}

static void put_answer(struct buf *out, int status, const char *error,
                       const struct composed *composed)
{
    struct buf fields = { 0 };
    if (composed->fields != NULL)
        json_write(composed->fields, &fields);
    wire_put_int(out, status);
    wire_put_text(out, error);
    wire_put_span(out, buf_peek(&fields));
    wire_put_text(out, composed->from);
    wire_put_text(out, composed->warning);
    wire_put_int(out, (int64_t)composed->to_count);
    for (size_t i = 0; i < composed->to_count; i++)
        wire_put_text(out, composed->to[i]);
    wire_put_int(out, (int64_t)buf_len(&composed->message));
    buf_free(&fields);
}

/* After the status and the error. Leaves the message in the wire; false unless that is whole. */
static bool get_answer(struct wire *in, struct composed *composed)
{
    struct span fields = wire_span(in);
    const char *from = wire_text(in);
    const char *warning = wire_text(in);
    size_t count = (size_t)wire_int_below(in, (int64_t)in->rest.len);
    composed->fields = fields.len > 0 ? json_read(fields, NULL) : NULL;
    composed->from = *from != '\0' ? xstrdup(from) : NULL;
    composed->warning = *warning != '\0' ? xstrdup(warning) : NULL;
    composed->to = xcalloc(count + 1, sizeof *composed->to);
    while (composed->to_count < count)
        composed->to[composed->to_count++] = xstrdup(wire_text(in));
    size_t size = (size_t)wire_int(in);
    return !in->bad && in->rest.len == size &&
           (fields.len == 0 || json_is_object(composed->fields));
}

static _Noreturn void compose_and_exit(struct request *request)
{
    struct composed composed = { 0 };
    struct buf error = { 0 }, answer = { 0 };
    int status = compose(request, &composed, &error);
    if (status != 200)
        composed_free(&composed);
    put_answer(&answer, status, buf_text(&error), &composed);
    bool written = write_all(HELPER_FD, buf_peek(&answer)) &&
                   write_all(HELPER_FD, buf_peek(&composed.message));
    jail_exit(written ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void stop_process(void)
{
    timer_stop(&process.deadline);
    ev_io_stop(process_loop, &process.reader);
    close(process.reader.fd);
    process.pid = 0;
}

static struct request *stop_waiting(struct composing *composing)
{
    struct request *request = composing->request;
    if (composing == TAILQ_FIRST(&waiting) && process.pid != 0) {
        stop_process();
        buf_free(&process.answer);
    }
    TAILQ_REMOVE(&waiting, composing, link);
    composing->request = NULL;
    timer_start(&process.next, 0);
    return request;
}

static void give_up(struct request *request)
{
    reply_error(request, 500, "The message could not be composed, try again later");
}

static void on_deadline(void *arg)
{
    log_error("composing a large message took longer than api.timeout");
    give_up(stop_waiting(TAILQ_FIRST(&waiting)));
}

static void take_answer(struct composing *composing)
{
    struct buf *answer = &composing->composed.message;
    *answer = process.answer;
    process.answer = (struct buf){ 0 };
    struct request *request = stop_waiting(composing);
    struct wire in = { .rest = buf_peek(answer) };
    int status = (int)wire_int_below(&in, 600);
    char *error = xstrdup(wire_text(&in));
    if (get_answer(&in, &composing->composed)) {
        buf_consume(answer, buf_len(answer) - in.rest.len);
        conclude(composing, request, status, error);
    } else {
        log_error("the process that composed a large message has died");
        give_up(request);
    }
    free(error);
}

static void on_readable(struct ev_loop *loop, ev_io *reader, int events)
{
    ssize_t count = read(reader->fd, buf_reserve(&process.answer, READ_SIZE), READ_SIZE);
    if (count > 0 && buf_len(&process.answer) < process.answer_limit)
        buf_commit(&process.answer, (size_t)count);
    else if (count >= 0 || (errno != EAGAIN && errno != EINTR))
        take_answer(TAILQ_FIRST(&waiting));
}

static bool start_process(struct request *request)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    mime_library_init(); /* Once, instead of in each process. */
    pid_t pid = jail_fork("compose", ends[1], api.config->api.timeout_ms);
    if (pid == 0)
        compose_and_exit(request);
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return false;
    }
    process.pid = pid;
    process.answer_limit = MOST_GROWTH * buf_len(&request->body);
    buf_free(&request->body);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    ev_io_init(&process.reader, on_readable, ends[0], EV_READ);
    ev_io_start(process_loop, &process.reader);
    timer_start(&process.deadline, api.config->api.timeout_ms);
    return true;
}

/* Without a process to spare, a stall is better than a refusal. */
static void start_next(void *arg)
{
    struct composing *first = TAILQ_FIRST(&waiting);
    if (first != NULL && process.pid == 0 && !start_process(first->request))
        compose_here(first, stop_waiting(first));
}

void composing_begin(struct composing *composing, struct request *request,
                     void (*proceed)(struct request *request))
{
    composing->proceed = proceed;
    if (buf_len(&request->body) < LARGE_BODY) {
        compose_here(composing, request);
        return;
    }
    if (process.next.run == NULL) {
        timer_init(&process.next, start_next, NULL);
        timer_init(&process.deadline, on_deadline, NULL);
    }
    composing->request = request;
    TAILQ_INSERT_TAIL(&waiting, composing, link);
    timer_start(&process.next, 0);
}

void composing_end(struct composing *composing)
{
    if (composing->request != NULL)
        stop_waiting(composing);
    composed_free(&composing->composed);
}
