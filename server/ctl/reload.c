/* server/ctl/reload.c - reloads the relay on this machine, and waits for the result. It reads no
 * settings, as they may be what is wrong; see server/ipc/reload_socket.h. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/ctl/command.h"
#include "server/ctl/output.h"
#include "server/ipc/master_socket.h"
#include "server/ipc/reload_socket.h"

enum { DEFAULT_TIMEOUT_S = 60, LONGEST_TIMEOUT_S = 86400 };

struct master {
    int fd;
    pid_t pid;
};

/* Any user can listen on such a name, even with a pid that has since gone to another process. So
 * another user's socket counts only if its pid was asked for, and is still that user's. */
static bool is_wanted(const struct ucred *peer, pid_t wanted)
{
    if (peer->pid <= 0 || (wanted != 0 && peer->pid != wanted))
        return false;
    if (peer->uid == 0 || peer->uid == geteuid())
        return true;
    char path[32];
    struct stat process;
    snprintf(path, sizeof path, "/proc/%d", wanted);
    return wanted != 0 && stat(path, &process) == 0 && process.st_uid == peer->uid;
}

/* Connects to the master with that pid or, with 0, to the only one. Returns an exit status. */
static int find_master(pid_t wanted, struct master *master)
{
    char prefix[64] = RELOAD_SOCKET_PREFIX;
    if (wanted != 0)
        snprintf(prefix, sizeof prefix, RELOAD_SOCKET_PREFIX "%d/", wanted);
    FILE *sockets = master_sockets_list();
    if (sockets == NULL) {
        complain("cannot read /proc/net/unix: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    struct buf others = { 0 };
    struct ucred peer;
    for (int fd; (fd = master_sockets_connect_next(sockets, prefix, &peer)) >= 0;) {
        bool fits = is_wanted(&peer, wanted);
        if (fits && master->fd < 0) {
            *master = (struct master){ fd, peer.pid };
            continue;
        }
        if (fits && peer.pid != master->pid)
            buf_printf(&others, ", %d", peer.pid);
        close(fd);
    }
    fclose(sockets);
    int status = master->fd < 0 ? EXIT_UNREACHABLE : buf_len(&others) > 0 ? EXIT_USAGE : 0;
    if (status == EXIT_USAGE)
        complain("several relays are running; choose with --pid: %d%s", master->pid,
                 buf_text(&others));
    else if (status == EXIT_UNREACHABLE && wanted != 0)
        complain("process %d is no godwit master, or is an older one that needs a restart", wanted);
    else if (status == EXIT_UNREACHABLE)
        complain("no relay is running here as root or as you; for another user's, give --pid");
    buf_free(&others);
    return status;
}

static int print_answer(int fd)
{
    char packet[RELOAD_ANSWER_LIMIT];
    ssize_t size = recv(fd, packet, sizeof packet, 0);
    if (size <= 0) {
        complain("the relay gave no result: it is stopping or upgrading, or too many are waiting");
        return EXIT_UNREACHABLE;
    }
    if (packet[0] == RELOAD_DONE) {
        say("Reloaded.");
        return EXIT_SUCCESS;
    }
    complain_lines((struct span){ packet + 1, (size_t)size - 1 });
    complain("%s", packet[0] == RELOAD_REFUSED
                       ? "reload refused: the running settings stay"
                       : "reload failed: the relay has taken the settings, and keeps trying");
    return EXIT_FAILURE;
}

static int signal_and_wait(const struct master *master, int64_t timeout_s)
{
    if (kill(master->pid, SIGHUP) < 0) {
        int cause = errno;
        complain("cannot signal process %d: %s", master->pid, strerror(cause));
        return cause == EPERM ? EXIT_DENIED : EXIT_UNREACHABLE;
    }
    struct pollfd answer = { .fd = master->fd, .events = POLLIN };
    if (poll(&answer, 1, (int)(timeout_s * SECOND_MS)) > 0)
        return print_answer(master->fd);
    complain("no result after %" PRId64 " s; the reload may still happen: see the log", timeout_s);
    return EXIT_UNREACHABLE;
}

static int reload(const struct arguments *arguments)
{
    int64_t pid = 0, timeout_s = DEFAULT_TIMEOUT_S;
    if (!option_number(arguments, "pid", 1, INT32_MAX, &pid) ||
        !option_number(arguments, "timeout", 1, LONGEST_TIMEOUT_S, &timeout_s))
        return EXIT_USAGE;
    struct master master = { .fd = -1 };
    int status = find_master((pid_t)pid, &master);
    if (status == EXIT_SUCCESS)
        status = signal_and_wait(&master, timeout_s);
    if (master.fd >= 0)
        close(master.fd);
    return status;
}

const struct command reload_command = {
    .name = "reload",
    .summary = "reload the relay on this machine, and print the result",
    .options = { OPTIONS({ "pid", "PID", "the relay's master, if several relays are running" },
                         { "timeout", "SECONDS", "how long to wait for the result; 60" }) },
    .run = reload,
};
