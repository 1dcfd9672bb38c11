#include "server/auth/password_checker.h"

#include <errno.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "base/loop.h"
#include "proto/sasl_server.h"
#include "server/ipc/control.h"

enum { WAITING_LIMIT = 256 };

struct password_check {
    TAILQ_ENTRY(password_check) link;
    struct password_checker *checker;
    struct password_check **handle; /* NULL once cancelled. */
    password_done_fn *done;
    void *arg;
    bool sent;
    size_t size;
    char request[]; /* See password_worker.h. */
};

struct password_checker {
    bool started;
    ev_io reader;
    struct task advance;
    TAILQ_HEAD(, password_check) waiting;
    size_t count;
};

/* The master starts it, in place of any before. If it does not, the socket is closed. */
static void start_process(struct password_checker *checker)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0) {
        log_error("cannot start the process that checks passwords: %s", strerror(errno));
        return;
    }
    channel_attach_fd(child_control(), pair[1]);
    channel_send(child_control(), CONTROL_CHECKER_WANTED);
    checker->started = true;
    ev_io_set(&checker->reader, pair[0], EV_READ);
    ev_io_start(process_loop, &checker->reader);
}

static void stop_process(struct password_checker *checker)
{
    if (!checker->started)
        return;
    ev_io_stop(process_loop, &checker->reader);
    close(checker->reader.fd);
    checker->started = false;
}

static void discard(struct password_check *check)
{
    TAILQ_REMOVE(&check->checker->waiting, check, link);
    check->checker->count--;
    explicit_bzero(check->request, check->size);
    free(check);
}

static void finish(struct password_check *check, enum password_verdict verdict)
{
    struct password_check ended = *check;
    discard(check);
    task_schedule(&ended.checker->advance);
    if (ended.handle == NULL)
        return;
    *ended.handle = NULL;
    ended.done(ended.arg, verdict);
}

static void send_next(void *arg)
{
    struct password_checker *checker = arg;
    struct password_check *check = TAILQ_FIRST(&checker->waiting);
    if (check == NULL || check->sent)
        return;
    if (!checker->started)
        start_process(checker);
    check->sent = checker->started && send(checker->reader.fd, check->request, check->size,
                                           MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
    if (!check->sent)
        finish(check, PASSWORD_UNCHECKED);
}

static void on_answer(struct ev_loop *loop, ev_io *reader, int events)
{
    struct password_checker *checker = reader->data;
    struct password_check *check = TAILQ_FIRST(&checker->waiting);
    char right = 0;
    ssize_t got = recv(reader->fd, &right, sizeof right, MSG_DONTWAIT);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (got <= 0) {
        log_error("the process that checks passwords has died");
        stop_process(checker);
    }
    if (check != NULL && check->sent)
        finish(check, got <= 0 ? PASSWORD_UNCHECKED : right == 1 ? PASSWORD_RIGHT : PASSWORD_WRONG);
}

struct password_checker *password_checker_new(bool at_once)
{
    struct password_checker *checker = xcalloc(1, sizeof *checker);
    TAILQ_INIT(&checker->waiting);
    task_init(&checker->advance, send_next, checker);
    ev_init(&checker->reader, on_answer);
    checker->reader.data = checker;
    if (at_once)
        start_process(checker);
    return checker;
}

void password_checker_free(struct password_checker **handle)
{
    struct password_checker *checker = *handle;
    if (checker == NULL)
        return;
    stop_process(checker);
    if (!TAILQ_EMPTY(&checker->waiting))
        discard(TAILQ_FIRST(&checker->waiting)); /* It was cancelled after it was sent. */
    task_cancel(&checker->advance);
    free(checker);
    *handle = NULL;
}

bool password_check_start(struct password_checker *checker, struct password_check **handle,
                          const char *user, const char *password, const char *hash,
                          password_done_fn *done, void *arg)
{
    hash = hash != NULL ? hash : "";
    if (checker->count >= WAITING_LIMIT || strlen(hash) > CREDENTIAL_LIMIT)
        return false;
    size_t user_size = strlen(user) + 1, password_size = strlen(password) + 1;
    size_t hash_size = strlen(hash) + 1, size = user_size + password_size + hash_size;
    struct password_check *check = *handle = xmalloc(sizeof *check + size);
    *check = (struct password_check){
        .checker = checker, .handle = handle, .done = done, .arg = arg, .size = size
    };
    memcpy(check->request, user, user_size);
    memcpy(check->request + user_size, password, password_size);
    memcpy(check->request + user_size + password_size, hash, hash_size);
    TAILQ_INSERT_TAIL(&checker->waiting, check, link);
    checker->count++;
    task_schedule(&checker->advance);
    return true;
}

void password_check_cancel(struct password_check **handle)
{
    struct password_check *check = *handle;
    if (check == NULL)
        return;
    *handle = NULL;
    check->handle = NULL;
    if (!check->sent)
        discard(check);
}
