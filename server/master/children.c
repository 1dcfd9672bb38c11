#include "server/master/children.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/config/unsubscribe.h"
#include "server/ipc/control.h"
#include "server/jail/jail.h"
#include "server/master/checker.h"
#include "server/master/confine.h"
#include "server/master/key_store.h"
#include "server/master/logging.h"
#include "server/master/system_watch.h"

enum {
    FIRST_BACKOFF_MS = 100,
    LONGEST_BACKOFF_MS = 10000,
    HEALTHY_AFTER_MS = 10000, /* A child that served this long starts with a clean record. */
    FALSE_STARTS_ALLOWED = 3,
    RELIEF_MS = 10000,
    LINGER_MS = 2000,  /* For the others to exit after the queue process died. */
    ANSWER_MS = 10000, /* For a signer to start, and a retired child to stop taking work. */
};

struct child {
    TAILQ_ENTRY(child) link;
    struct post post;
    char *name;
    enum log_level log_level;
    unsigned retired_by; /* The number of the reload, or 0. */
    bool relieved_soon;  /* It is retired, but takes clients until its successors are ready. */
    int64_t retired_at;
    struct timer backoff, patience;
    int64_t next_backoff_ms;
    int false_starts;

    /* The process. It is gone once it is reaped and its last frame has been read. */
    bool running, ready;
    bool awaits_queue; /* It has exited, and the queue process has been asked whether it lives. */
    struct drain_member member;
    pid_t pid;
    int status;
    int64_t started_at;
    pid_t checker; /* A receiver's password checker or parser, or 0. */
};

static struct {
    TAILQ_HEAD(, child) all; /* Oldest first. */
    struct child *queue;
    const struct generation *generation;
    int queue_lock;
    struct drain *drain;
    const struct children_events *events;
    struct task review;
    struct timer relief; /* How long retired children wait for successors that are not ready. */
    unsigned reloads;
    bool queue_lost; /* And some of those that it served are still here. */
} children;

static void schedule_review(void *arg)
{
    task_schedule(&children.review);
}

static void on_patience_over(void *arg)
{
    struct child *child = arg;
    if (!children.drain->running)
        drain_member_kill(&child->member, children.queue_lost ? "it outlived the queue process"
                                                              : "it does not answer the master");
}

static struct child *add_child(enum role role, size_t index)
{
    const struct config *config = children.generation->config;
    struct child *child = xcalloc(1, sizeof *child);
    child->post = (struct post){ role, index };
    child->name = post_name(child->post, config);
    child->log_level = post_log_level(child->post, config);
    timer_init(&child->backoff, schedule_review, NULL);
    timer_init(&child->patience, on_patience_over, child);
    TAILQ_INSERT_TAIL(&children.all, child, link);
    return child;
}

static void remove_child(struct child *child)
{
    TAILQ_REMOVE(&children.all, child, link);
    timer_stop(&child->backoff);
    timer_stop(&child->patience);
    channel_free(&child->member.control);
    free(child->name);
    free(child);
}

static void add_intake(void)
{
    const struct config *config = children.generation->config;
    for (size_t i = 0; i < config->interface_count; i++) {
        for (int64_t n = 0; n < config->interfaces[i].processes; n++)
            add_child(config->interfaces[i].takes_reports ? ROLE_REPORTS : ROLE_RECEIVER, i);
    }
    if (config->api.enabled)
        add_child(ROLE_API, 0);
    if (unsubscribe_is_on(config))
        add_child(ROLE_UNSUBSCRIBE, 0);
}

/* Makes sure of that many, but of no more than there are cores for. */
static void add_signers(int64_t wanted)
{
    cpu_set_t cores;
    wanted = lesser(wanted, sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores)
                                                                            : CPU_SETSIZE);
    const struct child *child;
    TAILQ_FOREACH (child, &children.all, link)
        wanted -= child->post.role == ROLE_SIGNER && child->retired_by == 0;
    for (; wanted > 0; wanted--)
        add_child(ROLE_SIGNER, 0);
}

/* Without key files, the first signer starts when a message needs it. */
static void add_senders(void)
{
    const struct config *config = children.generation->config;
    add_signers(key_store_has_keys(children.generation->keys));
    for (size_t i = 0; i < config->zone_count; i++) {
        for (int64_t n = 0; n < config->zones[i].processes; n++)
            add_child(ROLE_SENDER, i);
    }
}

