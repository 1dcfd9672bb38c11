#include "server/api/batch/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "proto/mime_library.h"
#include "server/api/batch/work.h"
#include "server/jail/jail.h"

#define LIFE_MS (6 * HOUR_MS)

enum { WORKER_LIMIT = 16, WORKERS_OF_A_CALLER = 4, READ_SIZE = 64 << 10, LINE_LIMIT = 32 << 20 };

/* The API's limit on connections bounds the second. */
static TAILQ_HEAD(, batch_worker) running = TAILQ_HEAD_INITIALIZER(running);
static TAILQ_HEAD(, batch_worker) waiting = TAILQ_HEAD_INITIALIZER(waiting);
static size_t running_count;
static struct timer next_turn;

size_t batch_workers_running(void)
{
    return running_count;
}

/* The process ends once its pipe is closed. */
void batch_worker_stop(struct batch_worker *worker)
{
    if (worker->state == WORKER_WAITING)
        TAILQ_REMOVE(&waiting, worker, link);
    if (worker->state == WORKER_RUNNING) {
        TAILQ_REMOVE(&running, worker, link);
        running_count--;
        ev_io_stop(process_loop, &worker->reader);
        close(worker->reader.fd);
        if (!TAILQ_EMPTY(&waiting))
            timer_start(&next_turn, 0);
    }
    worker->state = WORKER_ENDED;
    buf_free(&worker->output);
}

static void on_readable(struct ev_loop *loop, ev_io *reader, int events)
{
    struct batch_worker *worker = CONTAINER_OF(reader, struct batch_worker, reader);
    ssize_t count = read(reader->fd, buf_reserve(&worker->output, READ_SIZE), READ_SIZE);
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    ev_io_stop(process_loop, reader);
    if (count > 0 && buf_len(&worker->output) < LINE_LIMIT)
        buf_commit(&worker->output, (size_t)count);
    else
        batch_worker_stop(worker);
    task_schedule(worker->progressed);
}

static bool start_process(struct batch_worker *worker)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    mime_library_init(); /* Once, instead of in each process. */
    pid_t pid = jail_fork("batch", ends[1], LIFE_MS);
    if (pid == 0)
        jail_exit(batch_work(buf_peek(&worker->request->body), worker->answers, HELPER_FD)
                      ? EXIT_SUCCESS
                      : EXIT_FAILURE);
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return false;
    }
    buf_free(&worker->request->body);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    ev_io_init(&worker->reader, on_readable, ends[0], EV_READ);
    ev_io_start(process_loop, &worker->reader);
    TAILQ_REMOVE(&waiting, worker, link);
    TAILQ_INSERT_TAIL(&running, worker, link);
    running_count++;
    worker->state = WORKER_RUNNING;
    return true;
}

static bool has_room_for(const char *caller)
{
    size_t own = 0;
    const struct batch_worker *worker;
    TAILQ_FOREACH (worker, &running, link)
        own += strcmp(worker->request->caller, caller) == 0;
    return own < WORKERS_OF_A_CALLER && running_count < WORKER_LIMIT;
}

static void start_next(void *arg)
{
    struct batch_worker *worker;
    TAILQ_FOREACH (worker, &waiting, link)
        if (has_room_for(worker->request->caller))
            break;
    if (worker == NULL)
        return;
    if (!start_process(worker)) {
        log_error("cannot start a process for a batch: %s", strerror(errno));
        batch_worker_stop(worker);
        task_schedule(worker->progressed);
    }
    if (!TAILQ_EMPTY(&waiting))
        timer_start(&next_turn, 0);
}

void batch_worker_start(struct batch_worker *worker, struct request *request,
                        json_t *const *answers, struct task *progressed)
{
    *worker = (struct batch_worker){
        .state = WORKER_WAITING, .request = request, .answers = answers, .progressed = progressed
    };
    TAILQ_INSERT_TAIL(&waiting, worker, link);
    if (next_turn.run == NULL)
        timer_init(&next_turn, start_next, NULL);
    timer_start(&next_turn, 0);
}

struct span batch_worker_take(struct batch_worker *worker, size_t most)
{
    struct span bytes = span_head(buf_peek(&worker->output), most);
    buf_consume(&worker->output, bytes.len);
    if (bytes.len == 0 && worker->state == WORKER_RUNNING)
        ev_io_start(process_loop, &worker->reader);
    return bytes;
}

json_t *batch_worker_take_line(struct batch_worker *worker)
{
    struct span output = buf_peek(&worker->output);
    const char *end = output.len > 0 ? memchr(output.ptr, '\n', output.len) : NULL;
    struct span text = batch_worker_take(worker, end != NULL ? (size_t)(end - output.ptr) + 1 : 0);
    json_t *line = end != NULL ? json_read(text, NULL) : NULL;
    if (end != NULL && line == NULL)
        batch_worker_stop(worker);
    return line;
}
