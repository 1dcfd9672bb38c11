#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/clock.h"
#include "base/loop.h"

enum {
    LINE_LIMIT = PIPE_BUF - 64,     /* A whole line fits one atomic write to a pipe. */
    JSON_CUT_AT = LINE_LIMIT - 128, /* Leaves room to end the object. */
    KEY_LIMIT = 64,
    VALUE_LIMIT = 1024,
    BACKLOG_LIMIT = 1 << 20,
    WRITE_EARLY_AT = 64 << 10,
    RETRY_MS = 50,
};

static struct {
    enum log_level level;
    enum log_format format;
    int fd;
    bool json, is_socket, is_file, is_journal;
    log_tap_fn *tap;
    char name[64];
    int pid;
    bool on_loop;
    struct task flush;
    struct timer retry;
    struct buf backlog;
    size_t line_start;
    uint64_t dropped;
} logger = { .level = LEVEL_INFO, .fd = STDERR_FILENO, .name = "godwit" };

/* As many whole lines as the output takes without mixing them with another process's. */
static struct span next_piece(void)
{
    struct span all = buf_peek(&logger.backlog);
    if (logger.is_file)
        return all;
    const char *end = logger.format == LOG_AS_SYSLOG
                          ? memchr(all.ptr, '\n', all.len)
                          : memrchr(all.ptr, '\n', span_head(all, PIPE_BUF).len);
    return end != NULL ? span_head(all, (size_t)(end - all.ptr) + 1) : all;
}

static ssize_t write_piece(struct span piece)
{
    if (logger.is_socket)
        return send(logger.fd, piece.ptr, piece.len, MSG_DONTWAIT | MSG_NOSIGNAL);
    return write(logger.fd, piece.ptr, piece.len);
}

/* False if the reader is behind. */
static bool write_backlog(void)
{
    while (buf_len(&logger.backlog) > 0) {
        struct span piece = next_piece();
        ssize_t written = write_piece(piece);
        if (written < 0 && (errno == EAGAIN || errno == EINTR))
            return false;
        buf_consume(&logger.backlog, written > 0 ? (size_t)written : piece.len);
    }
    return true;
}

static void on_flush(void *arg)
{
    if (!write_backlog()) {
        timer_start(&logger.retry, RETRY_MS);
    } else if (logger.dropped > 0) {
        uint64_t dropped = logger.dropped;
        logger.dropped = 0;
        log_warn("%" PRIu64 " log lines were dropped: the log's reader fell behind", dropped);
    }
}

void log_flush(void)
{
    int64_t deadline = elapsed_ms() + SECOND_MS;
    while (!write_backlog() && elapsed_ms() < deadline)
        poll(&(struct pollfd){ .fd = logger.fd, .events = POLLOUT }, 1, RETRY_MS);
}

void log_set_level(enum log_level level)
{
    logger.level = level;
}

void log_set_json(bool json)
{
    logger.json = json;
}

bool log_is_json(void)
{
    return logger.json;
}

void log_tap_errors(log_tap_fn *tap)
{
    logger.tap = tap;
}

void log_set_name(const char *process)
{
    span_copy(logger.name, sizeof logger.name, span_of(process));
    logger.pid = getpid();
}

const char *log_name(void)
{
    return logger.name;
}

/* O_NONBLOCK on an inherited pipe or terminal would reach everybody who shares it. */
static int reopen_nonblocking(int fd)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int own = open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (own < 0)
        return fd;
    if (fd != STDERR_FILENO)
        close(fd);
    return own;
}

/* JOURNAL_STREAM would say so too, but a child does not have the master's environment. */
static bool leads_to_journal(int fd)
{
    struct sockaddr_un peer = { 0 };
    socklen_t size = sizeof peer - 1;
    if (getpeername(fd, (struct sockaddr *)&peer, &size) < 0 || peer.sun_family != AF_UNIX)
        return false;
    return fnmatch("*/systemd/journal*/stdout", peer.sun_path, 0) == 0;
}

void log_set_output(int fd, enum log_format format)
{
    write_backlog();
    if (logger.fd != STDERR_FILENO && logger.fd != fd)
        close(logger.fd);
    struct stat status = { 0 };
    fstat(fd, &status);
    logger.is_socket = S_ISSOCK(status.st_mode);
    logger.is_file = S_ISREG(status.st_mode);
    logger.is_journal = logger.is_socket && leads_to_journal(fd);
    logger.fd = logger.is_socket || logger.is_file ? fd : reopen_nonblocking(fd);
    logger.format = format;
}

int log_output_fd(void)
{
    return logger.fd;
}

void log_use_loop(void)
{
    buf_clear(&logger.backlog);
    logger.dropped = 0;
    task_init(&logger.flush, on_flush, NULL);
    timer_init(&logger.retry, on_flush, NULL);
    logger.on_loop = true;
}

bool log_enabled(enum log_level level)
{
    return level <= logger.level;
}

static void append_time(struct buf *out)
{
    static char text[32];
    static time_t formatted;
    int64_t now = wall_ms();
    time_t second = now / SECOND_MS;
    if (second != formatted) {
        struct tm parts;
        strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&second, &parts));
        formatted = second;
    }
    buf_printf(out, "%s.%03dZ", text, (int)(now % SECOND_MS));
}

static const struct {
    const char *word;
    int priority;
} levels[] = {
    [LEVEL_SILENT] = { "silent", LOG_EMERG }, [LEVEL_ERROR] = { "error", LOG_ERR },
    [LEVEL_WARN] = { "warn", LOG_WARNING },   [LEVEL_INFO] = { "info", LOG_INFO },
    [LEVEL_DEBUG] = { "debug", LOG_DEBUG },
};

static bool json_line_has_room(void)
{
    return buf_len(&logger.backlog) - logger.line_start < JSON_CUT_AT;
}

