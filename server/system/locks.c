#include "server/system/locks.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/wire.h"
#include "server/config/store_choice.h"
#include "server/system/guarded_open.h"

enum { PIDFILE_WAIT_MS = 200, QUEUE_WAIT_MS = 3000, RETRY_MS = 10 };

static bool wait_to_retry(int64_t deadline)
{
    return elapsed_ms() < deadline && poll(NULL, 0, RETRY_MS) == 0;
}

static bool lock_within(int fd, int64_t wait_ms)
{
    int64_t deadline = elapsed_ms() + wait_ms;
    while (flock(fd, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK || !wait_to_retry(deadline))
            return false;
    }
    return true;
}

static bool is_file_at(int fd, const char *path)
{
    struct stat held;
    struct stat named;
    return fstat(fd, &held) == 0 && stat(path, &named) == 0 && held.st_dev == named.st_dev &&
           held.st_ino == named.st_ino;
}

static int give_up(int fd)
{
    if (fd >= 0)
        close(fd);
    return -1;
}

/* Returns 0 if the file holds no pid. */
static int read_pid(int fd)
{
    char text[16];
    ssize_t got = pread(fd, text, sizeof text, 0);
    uint64_t pid;
    bool valid = got > 0 && span_to_u64(span_trim((struct span){ text, (size_t)got }), &pid);
    return valid && pid <= INT32_MAX ? (int)pid : 0;
}

int pidfile_take(const char *path, int inherited, struct buf *error)
{
    int fd = inherited;
    /* The last holder may remove the file between our open() and our lock. */
    while (fd < 0 || !is_file_at(fd, path)) {
        give_up(fd);
        fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0644);
        if (fd >= 0 && lock_within(fd, PIDFILE_WAIT_MS))
            continue;
        if (errno == EWOULDBLOCK)
            buf_printf(error, "godwit is already running as pid %d, which holds the pidfile %s\n",
                       read_pid(fd), path);
        else
            buf_printf(error, "cannot open the pidfile %s: %s\n", path, strerror(errno));
        return give_up(fd);
    }
    int old_pid = read_pid(fd);
    if (old_pid == getpid())
        return fd;
    if (old_pid != 0)
        log_warn("replacing the stale pidfile %s: pid %d is no longer a running godwit", path,
                 old_pid);
    if (ftruncate(fd, 0) == 0 && dprintf(fd, "%d\n", getpid()) > 0)
        return fd;
    buf_printf(error, "cannot write the pidfile %s: %s\n", path, strerror(errno));
    return give_up(fd);
}

void pidfile_remove(const char *path, int fd)
{
    if (is_file_at(fd, path))
        unlink(path);
    close(fd);
}

/* Whatever the umask is, the account must be able to pass through the parents. */
static void make_parents(const char *path)
{
    char *parent = xstrdup(path);
    mode_t mask = umask(0);
    for (char *slash = strchr(parent, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        if (slash[strspn(slash, "/")] == '\0')
            break;
        *slash = '\0';
        mkdir(parent, 0755);
        *slash = '/';
    }
    umask(mask);
    free(parent);
}

static bool is_unused(int folder)
{
    DIR *listing = fdopendir(openat(folder, ".", O_RDONLY | O_CLOEXEC));
    if (listing == NULL)
        return false;
    bool unused = true;
    for (const struct dirent *entry; unused && (entry = readdir(listing)) != NULL;) {
        const char *name = entry->d_name;
        unused =
            strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || strcmp(name, "lost+found") == 0;
    }
    closedir(listing);
    return unused;
}

/* Only an empty folder changes hands: a mistyped path must not give away somebody's files. */
static bool hand_over(int folder, const char *path, const struct account *account)
{
    struct stat status;
    if (fstat(folder, &status) != 0)
        return false;
    if (geteuid() != 0 || (status.st_uid == account->uid && status.st_gid == account->gid))
        return true;
    if ((status.st_mode & S_ISVTX) == 0 && is_unused(folder))
        return fchmod(folder, 0700) == 0 && fchown(folder, account->uid, account->gid) == 0;
    if (status.st_uid != account->uid && account->uid != 0)
        log_warn("the queue folder %s belongs to uid %u, but the store runs as uid %u: chown -R it",
                 path, status.st_uid, account->uid);
    return true;
}

static int open_folder(const char *path)
{
    return guarded_open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0);
}

static void explain_folder(const char *path, struct buf *error)
{
    buf_printf(error, "queue.path: cannot use the folder %s: %s\n", path,
               guarded_open_error(errno));
}

static int lock_folder(const char *path, const struct account *account, int inherited,
                       struct buf *error)
{
    if (inherited >= 0 && is_file_at(inherited, path))
        return inherited;
    give_up(inherited);
    int fd = open_folder(path);
    if (fd < 0 && errno == ENOENT) {
        make_parents(path);
        if (mkdir(path, 0700) == 0 || errno == EEXIST)
            fd = open_folder(path);
    }
    if (fd >= 0 && lock_within(fd, QUEUE_WAIT_MS) && hand_over(fd, path, account))
        return fd;
    if (errno == EWOULDBLOCK)
        buf_printf(error, "another godwit is already running on the queue in %s\n", path);
    else
        explain_folder(path, error);
    return give_up(fd);
}

/* The lock is an abstract socket's name, which needs no folder and goes with its last holder. */
static struct sockaddr_un instance_address(const struct queue_config *queue)
{
    struct buf key = { 0 };
    wire_put_text(&key, queue->mongo_uri);
    wire_put_text(&key, queue->mongo_database);
    wire_put_text(&key, queue->collection);
    wire_put_text(&key, queue->instance_id);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)buf_peek(&key).ptr, buf_len(&key), digest);

    buf_clear(&key);
    buf_append_text(&key, "godwit-queue-");
    buf_append_hex(&key, digest, 8);
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    span_copy(address.sun_path + 1, sizeof address.sun_path - 1, buf_peek(&key));
    buf_free(&key);
    return address;
}

static int lock_instance(const struct queue_config *queue, int inherited, struct buf *error)
{
    struct sockaddr_un address = instance_address(queue);
    struct sockaddr_un held = { 0 };
    if (getsockname(inherited, (struct sockaddr *)&held, &(socklen_t){ sizeof held }) == 0 &&
        memcmp(held.sun_path, address.sun_path, sizeof held.sun_path) == 0)
        return inherited;
    give_up(inherited);

    int64_t deadline = elapsed_ms() + QUEUE_WAIT_MS;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    do {
        if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0)
            return fd;
    } while (errno == EADDRINUSE && wait_to_retry(deadline));
    if (errno == EADDRINUSE)
        buf_printf(error,
                   "another godwit is already running on this MongoDB queue as \"%s\": "
                   "give each its own queue.instanceId\n",
                   queue->instance_id);
    else
        buf_printf(error, "cannot lock the queue: %s\n", strerror(errno));
    return give_up(fd);
}

int queue_lock_take(const struct queue_config *queue, const struct account *account, int inherited,
                    struct buf *error)
{
    if (!queue_is_shared(queue))
        return lock_folder(queue->path, account, inherited, error);
    return lock_instance(queue, inherited, error);
}

bool queue_lock_check(const struct queue_config *queue, struct buf *error)
{
    if (queue_is_shared(queue))
        return true;
    int fd = open_folder(queue->path);
    /* The folder is closed to most of those who may want to check the settings. */
    bool usable = fd >= 0 || errno == ENOENT || errno == EACCES;
    if (!usable)
        explain_folder(queue->path, error);
    give_up(fd);
    return usable;
}
