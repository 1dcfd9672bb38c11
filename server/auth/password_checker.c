#include "server/auth/password_checker.h"

#include <errno.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "base/loop.h"
#include "proto/sasl_server.h"
#include "server/jail/jail.h"

enum { WAITING_LIMIT = 256, REQUEST_LIMIT = 3 * (CREDENTIAL_LIMIT + 1) };

struct password_check {
    TAILQ_ENTRY(password_check) link;
    struct password_checker *checker;
    struct password_check **handle; /* NULL once cancelled. */
    password_done_fn *done;
    void *arg;
    bool sent;
    size_t size;
    char request[]; /* The user, password and hash, each with its NUL. The answer is one byte. */
};

struct password_checker {
    struct password_file *file;
    pid_t pid; /* 0 while there is no process. */
    ev_io reader;
    struct task advance;
    TAILQ_HEAD(, password_check) waiting;
    size_t count;
};

static _Noreturn void answer_requests(struct password_file *file)
{
    /* The NULs at the end are never received over, and end whatever text a request has. */
    char request[REQUEST_LIMIT + 3] = "";
    while (recv(HELPER_FD, request, REQUEST_LIMIT, 0) > 0) {
        const char *password = request + strlen(request) + 1;
        const char *hash = password + strlen(password) + 1;
        bool right = hash[0] != '\0' || file == NULL
                         ? password_matches(password, null_if_empty(hash))
                         : password_file_matches(file, request, password);
        explicit_bzero(request, sizeof request);
        jail_log_refusals();
        log_flush();
        send(HELPER_FD, &right, sizeof right, MSG_NOSIGNAL);
    }
    jail_exit(EXIT_SUCCESS);
}

static void start_process(struct password_checker *checker)
{
    int pair[2];
    bool paired = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == 0;
    pid_t pid = paired ? jail_fork("passwords", pair[1], 0) : -1;
    if (pid == 0)
        answer_requests(checker->file);
    if (pid < 0)
        log_error("cannot start the process that checks passwords: %s", strerror(errno));
    if (!paired)
        return;
    close(pair[1]);
    if (pid < 0) {
        close(pair[0]);
        return;
    }
    checker->pid = pid;
    ev_io_set(&checker->reader, pair[0], EV_READ);
    ev_io_start(process_loop, &checker->reader);
}

static void stop_process(struct password_checker *checker)
{
    if (checker->pid == 0)
        return;
    ev_io_stop(process_loop, &checker->reader);
    close(checker->reader.fd);
    checker->pid = 0;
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
    if (checker->pid == 0)
        start_process(checker);
    check->sent = checker->pid != 0 && send(checker->reader.fd, check->request, check->size,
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

struct password_checker *password_checker_new(struct password_file *file)
{
    struct password_checker *checker = xcalloc(1, sizeof *checker);
    checker->file = file;
    TAILQ_INIT(&checker->waiting);
    task_init(&checker->advance, send_next, checker);
    ev_init(&checker->reader, on_answer);
    checker->reader.data = checker;
    if (file != NULL)
        start_process(checker); /* Now, while there is little memory to copy. */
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
