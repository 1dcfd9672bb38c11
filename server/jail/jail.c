#include "server/jail/jail.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "server/jail/filter.h"
#include "server/jail/landlock.h"
#include "server/jail/refusals.h"

/* Only a sanitizer's runtime defines this. */
extern void __sanitizer_set_report_path(const char *) __attribute__((weak)); /* NOLINT */

enum { WATCH_EVERY_MS = 10 };

struct allowed_path {
    char *name;
    bool writing;
    dev_t device;
    ino_t inode; /* 0 if it was missing. */
};

static struct jail entered;
static bool has_filters, has_ports_to_close;
static struct landlock port_rules; /* Begun early, as descriptors may be lacking later. */

static bool is_sanitized(void)
{
    return __sanitizer_set_report_path != NULL;
}

static struct allowed_path *path_at(const struct jail *jail, size_t position)
{
    struct allowed_path *paths = (void *)jail->paths.data;
    return position < buf_len(&jail->paths) / sizeof *paths ? &paths[position] : NULL;
}

static void allow_path(struct jail *jail, const char *name, bool writing)
{
    if (name == NULL)
        return;
    struct allowed_path path = { .name = xstrdup(name), .writing = writing };
    buf_append(&jail->paths, (struct span){ (const char *)&path, sizeof path });
}

void jail_allow_reading(struct jail *jail, const char *path)
{
    allow_path(jail, path, false);
}

void jail_allow_writing(struct jail *jail, const char *path)
{
    allow_path(jail, path, true);
}

void jail_allow_libraries(struct jail *jail)
{
    static const char *const paths[] = {
        "/lib",
        "/lib64",
        "/usr/lib",
        "/usr/lib64",
        "/usr/local/lib",
        "/usr/local/lib64",
        "/etc/ld.so.cache",
        "/etc/localtime",
        "/usr/share/locale",
        "/usr/share/zoneinfo",
        "/dev/urandom",
    };
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        jail_allow_reading(jail, paths[i]);
}

void jail_list_port(struct jail *jail, uint16_t port)
{
    buf_append(&jail->ports, (struct span){ (const char *)&port, sizeof port });
}

static bool lists_port(const struct jail *jail, unsigned port)
{
    const uint16_t *ports = (void *)jail->ports.data;
    for (size_t i = 0; i < buf_len(&jail->ports) / sizeof *ports; i++)
        if (ports[i] == port)
            return true;
    return false;
}

/* A sanitizer reads its own process and the program's symbols, and writes to its log_path. */
static void allow_sanitizer_files(struct jail *jail)
{
    jail_allow_libraries(jail);
    jail_allow_reading(jail, "/proc/self");
    jail_allow_reading(jail, "/proc/self/exe");
    for (struct span options = span_of(getenv("ASAN_OPTIONS")); options.len > 0;) {
        struct span value = span_cut(&options, ':');
        if (!span_is(span_cut(&value, '='), "log_path"))
            continue;
        char *path = span_dup(value), *slash = strrchr(path, '/');
        if (slash != NULL)
            *slash = '\0';
        jail_allow_writing(jail, slash != NULL ? path : ".");
        free(path);
    }
}

static void add_path_rule(struct landlock *rules, struct allowed_path *path)
{
    int fd = open(path->name, O_PATH | O_CLOEXEC);
    struct stat status;
    if (fd < 0)
        return;
    if (fstat(fd, &status) == 0) {
        path->device = status.st_dev;
        path->inode = status.st_ino;
        landlock_allow_file(rules, fd, S_ISDIR(status.st_mode), path->writing);
    }
    /* Unless it is held open, the kernel may forget this folder and make it anew, with no rule. */
    if (strcmp(path->name, "/proc/self") != 0)
        close(fd);
}

/* Landlock cannot close one port. Opening all the others is slow. */
static void add_port_rules(struct landlock *rules, const struct jail *jail)
{
    const uint16_t *listed = (void *)jail->ports.data;
    if (!jail->all_other_ports) {
        for (size_t i = 0; i < buf_len(&jail->ports) / sizeof *listed; i++)
            landlock_allow_port(rules, listed[i]);
        return;
    }
    for (unsigned port = 1; rules->limits_ports && port <= UINT16_MAX; port++)
        if (!lists_port(jail, port))
            landlock_allow_port(rules, (uint16_t)port);
}