static void report_failure(struct child *child, const char *reason)
{
    if (children.drain->running)
        log_info("%s cannot run: %s", child->name, reason);
    else if (!children.events->cannot_run(child->post, child->name, reason))
        log_error("%s cannot run: %s", child->name, reason);
}

/* Returns the wait, which is none after a first failure. */
static int64_t back_off(struct child *child)
{
    if (child->ready && elapsed_ms() - child->started_at >= HEALTHY_AFTER_MS)
        child->next_backoff_ms = 0;
    int64_t wait = child->next_backoff_ms;
    child->next_backoff_ms = wait == 0 ? FIRST_BACKOFF_MS : lesser(wait * 2, LONGEST_BACKOFF_MS);
    timer_start(&child->backoff, wait);
    return wait;
}

static void note_queue_lost(void)
{
    children.queue_lost = true;
    struct child *child;
    TAILQ_FOREACH (child, &children.all, link) {
        if (child->running)
            timer_start(&child->patience, LINGER_MS);
    }
}

static bool may_exit(const struct child *child)
{
    return children.drain->running || children.queue_lost || child->retired_by != 0;
}

static void note_exit(struct child *child)
{
    char how[80];
    if (WIFSIGNALED(child->status))
        snprintf(how, sizeof how, "signal=%d (%s)", WTERMSIG(child->status),
                 strsignal(WTERMSIG(child->status)));
    else
        snprintf(how, sizeof how, "status=%d", WEXITSTATUS(child->status));

    if (may_exit(child)) {
        bool expected = child->status == 0 || child->member.killed || children.queue_lost;
        log_text(expected ? LEVEL_INFO : LEVEL_WARN, "exited %s pid=%d %s", child->name, child->pid,
                 how);
        return;
    }
    log_error("died %s pid=%d %s; restarting in %d ms", child->name, child->pid, how,
              (int)back_off(child));
    if (child == children.queue)
        note_queue_lost();
    if (!child->ready && ++child->false_starts == FALSE_STARTS_ALLOWED)
        report_failure(child, "it keeps dying before it is ready");
}

static void report_retirement(const struct child *child)
{
    struct channel *queue = children.queue != NULL ? children.queue->member.control : NULL;
    if (queue != NULL)
        frame_send_number(queue, CONTROL_RETIRED, elapsed_ms() - child->retired_at);
}

static void replace_checker(struct child *child)
{
    int fd = channel_take_fd(child->member.control);
    if (fd < 0)
        return;
    checker_end(&child->checker);
    child->checker =
        checker_start(child->post.role, strchr(child->name, '/') + 1, children.generation, fd);
}

static void bury(struct child *child)
{
    checker_end(&child->checker);
    child->running = child->awaits_queue = false;
    timer_stop(&child->patience);
    drain_remove(children.drain, &child->member, child->status);
    note_exit(child);
    child->ready = false;
    if (child->retired_by != 0) {
        report_retirement(child);
        remove_child(child);
    }
    schedule_review(NULL);
}

/* Pid 0 stands for all. */
static void bury_awaiting(int64_t pid)
{
    for (struct child *child = TAILQ_FIRST(&children.all), *next; child != NULL; child = next) {
        next = TAILQ_NEXT(child, link);
        if (child->awaits_queue && (pid == 0 || pid == child->pid))
            bury(child);
    }
}

/* The other children exit when the queue process dies, and the kernel may report them first. So
 * an exit is judged only once the queue process has answered a ping, or is known to be dead. */
static void bury_if_gone(struct child *child)
{
    if (child->member.pid != 0 || child->member.control != NULL)
        return;
    struct channel *queue = children.queue->member.control;
    if (child == children.queue) {
        bury(child);
        bury_awaiting(0);
    } else if (may_exit(child) || WIFSIGNALED(child->status)) {
        bury(child);
    } else {
        child->awaits_queue = true;
        if (queue != NULL)
            frame_send_number(queue, CONTROL_PING, child->pid);
    }
}

static bool take_news_of_signers(unsigned type, struct wire *payload)
{
    int64_t number;
    if (!frame_read_number(payload, &number) || number <= 0)
        return false;
    if (type == CONTROL_SIGNERS_WANTED) {
        if (!children.drain->running)
            add_signers(number);
        return true;
    }
    struct child *child;
    TAILQ_FOREACH (child, &children.all, link) {
        if (child->post.role == ROLE_SIGNER && child->member.pid == number)
            drain_member_kill(&child->member, "it does not answer the queue process");
    }
    return true;
}

