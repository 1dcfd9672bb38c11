#include "shutdown/child.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/clock.h"
#include "base/log.h"
#include "shutdown/control.h"

static struct {
    struct channel *control;
    const struct child_events *events;
    void *arg;
    bool closing, finishing;
} child;

/* The loop may block in the store, or end, before this turn's writes. */
static void send_now(enum control_frame type)
{
    channel_send(child.control, type);
    channel_finish(child.control, 0);
}

static void obey_closing(void)
{
    child.closing = true;
    if (child.events->closing != NULL)
        child.events->closing(child.arg);
}

static void obey_finish(void)
{
    if (child.finishing)
        return;
    child.closing = child.finishing = true;
    child.events->finish(child.arg);
    send_now(CONTROL_FINISHING);
}

static bool take_link(struct wire *payload)
{
    enum link_kind kind = (enum link_kind)wire_int_below(payload, LINK_STORE_READER + 1);
    if (!wire_finished(payload) || child.events->link == NULL)
        return false;
    int fd = channel_take_fd(child.control);
    if (fd >= 0)
        child.events->link(child.arg, kind, fd);
    else
        log_error("a channel from the master was lost: too many open files");
    return true;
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

static bool on_frame(void *arg, unsigned type, struct wire *payload)
{
    switch (type) {
    case CONTROL_CLOSING:
        obey_closing();
        return true;
    case CONTROL_FINISH:
        obey_finish();
        return true;
    case CONTROL_LINK:
        return take_link(payload);
    case CONTROL_RELOAD:
        if (child.events->reload != NULL)
            child.events->reload(child.arg, payload->rest);
        return true;
    case CONTROL_RETIRED:
        if (child.events->retired != NULL)
            child.events->retired(wire_int(payload));
        return true;
    case CONTROL_LOG:
        return take_log(payload);
    case CONTROL_PING:
        wire_put_int(channel_begin(child.control, CONTROL_PONG), wire_int(payload));
        channel_end(child.control);
        return true;
    default:
        return false;
    }
}

/* To the mail, this is a crash like any other. */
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
    child.control = channel_new(control_fd, &control_events, NULL);
    channel_read_first(child.control);
}

void child_ready(void)
{
    send_now(CONTROL_READY);
}

bool child_closing(void)
{
    return child.closing;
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
