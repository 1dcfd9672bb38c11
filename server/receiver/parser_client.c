#include "server/receiver/parser_client.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "base/log.h"
#include "base/loop.h"
#include "server/ipc/control.h"
#include "server/ipc/report_calls.h"
#include "server/net/stream.h"

enum { WAITING_LIMIT = 256, PATIENCE_MS = 10000 };

struct parsing {
    TAILQ_ENTRY(parsing) link;
    struct parsing **handle;
    struct span message;
    parsed_fn *done;
    void *arg;
};

static struct {
    struct stream *stream; /* NULL while there is no parser. */
    TAILQ_HEAD(, parsing) waiting;
    size_t count;
    struct parsing *sent;  /* The first of those, unless it was cancelled. */
    struct timer patience; /* It runs while the parser has a report. */
    struct task advance;
} parser;

void parsing_cancel(struct parsing **handle)
{
    struct parsing *parsing = *handle;
    if (parsing == NULL)
        return;
    *handle = NULL;
    if (parser.sent == parsing)
        parser.sent = NULL;
    TAILQ_REMOVE(&parser.waiting, parsing, link);
    parser.count--;
    free(parsing);
}

static void finish(json_t *reading)
{
    timer_stop(&parser.patience);
    task_schedule(&parser.advance);
    if (parser.sent == NULL)
        return;
    struct parsing ended = *parser.sent;
    parsing_cancel(ended.handle);
    ended.done(ended.arg, reading);
}

static void give_up(const char *why)
{
    log_error("the parser of reports %s, and is replaced", why);
    stream_free(&parser.stream);
    finish(NULL);
}

static void on_patience_over(void *arg)
{
    give_up("does not answer");
}

static void on_closed(void *arg, const char *cause)
{
    give_up("has died");
}

static void on_readable(void *arg)
{
    struct span input = stream_input(parser.stream);
    parser_length length;
    if (input.len < sizeof length)
        return;
    memcpy(&length, input.ptr, sizeof length);
    struct span text = span_skip(input, sizeof length);
    bool is_expected = timer_running(&parser.patience) && length <= READING_LIMIT;
    if (is_expected && text.len < length)
        return;
    json_t *reading = is_expected && text.len == length ? json_read(text, NULL) : NULL;
    stream_consume(parser.stream, input.len);
    if (json_is_object(reading))
        finish(reading);
    else
        give_up("gave a malformed answer");
    json_decref(reading);
}

/* The master starts it, and kills any before. If it does not, the socket is closed. */
static void start_process(void)
{
    static const struct stream_events events = { .readable = on_readable, .closed = on_closed };
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0) {
        log_error("cannot start the parser of reports: %s", strerror(errno));
        return;
    }
    fcntl(pair[0], F_SETFL, O_NONBLOCK);
    channel_attach_fd(child_control(), pair[1]);
    channel_send(child_control(), CONTROL_CHECKER_WANTED);
    parser.stream = stream_new(pair[0], &events, NULL);
}

static void send_next(void *arg)
{
    if (timer_running(&parser.patience) || TAILQ_EMPTY(&parser.waiting))
        return;
    parser.sent = TAILQ_FIRST(&parser.waiting);
    if (parser.stream == NULL)
        start_process();
    if (parser.stream == NULL) {
        finish(NULL);
        return;
    }
    parser_length length = (parser_length)parser.sent->message.len;
    wire_put_raw(stream_output(parser.stream), &length, sizeof length);
    buf_append(stream_output(parser.stream), parser.sent->message);
    timer_start(&parser.patience, PATIENCE_MS);
}

bool parsing_start(struct parsing **handle, struct span message, parsed_fn *done, void *arg)
{
    if (parser.count >= WAITING_LIMIT)
        return false;
    struct parsing *parsing = *handle = xmalloc(sizeof *parsing);
    *parsing = (struct parsing){ .handle = handle, .message = message, .done = done, .arg = arg };
    TAILQ_INSERT_TAIL(&parser.waiting, parsing, link);
    parser.count++;
    task_schedule(&parser.advance);
    return true;
}

void parser_client_start(void)
{
    TAILQ_INIT(&parser.waiting);
    timer_init(&parser.patience, on_patience_over, NULL);
    task_init(&parser.advance, send_next, NULL);
    start_process();
}

void parser_client_stop(void)
{
    timer_stop(&parser.patience);
    task_cancel(&parser.advance);
    stream_free(&parser.stream);
}
