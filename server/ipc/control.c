#include "server/ipc/control.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/config/config.h"

static struct {
    struct channel *control;
    const struct child_events *events;
    void *arg;
} child;

void control_send_link(struct channel *queue, enum role peer, int fd)
{
    channel_attach_fd(queue, fd);
    frame_send_number(queue, CONTROL_LINK, peer);
}

static bool take_link(struct wire *payload)
{
    enum role peer = (enum role)wire_int_below(payload, ROLE_MASTER);
    if (!wire_finished(payload) || child.events->link == NULL)
        return false;
    int fd = channel_take_fd(child.control);
    if (fd >= 0)
        child.events->link(child.arg, peer, fd);
    else
        log_error("a channel from the master was lost: too many open files");
    return true;
}

void control_send_reload(struct channel *queue, const struct config *config)
{
    config_pack(config, FOR_QUEUE, NULL, channel_begin(queue, CONTROL_RELOAD));
    channel_end(queue);
}

void control_send_log(struct channel *control, int fd, enum log_format format, enum log_level level)
{
    channel_attach_fd(control, fd);
    struct buf *out = channel_begin(control, CONTROL_LOG);
    wire_put_int(out, format);
    wire_put_int(out, level);
    wire_put_int(out, log_is_json());
    channel_end(control);
    channel_finish(control, 0);
}

static bool take_log(struct wire *payload)
{
    enum log_format format = (enum log_format)wire_int_below(payload, LOG_AS_SYSLOG + 1);
    enum log_level level = (enum log_level)wire_int_below(payload, LEVEL_DEBUG + 1);
    bool json = wire_int(payload) != 0;
    if (!wire_finished(payload))
        return false;
    log_set_level(level);
    log_set_json(json);
    int fd = channel_take_fd(child.control);
    if (fd >= 0)
        log_set_output(fd, format);
    else
        log_error("cannot switch to the reopened log: too many open files");
    return true;
}

void control_send_system_file(struct channel *control, enum system_file file)
{
    struct buf *out = channel_begin(control, CONTROL_SYSTEM_FILE);
    wire_put_int(out, file);
    buf_append(out, system_file(file));
    channel_end(control);
}

static bool take_system_file(struct wire *payload)
{
    enum system_file file = (enum system_file)wire_int_below(payload, SYSTEM_FILES);
    if (!payload->bad)
        system_file_replace(file, payload->rest);
    return !payload->bad;
}

static bool take_number(unsigned type, struct wire *payload)
{
    int64_t number;
    if (!frame_read_number(payload, &number))
        return false;
    if (type == CONTROL_PING)
        frame_send_number(child.control, CONTROL_PONG, number);
    else if (child.events->retired != NULL)
        child.events->retired(number);
    return true;
}

static bool on_frame(void *arg, unsigned type, struct wire *payload)
{
    switch (type) {
    case CONTROL_CLOSING:
        child_obey_closing(child.events->closing, child.arg);
        return true;
    case CONTROL_FINISH:
        child_obey_finish(child.control, child.events->finish, child.arg);
        return true;
    case CONTROL_LINK:
        return take_link(payload);
    case CONTROL_RELOAD:
        if (child.events->reload != NULL)
            child.events->reload(child.arg, payload->rest);
        return true;
    case CONTROL_LOG:
        return take_log(payload);
    case CONTROL_SYSTEM_FILE:
        return take_system_file(payload);
    case CONTROL_KEYS:
        return child.events->keys != NULL && child.events->keys(payload);
    case CONTROL_RETIRED:
    case CONTROL_PING:
        return take_number(type, payload);
    default:
        return false;
    }
}

/* For the mail, losing the master is a crash like any other. */
static void on_master_gone(void *arg)
{
    log_flush();
    _exit(EXIT_FAILURE);
}

void child_listen(int control_fd, const struct child_events *events, void *arg)
{
    static const struct channel_events control_events = { on_frame, on_master_gone };
    child.events = events;
    child.arg = arg;
    child.control = frame_channel_new(control_fd, ROLE_MASTER, &control_events, NULL);
    channel_read_first(child.control);
}

struct channel *child_control(void)
{
    return child.control;
}

void child_ready(void)
{
    channel_send(child.control, CONTROL_READY);
    channel_finish(child.control, 0); /* The loop may block in the store before it next writes. */
}

void child_report_failure(const char *format, ...)
{
    char reason[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(reason, sizeof reason, format, args);
    va_end(args);
    if (child.control == NULL) {
        log_error("%s", reason);
        return;
    }
    wire_put_text(channel_begin(child.control, CONTROL_FAILURE), reason);
    channel_end(child.control);
    channel_finish(child.control, SECOND_MS);
}

bool control_read_failure(struct wire *in, const char **reason)
{
    *reason = wire_text(in);
    return wire_finished(in);
}
