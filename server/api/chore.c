#include "server/api/chore.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text_file.h"
#include "server/jail/jail.h"

#define PATIENCE_MS MINUTE_MS

enum { READ_SIZE = 16 << 10, OUTPUT_LIMIT = 1 << 20 };

struct chore {
    TAILQ_ENTRY(chore) link;
    struct chore **handle;
    char *caller;
    json_t *order;
    chore_done_fn *done;
    void *arg;
};

/* The API's limit on connections bounds this. */
static TAILQ_HEAD(, chore) waiting = TAILQ_HEAD_INITIALIZER(waiting);

static struct {
    struct chore *chore; /* NULL while there is no process. */
    ev_io reader;
    struct buf output, last_caller;
    struct timer next, deadline;
} process;

static void stop_process(void)
{
    timer_stop(&process.deadline);
    ev_io_stop(process_loop, &process.reader);
    close(process.reader.fd);
    if (process.output.data != NULL)
        explicit_bzero(process.output.data, process.output.capacity);
    buf_free(&process.output);
    process.chore = NULL;
}

void chore_cancel(struct chore **handle)
{
    struct chore *chore = *handle;
    if (chore == NULL)
        return;
    *handle = NULL;
    if (chore == process.chore)
        stop_process();
    TAILQ_REMOVE(&waiting, chore, link);
    json_decref(chore->order);
    free(chore->caller);
    free(chore);
    if (!TAILQ_EMPTY(&waiting))
        timer_start(&process.next, 0);
}

static void finish(struct chore *chore, json_t *result)
{
    struct chore ended = *chore;
    chore_cancel(chore->handle);
    ended.done(ended.arg, result);
    json_decref(result);
}

static void on_deadline(void *arg)
{
    log_error("a password or a key was not ready within a minute");
    finish(process.chore, NULL);
}

static void on_readable(struct ev_loop *loop, ev_io *reader, int events)
{
    ssize_t count = read(reader->fd, buf_reserve(&process.output, READ_SIZE), READ_SIZE);
    if (count > 0 && buf_len(&process.output) < OUTPUT_LIMIT) {
        buf_commit(&process.output, (size_t)count);
    } else if (count >= 0 || (errno != EAGAIN && errno != EINTR)) {
        json_t *result = json_read(buf_peek(&process.output), NULL);
        if (result == NULL)
            log_error("the process that worked on a password or a key has died");
        finish(process.chore, result);
    }
}

static _Noreturn void work_and_exit(const json_t *order)
{
    struct buf output = { 0 };
    json_write(chore_work(order), &output);
    jail_exit(write_all(HELPER_FD, buf_peek(&output)) ? EXIT_SUCCESS : EXIT_FAILURE);
}

static bool start_process(struct chore *chore)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    pid_t pid = jail_fork("chore", ends[1], PATIENCE_MS);
    if (pid == 0)
        work_and_exit(chore->order);
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return false;
    }
    process.chore = chore;
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    ev_io_init(&process.reader, on_readable, ends[0], EV_READ);
    ev_io_start(process_loop, &process.reader);
    timer_start(&process.deadline, PATIENCE_MS);
    return true;
}

static void start_next(void *arg)
{
    if (process.chore != NULL || TAILQ_EMPTY(&waiting))
        return;
    struct chore *chore;
    TAILQ_FOREACH (chore, &waiting, link)
        if (strcmp(chore->caller, buf_text(&process.last_caller)) != 0)
            break;
    chore = chore != NULL ? chore : TAILQ_FIRST(&waiting);
    buf_clear(&process.last_caller);
    buf_append_text(&process.last_caller, chore->caller);
    if (!start_process(chore)) {
        log_error("cannot start a process for a password or a key: %s", strerror(errno));
        finish(chore, NULL);
    }
}

void chore_start(struct chore **handle, const char *caller, json_t *order, chore_done_fn *done,
                 void *arg)
{
    if (process.next.run == NULL) {
        timer_init(&process.next, start_next, NULL);
        timer_init(&process.deadline, on_deadline, NULL);
    }
    struct chore *chore = *handle = xmalloc(sizeof *chore);
    *chore = (struct chore){ .handle = handle,
                             .caller = xstrdup(caller),
                             .order = json_incref(order),
                             .done = done,
                             .arg = arg };
    TAILQ_INSERT_TAIL(&waiting, chore, link);
    timer_start(&process.next, 0);
}