static bool on_frame(void *arg, unsigned type, struct wire *payload)
{
    struct child *child = arg;
    const char *reason;
    int64_t pid;
    schedule_review(NULL);
    switch (type) {
    case CONTROL_READY:
        child->ready = true;
        child->false_starts = 0;
        if (!may_exit(child))
            timer_stop(&child->patience);
        return true;
    case CONTROL_FINISHING:
        child->member.finishing = true;
        if (!children.queue_lost)
            timer_stop(&child->patience);
        return true;
    case CONTROL_FAILURE:
        if (!control_read_failure(payload, &reason))
            return false;
        report_failure(child, reason);
        return true;
    case CONTROL_SIGNERS_WANTED:
    case CONTROL_SIGNER_STUCK:
        return take_news_of_signers(type, payload);
    case CONTROL_KEYS_WANTED:
        return key_store_answer(children.generation->keys, child->member.control, payload);
    case CONTROL_CHECKER_WANTED:
        replace_checker(child);
        return wire_finished(payload);
    case CONTROL_PONG:
        if (!frame_read_number(payload, &pid))
            return false;
        bury_awaiting(pid);
        return true;
    default:
        return false;
    }
}

static void on_closed(void *arg)
{
    struct child *child = arg;
    channel_free(&child->member.control);
    bury_if_gone(child);
}

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

static void start_child(struct child *child)
{
    static const struct channel_events control_events = { on_frame, on_closed };
    int control[2] = { -1, -1 };
    int link[2] = { -1, -1 };
    pid_t pid = -1;
    if (channel_pair(control) && (child == children.queue || channel_pair(link)))
        pid = post_spawn(child->post, children.generation,
                         (struct post_fds){ control[1], link[1], children.queue_lock });
    int failure = errno;
    close_if_open(control[1]);
    close_if_open(link[1]);
    if (pid < 0) {
        close_if_open(control[0]);
        close_if_open(link[0]);
        back_off(child);
        report_failure(child, strerror(failure));
        return;
    }
    child->running = true;
    child->pid = pid;
    child->started_at = elapsed_ms();
    child->member = (struct drain_member){
        .name = child->name,
        .phase = post_phase(child->post),
        .pid = pid,
        .control = frame_channel_new(control[0], child->post.role, &control_events, child),
    };
    /* After the master has been busy, an answer that waits counts before the timer for it. */
    channel_read_first(child->member.control);
    drain_add(children.drain, &child->member);
    if (child != children.queue)
        control_send_link(children.queue->member.control, child->post.role, link[0]);
    /* The queue process watches a signer only from its first word on. */
    if (child->post.role == ROLE_SIGNER)
        timer_start(&child->patience, ANSWER_MS);
    log_info("started %s pid=%d", child->name, pid);
}

static bool may_start(const struct child *child)
{
    if (child->running || timer_running(&child->backoff) || children.drain->running ||
        children.queue_lost)
        return false;
    if (child == children.queue)
        return true;
    return children.queue->member.control != NULL &&
           (children.queue->ready || post_phase(child->post) == DRAIN_STORES);
}

static void tell_to_finish(struct child *child)
{
    child->relieved_soon = false;
    child->retired_at = elapsed_ms();
    drain_member_finish(&child->member);
    if (!timer_running(&child->patience))
        timer_start(&child->patience, ANSWER_MS);
}

static bool successors_are_ready(void)
{
    const struct child *child;
    TAILQ_FOREACH (child, &children.all, link) {
        if (post_listens(child->post) && child->retired_by == 0 && !child->ready)
            return false;
    }
    return true;
}

static void relieve_listeners(void *arg)
{
    timer_stop(&children.relief);
    struct child *child;
    TAILQ_FOREACH (child, &children.all, link) {
        if (child->relieved_soon && !children.drain->running)
            tell_to_finish(child);
    }
}

static void review(void *arg)
{
    if (timer_running(&children.relief) && successors_are_ready())
        relieve_listeners(NULL);
    if (TAILQ_EMPTY(&children.drain->members))
        children.queue_lost = false;
    struct child *child;
    TAILQ_FOREACH (child, &children.all, link) {
        if (may_start(child))
            start_child(child);
    }
    children.events->changed();
}

