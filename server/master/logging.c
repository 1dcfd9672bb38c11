#include "server/master/logging.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/loop.h"
#include "server/event/gelf.h"
#include "server/event/remote_log.h"
#include "server/system/guarded_open.h"

enum {
    SYSLOG_RECONNECT_MS = 1000,
    FILE_FLAGS = O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
};

static struct {
    enum { TO_NOWHERE_YET, TO_STDERR, TO_FILE, TO_SYSLOG } target;
    FILE *held;
    struct sockaddr_un syslog_address;
    bool following;
    struct timer reconnect;
} logging;

void logging_hold(void)
{
    int fd = memfd_create("warnings", MFD_CLOEXEC);
    if (fd < 0)
        return;
    logging.held = must_allocate(fdopen(fd, "r"));
    log_set_output(fcntl(fd, F_DUPFD_CLOEXEC, 0), LOG_AS_LINES);
}

void logging_release(int fallback, enum log_format format)
{
    if (logging.target == TO_NOWHERE_YET && fallback >= 0) {
        log_set_output(fallback, format);
        logging.target = format == LOG_AS_SYSLOG ? TO_SYSLOG : TO_FILE;
    } else if (logging.target == TO_NOWHERE_YET) {
        log_set_output(STDERR_FILENO, LOG_AS_LINES);
        logging.target = TO_STDERR;
    } else if (fallback >= 0) {
        close(fallback);
    }
    if (logging.held == NULL)
        return;
    char *line = NULL;
    size_t size = 0;
    fseek(logging.held, 0, SEEK_SET);
    while (getline(&line, &size, logging.held) > 0) {
        struct span text = span_of(line);
        span_cut(&text, ']'); /* Time, level and process. */
        log_warn("%.*s", SPAN_ARG(span_trim(text)));
    }
    free(line);
    fclose(logging.held);
    logging.held = NULL;
}

static bool connect_syslog(int fd)
{
    const struct sockaddr *address = (const struct sockaddr *)&logging.syslog_address;
    return connect(fd, address, sizeof logging.syslog_address) == 0;
}

/* Every child shares the master's socket, so connecting it again mends the log for all. */
static void reconnect(void *arg)
{
    if (logging.target != TO_SYSLOG)
        return;
    connect_syslog(log_output_fd());
    timer_start(&logging.reconnect, SYSLOG_RECONNECT_MS);
}

void logging_follow_syslog(void)
{
    logging.following = true;
    timer_init(&logging.reconnect, reconnect, NULL);
    reconnect(NULL);
}

static bool syslog_failed(const char *path, int cause, struct buf *error)
{
    buf_printf(error, "log.syslogSocket: cannot use %s: %s\n", path, strerror(cause));
    return false;
}

/* Mail matters more than its log: a syslog daemon that is away is waited for. */
static bool open_syslog(const char *path, struct buf *error)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    bool fits = span_copy(address.sun_path, sizeof address.sun_path, span_of(path));
    int fd = fits ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
    if (fd < 0)
        return syslog_failed(path, fits ? errno : ENAMETOOLONG, error);
    logging.syslog_address = address;
    if (!connect_syslog(fd))
        fprintf(stderr, "warn godwit: nothing is logged until syslog answers at %s: %s\n", path,
                strerror(errno));
    log_set_output(fd, LOG_AS_SYSLOG);
    logging.target = TO_SYSLOG;
    if (logging.following)
        timer_start(&logging.reconnect, SYSLOG_RECONNECT_MS);
    return true;
}

static bool file_failed(const char *path, struct buf *error)
{
    buf_printf(error, "log.file: cannot open %s: %s\n", path, guarded_open_error(errno));
    return false;
}

/* /dev/stdout cannot be opened if it is a socket, as under systemd, or another user's pipe, as in
 * a container. So a name for one of our own streams gives a copy of that stream. */
static int open_file(const char *path, int flags)
{
    struct stat named, own;
    bool is_stream = stat(path, &named) == 0 && !S_ISREG(named.st_mode);
    for (int fd = STDOUT_FILENO; is_stream && fd <= STDERR_FILENO; fd++) {
        if (fstat(fd, &own) == 0 && own.st_dev == named.st_dev && own.st_ino == named.st_ino)
            return fcntl(fd, F_DUPFD_CLOEXEC, 0);
    }
    return guarded_open(path, FILE_FLAGS | flags, 0640);
}

bool logging_open(const struct config *config, bool detached, struct buf *error)
{
    if (config->log_file != NULL) {
        int fd = open_file(config->log_file, O_CREAT);
        if (fd < 0)
            return file_failed(config->log_file, error);
        log_set_output(fd, LOG_AS_LINES);
        logging.target = TO_FILE;
    } else if (config->log_syslog || detached) {
        if (!open_syslog(config->log_syslog_socket, error))
            return false;
    } else if (logging.target != TO_STDERR) {
        log_set_output(STDERR_FILENO, LOG_AS_LINES);
        logging.target = TO_STDERR;
    }
    log_set_level(config->log_level);
    log_set_json(span_is(span_of(config->events.log_format), "json"));
    gelf_open(config);
    remote_log_open(config);
    return true;
}

static bool check_file(const char *path, struct buf *error)
{
    char *copy = xstrdup(path);
    int fd = open_file(path, 0);
    bool good = fd >= 0 ||
                (errno == ENOENT && faccessat(AT_FDCWD, dirname(copy), W_OK, AT_EACCESS) == 0) ||
                file_failed(path, error);
    if (fd >= 0)
        close(fd);
    free(copy);
    return good;
}

bool logging_check(const struct config *config, bool detached, struct buf *error)
{
    if (config->log_file != NULL)
        return check_file(config->log_file, error);
    const char *path = config->log_syslog_socket;
    if ((config->log_syslog || detached) && strlen(path) >= sizeof logging.syslog_address.sun_path)
        return syslog_failed(path, ENAMETOOLONG, error);
    return true;
}

enum log_format logging_format(void)
{
    return logging.target == TO_SYSLOG ? LOG_AS_SYSLOG : LOG_AS_LINES;
}

bool logging_to_stderr(void)
{
    return logging.target == TO_STDERR;
}

/* Hosts and database, without the credentials before them or the options after them. */
static struct span public_part(const char *uri)
{
    const char *options = strchrnul(uri, '?');
    const char *at = strrchr(uri, '@');
    const char *scheme_end = strstr(uri, "://");
    if (scheme_end == NULL)
        return SPAN("");
    const char *start = at != NULL ? at + 1 : scheme_end + strlen("://");
    return start < options ? (struct span){ start, (size_t)(options - start) } : SPAN("");
}

void logging_first_line(const struct config *config)
{
    const struct queue_config *queue = &config->queue;
    if (queue->backend == BACKEND_EMBEDDED)
        log_event(LEVEL_INFO, "starting " PACKAGE_STRING, FIELD_TEXT("store", "embedded"),
                  FIELD_TEXT("path", queue->path));
    else
        log_event(LEVEL_INFO, "starting " PACKAGE_STRING, FIELD_TEXT("store", "mongodb"),
                  FIELD_SPAN("server", public_part(queue->mongo_uri)),
                  FIELD_TEXT("database", queue->mongo_database),
                  FIELD_TEXT("collection", queue->collection),
                  FIELD_TEXT("instanceId", queue->instance_id));
}

void logging_error_lines(const char *prefix, struct span lines)
{
    while (lines.len > 0) {
        struct span line = span_cut(&lines, '\n');
        log_error("%s%.*s", prefix, SPAN_ARG(line));
    }
}