static void append_json_text(struct buf *out, struct span text)
{
    buf_append_byte(out, '"');
    while (text.len > 0 && json_line_has_room()) {
        size_t len = utf8_char_length(text);
        unsigned code = len > 0 ? utf8_code_point(span_head(text, len)) : 0xfffd;
        if (code == '"' || code == '\\')
            buf_append_byte(out, '\\');
        if (len == 0 || code < ' ' || (code >= 0x7f && code < 0xa0))
            buf_printf(out, "\\u%04x", code);
        else
            buf_append(out, span_head(text, len));
        text = span_skip(text, len > 0 ? len : 1);
    }
    buf_append_text(out, text.len > 0 ? "...\"" : "\"");
}

static void begin_json(struct buf *out, enum log_level level, int pid)
{
    buf_append_text(out, logger.format == LOG_AS_SYSLOG ? " {\"time\":\"" : "{\"time\":\"");
    append_time(out);
    buf_printf(out, "\",\"level\":\"%s\",\"pid\":%d,\"process\":", levels[level].word, pid);
    append_json_text(out, span_of(logger.name));
}

static bool begin_line(enum log_level level)
{
    struct buf *out = &logger.backlog;
    if (!log_enabled(level))
        return false;
    if (buf_len(out) > BACKLOG_LIMIT) {
        logger.dropped++;
        return false;
    }
    logger.line_start = buf_len(out);
    int pid = logger.pid != 0 ? logger.pid : getpid();
    if (logger.is_journal)
        buf_printf(out, "<%d>", levels[level].priority);
    if (logger.format == LOG_AS_SYSLOG)
        buf_printf(out, "<%d>godwit[%d]:", LOG_MAIL | levels[level].priority, pid);
    else if (!logger.json)
        append_time(out);
    if (logger.json)
        begin_json(out, level, pid);
    else
        buf_printf(out, " %s %s[%d] ", levels[level].word, logger.name, pid);
    return true;
}

static void end_line(void)
{
    if (logger.json)
        buf_append_byte(&logger.backlog, '}');
    if (buf_len(&logger.backlog) - logger.line_start > LINE_LIMIT) {
        size_t end = logger.line_start + LINE_LIMIT;
        while ((buf_peek(&logger.backlog).ptr[end] & 0xc0) == 0x80)
            end--;
        buf_truncate(&logger.backlog, end);
        buf_append_text(&logger.backlog, "...");
    }
    buf_append_byte(&logger.backlog, '\n');
    if (!logger.on_loop)
        log_flush();
    else if (timer_running(&logger.retry))
        return;
    else if (buf_len(&logger.backlog) < WRITE_EARLY_AT || !write_backlog())
        task_schedule(&logger.flush);
}

static void append_escaped(struct buf *out, struct span text, bool quoted)
{
    while (text.len > 0) {
        unsigned char byte = (unsigned char)text.ptr[0];
        size_t len = utf8_char_length(text);
        bool c1_control = len == 2 && byte == 0xc2 && (unsigned char)text.ptr[1] < 0xa0;
        if (len == 0 || byte < ' ' || byte == 0x7f || c1_control) {
            buf_printf(out, "\\x%02x", byte);
            len = 1;
        } else {
            if (quoted && (byte == '"' || byte == '\\'))
                buf_append_byte(out, '\\');
            buf_append(out, span_head(text, len));
        }
        text = span_skip(text, len);
    }
}

static bool needs_quotes(struct span text)
{
    return text.len == 0 || !span_is_visible(text) || span_has_any(text, "\"\\");
}

static void append_value(struct buf *out, struct span text)
{
    if (!needs_quotes(text)) {
        buf_append(out, text);
        return;
    }
    buf_append_byte(out, '"');
    append_escaped(out, text, true);
    buf_append_byte(out, '"');
}

static bool is_tapped(enum log_level level)
{
    return level == LEVEL_ERROR && logger.tap != NULL;
}

void log_text(enum log_level level, const char *format, ...)
{
    if (!log_enabled(level) && !is_tapped(level))
        return;
    char text[LINE_LIMIT];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (is_tapped(level))
        logger.tap(text, NULL);
    if (!begin_line(level))
        return;
    if (logger.json) {
        buf_append_text(&logger.backlog, ",\"message\":");
        append_json_text(&logger.backlog, span_of(text));
    } else {
        append_escaped(&logger.backlog, span_of(text), false);
    }
    end_line();
}

static void append_key(struct buf *out, const char *key)
{
    buf_append_byte(out, logger.json ? ',' : ' ');
    if (logger.json)
        append_json_text(out, span_head(span_of(key), KEY_LIMIT));
    else
        buf_append_text(out, key);
    buf_append_byte(out, logger.json ? ':' : '=');
}

static void append_field(struct buf *out, const struct log_field *field)
{
    append_key(out, field->key);
    if (field->is_boolean)
        buf_append_text(out, field->number != 0 ? "true" : "false");
    else if (field->is_number)
        buf_printf(out, "%" PRId64, field->number);
    else if (logger.json)
        append_json_text(out, span_head(field->text, VALUE_LIMIT));
    else
        append_value(out, span_head(field->text, VALUE_LIMIT));
}

void log_fields(enum log_level level, const char *name, const struct log_field *until_null_key)
{
    if (is_tapped(level))
        logger.tap(name, until_null_key);
    if (!begin_line(level))
        return;
    struct buf *out = &logger.backlog;
    if (logger.json)
        append_field(out, &FIELD_TEXT("event", name));
    else
        buf_append_text(out, name);
    for (const struct log_field *field = until_null_key; field->key != NULL; field++)
        if (field_is_set(field) && (!logger.json || json_line_has_room()))
            append_field(out, field);
    end_line();
}