static void share_system_file(enum system_file file)
{
    struct child *child;
    TAILQ_FOREACH (child, &children.all, link) {
        if (child->member.control != NULL && confine_lets_read(child->post.role, file))
            control_send_system_file(child->member.control, file);
    }
}

void children_start(const struct generation *generation, int queue_lock, struct drain *drain,
                    const struct children_events *events)
{
    TAILQ_INIT(&children.all);
    children.generation = generation;
    children.queue_lock = queue_lock;
    children.drain = drain;
    children.events = events;
    task_init(&children.review, review, NULL);
    timer_init(&children.relief, relieve_listeners, NULL);
    jail_guard_master();
    system_watch_start(share_system_file);
    children.queue = add_child(ROLE_QUEUE, 0);
    add_child(ROLE_STORE_WRITER, 0);
    add_child(ROLE_STORE_READER, 0);
    add_intake();
    add_senders();
    schedule_review(NULL);
}

void children_resume(void)
{
    add_senders();
    schedule_review(NULL);
}

void children_free(void)
{
    task_cancel(&children.review);
    timer_stop(&children.relief);
    for (struct child *child = TAILQ_FIRST(&children.all), *next; child != NULL; child = next) {
        next = TAILQ_NEXT(child, link);
        remove_child(child);
    }
}

static void retire(struct child *child)
{
    if (!child->running) {
        remove_child(child);
        return;
    }
    child->retired_by = children.reloads;
    child->retired_at = elapsed_ms();
    if (post_listens(child->post) && child->ready)
        child->relieved_soon = true;
    else
        tell_to_finish(child);
}

void children_reload(const struct generation *generation)
{
    children.generation = generation;
    children.reloads++;
    timer_start(&children.relief, RELIEF_MS);
    struct channel *queue = children.queue->member.control;
    if (queue != NULL)
        control_send_reload(queue, generation->config);
    for (struct child *child = TAILQ_FIRST(&children.all), *next; child != NULL; child = next) {
        next = TAILQ_NEXT(child, link);
        if (post_phase(child->post) != DRAIN_WORKERS)
            child->log_level = post_log_level(child->post, generation->config);
        else if (child->retired_by == 0)
            retire(child);
    }
    add_intake();
    add_senders();
    schedule_review(NULL);
}

void children_retire_senders(void)
{
    children.reloads++;
    for (struct child *child = TAILQ_FIRST(&children.all), *next; child != NULL; child = next) {
        next = TAILQ_NEXT(child, link);
        if (child->post.role == ROLE_SENDER && child->retired_by == 0)
            retire(child);
    }
    schedule_review(NULL);
}

void children_share_log(void)
{
    struct child *child;
    TAILQ_FOREACH (child, &children.all, link) {
        struct channel *control = child->member.control;
        int fd = control != NULL ? fcntl(log_output_fd(), F_DUPFD_CLOEXEC, 0) : -1;
        if (fd >= 0)
            control_send_log(control, fd, logging_format(), child->log_level);
    }
}

void children_reaped(pid_t pid, int status)
{
    struct child *child;
    TAILQ_FOREACH (child, &children.all, link) {
        if (child->checker == pid)
            child->checker = 0;
        if (child->member.pid == pid) {
            child->member.pid = 0;
            child->status = status;
            bury_if_gone(child);
            return;
        }
    }
}

bool children_serving(void)
{
    const struct child *child;
    TAILQ_FOREACH (child, &children.all, link) {
        if (child->retired_by != 0 ? !child->member.finishing : !child->ready)
            return false;
    }
    return true;
}

bool children_accepting(void)
{
    const struct child *child;
    TAILQ_FOREACH (child, &children.all, link) {
        if (post_listens(child->post) && child->running && !child->member.finishing)
            return true;
    }
    return false;
}

bool children_sending(void)
{
    const struct child *child;
    TAILQ_FOREACH (child, &children.all, link) {
        if (child->post.role == ROLE_SENDER)
            return true;
    }
    return false;
}

size_t children_retired_generations(void)
{
    size_t count = 0;
    unsigned last = 0;
    const struct child *child;
    TAILQ_FOREACH (child, &children.all, link) {
        if (child->retired_by > last) {
            last = child->retired_by;
            count++;
        }
    }
    return count;
}
