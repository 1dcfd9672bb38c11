#include "server/master/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "server/master/logging.h"

/* To the waiting command: one NUL byte for "ready", or text for its stderr. */
static int starter_fd = -1;

static _Noreturn void await_daemon(pid_t daemon, int fd)
{
    bool explained = false;
    char text[1024];
    for (ssize_t got; (got = read(fd, text, sizeof text)) > 0; explained = true) {
        if (text[0] == '\0')
            _exit(EXIT_SUCCESS);
        fwrite(text, 1, (size_t)got, stderr);
    }
    int status = 0;
    waitpid(daemon, &status, 0);
    if (!explained)
        fputs("error godwit: the daemon ended before it was ready; see its log\n", stderr);
    _exit(WIFEXITED(status) && WEXITSTATUS(status) != 0 ? WEXITSTATUS(status) : EXIT_FAILURE);
}

static bool leave_terminal(void)
{
    int null = open("/dev/null", O_RDWR);
    if (null < 0)
        return false;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    close(null);
    return setsid() >= 0;
}

bool supervisor_detach(struct buf *error)
{
    int ends[2];
    pid_t daemon = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (daemon > 0) {
        close(ends[1]);
        await_daemon(daemon, ends[0]);
    }
    if (daemon == 0) {
        close(ends[0]);
        starter_fd = ends[1];
        if (leave_terminal())
            return true;
    }
    buf_printf(error, "cannot become a daemon: %s\n", strerror(errno));
    return false;
}

/* As sd_notify(3) describes it. */
static void notify(const char *state)
{
    struct span path = span_of(getenv("NOTIFY_SOCKET"));
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    if (path.len == 0 || !span_copy(address.sun_path, sizeof address.sun_path, path))
        return;
    if (address.sun_path[0] == '@')
        address.sun_path[0] = '\0';
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + path.len);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || sendto(fd, state, strlen(state), 0, (struct sockaddr *)&address, size) < 0)
        log_warn("cannot notify the service manager at %s: %s", path.ptr, strerror(errno));
    if (fd >= 0)
        close(fd);
}

void supervisor_ready(void)
{
    notify("READY=1");
    if (starter_fd < 0)
        return;
    log_flush();
    if (write(starter_fd, "", 1) < 0)
        log_debug("the command that started the daemon has gone");
    close(starter_fd);
    starter_fd = -1;
}

void supervisor_reloading(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    char *state = xasprintf("RELOADING=1\nSTATUS=\nMONOTONIC_USEC=%" PRId64,
                            (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000);
    notify(state);
    free(state);
}

void supervisor_reload_failed(struct span lines)
{
    struct span first = span_cut(&lines, '\n');
    char *state = xasprintf("STATUS=The last reload failed: %.*s", SPAN_ARG(span_head(first, 500)));
    notify(state);
    free(state);
}

void supervisor_stopping(void)
{
    notify("STOPPING=1");
}

void supervisor_start_failed(struct span lines)
{
    logging_error_lines("", lines);
    if (logging_to_stderr() && log_enabled(LEVEL_ERROR))
        return;
    while (lines.len > 0) {
        struct span line = span_cut(&lines, '\n');
        dprintf(starter_fd >= 0 ? starter_fd : STDERR_FILENO, "error godwit: %.*s\n",
                SPAN_ARG(line));
    }
}
