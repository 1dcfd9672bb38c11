#include "server/master/spawn.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/loop.h"
#include "server/hook/hook.h"
#include "server/ipc/control.h"
#include "server/net/services.h"

static const int order_signals[] = { SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2 };

static role_main_fn *const *role_mains;

/* The arguments and the environment, which the kernel laid end to end. */
static struct {
    char *start;
    size_t argument_size, size;
} title;

static void extend_title(char *const *texts)
{
    for (; *texts == title.start + title.size; texts++)
        title.size += strlen(*texts) + 1;
}

void spawn_init(char **argv, role_main_fn *const *mains)
{
    role_mains = mains;
    title.start = argv[0];
    extend_title(argv);
    title.argument_size = title.size;
    extend_title(environ);
}

static void set_title(const char *ident, const char *name)
{
    char *text = xasprintf("%s: %s", ident, name);
    prctl(PR_SET_NAME, text);
    if (strlen(text) >= title.argument_size) {
        for (char **variable = environ; *variable != NULL; variable++)
            *variable = xstrdup(*variable);
    }
    memset(title.start, 0, title.argument_size);
    span_copy(title.start, title.size, span_of(text));
    free(text);
}

sigset_t spawn_master_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    for (size_t i = 0; i < COUNT_OF(order_signals); i++)
        sigaddset(&signals, order_signals[i]);
    return signals;
}

/* SIGPIPE and SIGXFSZ are ignored already, as in the master. */
static void ignore_signals(void)
{
    for (size_t i = 0; i < COUNT_OF(order_signals); i++)
        signal(order_signals[i], SIG_IGN);
    sigset_t signals = spawn_master_signals();
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
}

/* The lowest descriptor above `after` that the child keeps, or -1. */
static int next_kept(const struct spawn_order *order, int after)
{
    const struct role_setup *setup = &order->setup;
    const int fixed[] = { setup->control_fd, setup->queue_fd, order->kept_fd, log_output_fd() };
    int next = -1;
    for (size_t i = 0; i < COUNT_OF(fixed) + setup->listener_count; i++) {
        int fd = i < COUNT_OF(fixed) ? fixed[i] : setup->listener_fds[i - COUNT_OF(fixed)];
        if (fd > after && (next < 0 || fd < next))
            next = fd;
    }
    return next;
}

static void close_foreign_fds(const struct spawn_order *order)
{
    int last = STDERR_FILENO;
    for (int next; (next = next_kept(order, last)) >= 0; last = next) {
        for (int fd = last + 1; fd < next; fd++)
            close(fd);
    }
    closefrom(last + 1);
}

static int run_child(const struct spawn_order *order, pid_t master)
{
    ignore_signals();
    close_foreign_fds(order);
    set_title(order->setup.config->ident, order->name);
    alloc_favour_speed();
    loop_open();
    log_use_loop();
    log_set_name(order->name);
    log_set_level(order->log_level);
    if (!account_assume(order->account)) {
        static const struct child_events never_called;
        const char *cause = strerror(errno);
        child_listen(order->setup.control_fd, &never_called, NULL);
        child_report_failure("cannot switch to user %u and group %u: %s", order->account->uid,
                             order->account->gid, cause);
        return EXIT_FAILURE;
    }
    /* A change of user clears this, so it comes after; by then the master may have gone. */
    prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
    if (getppid() != master)
        return EXIT_FAILURE;
    services_configure(order->setup.config);
    int status = role_mains[order->role](&order->setup);
    hooks_end();
    services_close();
    return status;
}

pid_t spawn(const struct spawn_order *order)
{
    pid_t master = getpid();
    pid_t pid = fork();
    if (pid != 0)
        return pid;
    int status = run_child(order, master);
    log_flush();
    exit(status);
}