static bool confine(struct jail *jail)
{
    if (is_sanitized())
        allow_sanitizer_files(jail);
    bool any_port = jail->all_other_ports && buf_len(&jail->ports) == 0;
    has_ports_to_close = !any_port && (jail->rights & MAY_CLOSE_PORTS_LATER);
    if (has_ports_to_close)
        port_rules = landlock_begin_ports();
    struct landlock rules =
        landlock_begin(!any_port && !has_ports_to_close, !(jail->rights & MAY_SIGNAL));
    struct allowed_path *path;
    for (size_t i = 0; rules.fd >= 0 && (path = path_at(jail, i)) != NULL; i++)
        add_path_rule(&rules, path);
    add_port_rules(&rules, jail);
    refusals_catch();
    return landlock_enforce(&rules) && (!has_filters || filter_load(jail->rights, is_sanitized()));
}

/* Landlock keeps processes apart and still allows core dumps. Without it, they have to go. */
static void hide_memory(void)
{
    if (landlock_version() == 0)
        prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L);
}

static void before_waiting(struct ev_loop *loop, ev_prepare *watcher, int events)
{
    refusals_log();
}

bool jail_enter(struct jail *jail)
{
    static ev_prepare logging;
    ev_prepare_init(&logging, before_waiting);
    ev_prepare_start(process_loop, &logging);
    ev_unref(process_loop);
    tzset();
    hide_memory();
    has_filters = filter_is_available();
    fault_before_jail(jail);
    entered = *jail;
    *jail = (struct jail){ 0 };
    return prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0 && confine(&entered);
}

void jail_close_ports(void)
{
    if (!has_ports_to_close)
        return;
    has_ports_to_close = false;
    add_port_rules(&port_rules, &entered);
    if (!landlock_enforce(&port_rules)) {
        log_error("cannot confine this process: %s", strerror(errno));
        jail_exit(EXIT_FAILURE);
    }
}

bool jail_is_outdated(void)
{
    const struct allowed_path *path;
    struct stat status;
    for (size_t i = 0; (path = path_at(&entered, i)) != NULL; i++) {
        if (stat(path->name, &status) != 0 ||
            (status.st_dev == path->device && status.st_ino == path->inode))
            continue;
        int fd = open(path->name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        if (fd < 0 && errno == EACCES && access(path->name, R_OK) == 0)
            return true;
        if (fd >= 0)
            close(fd);
    }
    return false;
}

void jail_log_refusals(void)
{
    refusals_log();
}

void jail_guard_master(void)
{
    hide_memory();
    if (!filter_is_available())
        log_warn("this system has no seccomp filters, so children can make any system call");
    if (landlock_version() == 0)
        log_warn("this system has no Landlock, so children can open all that their account can");
}

static bool start_timer(int number, int64_t period_ms)
{
    timer_t timer;
    struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = number };
    struct timespec period = { period_ms / SECOND_MS, period_ms % SECOND_MS * 1000000 };
    return timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
           timer_settime(timer, 0, &(struct itimerspec){ period, period }, NULL) == 0;
}

static void end_if_unwanted(int number)
{
    int saved = errno;
    if (poll(&(struct pollfd){ .fd = HELPER_FD }, 1, 0) > 0)
        _exit(EXIT_FAILURE);
    errno = saved;
}

/* The parent may send no signal, so the helper watches for itself. It cannot stop the second
 * timer, whatever becomes of it. */
static bool limit_life(int64_t life_ms)
{
    struct sigaction action = { .sa_handler = end_if_unwanted, .sa_flags = SA_RESTART };
    return sigaction(SIGALRM, &action, NULL) == 0 && start_timer(SIGALRM, WATCH_EVERY_MS) &&
           start_timer(SIGKILL, life_ms + SECOND_MS);
}

static void keep_only(int fd)
{
    int log_fd = log_output_fd();
    dup2(fd, HELPER_FD);
    for (int each = STDERR_FILENO + 1; each < log_fd; each++)
        close(each);
    closefrom((log_fd > STDERR_FILENO ? log_fd : STDERR_FILENO) + 1);
}

pid_t jail_fork(const char *name, int fd, int64_t life_ms)
{
    signal(SIGCHLD, SIG_IGN);
    pid_t parent = getpid(), pid = fork();
    if (pid != 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
    prctl(PR_SET_NAME, name);
    keep_only(fd);
    log_use_loop();
    log_tap_errors(NULL);
    log_set_name(name);
    static struct jail helper = { .rights = MAY_OPEN };
    jail_allow_libraries(&helper);
    if (getppid() != parent)
        jail_exit(EXIT_FAILURE);
    if ((life_ms > 0 && !limit_life(life_ms)) || !confine(&helper)) {
        log_error("cannot confine this process: %s", strerror(errno));
        jail_exit(EXIT_FAILURE);
    }
    fault_inside_helper();
    return 0;
}

void jail_exit(int status)
{
    refusals_log();
    log_flush();
    _exit(status);
}
