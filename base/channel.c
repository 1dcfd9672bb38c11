#include "base/channel.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"

enum {
    READ_SIZE = 256 << 10,
    SOCKET_BUFFER = 1 << 20,
    /* An emptied buffer is freed at once above the first, and within a second above the other. */
    BUSY_CAPACITY = 8 << 20,
    IDLE_CAPACITY = 2 * READ_SIZE,
    FDS_PER_WRITE = 64,
    UNHURRIED_LIMIT = 4096,
};

struct frame_header {
    uint32_t type, length;
};

union fd_message {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(FDS_PER_WRITE * sizeof(int))];
};

struct channel {
    int fd;
    const struct channel_events *events;
    void *arg;
    ev_io reader, writer;
    struct task flush;
    struct timer shrink;
    struct buf input, output;
    struct buf fds_in, fds_out; /* Queues of int. */
    size_t frame_start;         /* Offset in output of the frame being built. */
    uint64_t allowed_types;     /* 0 allows all. */
    size_t fd_limit;            /* 0 for none. */
    bool unwritable;
    bool dispatching, freed;
};

bool channel_pair(int fds[2])
{
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds) != 0)
        return false;
    int size = SOCKET_BUFFER;
    for (int i = 0; i < 2; i++)
        setsockopt(fds[i], SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    return true;
}

static int pop_fd(struct buf *fds)
{
    int fd = -1;
    if (buf_len(fds) > 0) {
        memcpy(&fd, buf_peek(fds).ptr, sizeof fd);
        buf_consume(fds, sizeof fd);
    }
    return fd;
}

static void close_fds(struct buf *fds, size_t most)
{
    for (; most > 0 && buf_len(fds) > 0; most--)
        close(pop_fd(fds));
}

static void free_if_empty(struct buf *buf, size_t kept_capacity)
{
    if (buf_len(buf) == 0 && buf->capacity > kept_capacity)
        buf_free(buf);
}

static void on_shrink(void *arg)
{
    struct channel *channel = arg;
    free_if_empty(&channel->input, IDLE_CAPACITY);
    free_if_empty(&channel->output, IDLE_CAPACITY);
}

static void shrink_soon(struct channel *channel, struct buf *buf)
{
    free_if_empty(buf, BUSY_CAPACITY);
    if (buf->capacity > IDLE_CAPACITY && !timer_running(&channel->shrink))
        timer_start(&channel->shrink, SECOND_MS);
}

static ssize_t write_once(struct channel *channel)
{
    struct iovec bytes = { channel->output.data + channel->output.start,
                           buf_len(&channel->output) };
    struct msghdr message = { .msg_iov = &bytes, .msg_iovlen = 1 };
    struct span fds = span_head(buf_peek(&channel->fds_out), FDS_PER_WRITE * sizeof(int));
    union fd_message control;
    if (fds.len > 0) {
        memset(&control, 0, sizeof control);
        control.aligned.cmsg_level = SOL_SOCKET;
        control.aligned.cmsg_type = SCM_RIGHTS;
        control.aligned.cmsg_len = CMSG_LEN(fds.len);
        memcpy(control.bytes + CMSG_LEN(0), fds.ptr, fds.len);
        message.msg_control = control.bytes;
        message.msg_controllen = CMSG_SPACE(fds.len);
        /* No frame may overtake a descriptor that has to wait for the next write. */
        if (fds.len < buf_len(&channel->fds_out))
            bytes.iov_len = 1;
    }
    ssize_t written = sendmsg(channel->fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (written > 0)
        close_fds(&channel->fds_out, FDS_PER_WRITE);
    return written;
}

/* A failed write only stops the writing: the reader reports the end, after the last frame. */
static void write_output(struct channel *channel)
{
    while (!channel->unwritable && buf_len(&channel->output) > 0) {
        ssize_t written = write_once(channel);
        if (written >= 0)
            buf_consume(&channel->output, (size_t)written);
        else if (errno == EAGAIN)
            return;
        else if (errno != EINTR) {
            channel->unwritable = true;
            shutdown(channel->fd, SHUT_WR);
        }
    }
    buf_clear(&channel->output);
    shrink_soon(channel, &channel->output);
}

static void on_flush(void *arg)
{
    struct channel *channel = arg;
    write_output(channel);
    if (buf_len(&channel->output) > 0)
        ev_io_start(process_loop, &channel->writer);
    else
        ev_io_stop(process_loop, &channel->writer);
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    on_flush(watcher->data);
}

static ssize_t read_once(struct channel *channel)
{
    union fd_message control;
    struct iovec bytes = { .iov_base = buf_reserve(&channel->input, READ_SIZE) };
    bytes.iov_len = channel->input.capacity - channel->input.end;
    struct msghdr message = { .msg_iov = &bytes,
                              .msg_iovlen = 1,
                              .msg_control = control.bytes,
                              .msg_controllen = sizeof control.bytes };
    ssize_t got = recvmsg(channel->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got <= 0)
        return got;
    buf_commit(&channel->input, (size_t)got);
    if (message.msg_controllen >= sizeof control.aligned && control.aligned.cmsg_type == SCM_RIGHTS)
        wire_put_raw(&channel->fds_in, control.bytes + CMSG_LEN(0),
                     control.aligned.cmsg_len - CMSG_LEN(0));
    size_t held = buf_len(&channel->fds_in) / sizeof(int);
    if (channel->fd_limit > 0 && held > channel->fd_limit)
        close_fds(&channel->fds_in, held - channel->fd_limit);
    return got;
}

static bool is_allowed(const struct channel *channel, uint32_t type)
{
    return channel->allowed_types == 0 || (type < 64 && (channel->allowed_types >> type & 1));
}

/* False if a frame was malformed. */
static bool dispatch_frames(struct channel *channel)
{
    struct frame_header header;
    while (!channel->freed && buf_len(&channel->input) >= sizeof header) {
        struct span input = buf_peek(&channel->input);
        memcpy(&header, input.ptr, sizeof header);
        if (header.length <= CHANNEL_FRAME_LIMIT && input.len - sizeof header < header.length)
            break;
        struct wire payload = { .rest = span_head(span_skip(input, sizeof header), header.length) };
        if (header.length > CHANNEL_FRAME_LIMIT || !is_allowed(channel, header.type) ||
            !channel->events->frame(channel->arg, header.type, &payload)) {
            log_error("closing a channel after a malformed frame of type %u", header.type);
            return false;
        }
        buf_consume(&channel->input, sizeof header + header.length);
    }
    shrink_soon(channel, &channel->input);
    return true;
}

static void destroy(struct channel *channel)
{
    timer_stop(&channel->shrink);
    close_fds(&channel->fds_in, SIZE_MAX);
    close_fds(&channel->fds_out, SIZE_MAX);
    buf_free(&channel->fds_in);
    buf_free(&channel->fds_out);
    buf_free(&channel->input);
    buf_free(&channel->output);
    free(channel);
}

/* True if more may be waiting although the buffer had room: the kernel ends a read at descriptors.
 */
static bool receive(struct channel *channel)
{
    size_t fds_before = buf_len(&channel->fds_in);
    ssize_t got = read_once(channel);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    bool cut_short = buf_len(&channel->fds_in) > fds_before;

    channel->dispatching = true;
    bool open = got > 0 && dispatch_frames(channel);
    channel->dispatching = false;
    if (channel->freed) {
        destroy(channel);
        return false;
    }
    if (!open) {
        ev_io_stop(process_loop, &channel->reader);
        channel->unwritable = true;
        channel->events->closed(channel->arg);
    }
    return open && cut_short;
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct channel *channel = watcher->data;
    while (receive(channel)) {
    }
}

struct channel *channel_new(int fd, const struct channel_events *events, void *arg)
{
    struct channel *channel = xmalloc(sizeof *channel);
    *channel = (struct channel){ .fd = fd, .events = events, .arg = arg };
    ev_io_init(&channel->reader, on_readable, fd, EV_READ);
    ev_io_init(&channel->writer, on_writable, fd, EV_WRITE);
    channel->reader.data = channel->writer.data = channel;
    task_init(&channel->flush, on_flush, channel);
    timer_init(&channel->shrink, on_shrink, channel);
    ev_io_start(process_loop, &channel->reader);
    return channel;
}

void channel_read_first(struct channel *channel)
{
    ev_io_stop(process_loop, &channel->reader);
    ev_set_priority(&channel->reader, EV_MAXPRI);
    ev_io_start(process_loop, &channel->reader);
}

void channel_allow_only(struct channel *channel, uint64_t types)
{
    assert(types != 0);
    channel->allowed_types = types;
}

void channel_limit_fds(struct channel *channel, size_t most)
{
    channel->fd_limit = most;
}

void channel_free(struct channel **handle)
{
    struct channel *channel = *handle;
    if (channel == NULL)
        return;
    *handle = NULL;
    write_output(channel);
    ev_io_stop(process_loop, &channel->reader);
    ev_io_stop(process_loop, &channel->writer);
    task_cancel(&channel->flush);
    close(channel->fd);
    channel->freed = true;
    if (!channel->dispatching)
        destroy(channel);
}

struct buf *channel_begin(struct channel *channel, unsigned type)
{
    struct frame_header header = { .type = type };
    channel->frame_start = buf_len(&channel->output);
    wire_put_raw(&channel->output, &header, sizeof header);
    return &channel->output;
}

static void write_length(struct channel *channel)
{
    struct buf *output = &channel->output;
    size_t length = buf_len(output) - channel->frame_start - sizeof(struct frame_header);
    assert(length <= CHANNEL_FRAME_LIMIT);
    char *header = output->data + output->start + channel->frame_start;
    memcpy(header + offsetof(struct frame_header, length), &(uint32_t){ (uint32_t)length },
           sizeof(uint32_t));
}

void channel_end(struct channel *channel)
{
    write_length(channel);
    if (!ev_is_active(&channel->writer))
        task_schedule(&channel->flush);
}

void channel_end_unhurried(struct channel *channel)
{
    if (buf_len(&channel->output) < UNHURRIED_LIMIT)
        write_length(channel);
    else
        channel_end(channel);
}

void channel_send(struct channel *channel, unsigned type)
{
    channel_begin(channel, type);
    channel_end(channel);
}

void channel_attach_fd(struct channel *channel, int fd)
{
    wire_put_raw(&channel->fds_out, &fd, sizeof fd);
}

int channel_take_fd(struct channel *channel)
{
    return pop_fd(&channel->fds_in);
}

void channel_finish(struct channel *channel, int64_t timeout_ms)
{
    int64_t deadline = elapsed_ms() + timeout_ms;
    for (;;) {
        write_output(channel);
        int64_t left = deadline - elapsed_ms();
        if (buf_len(&channel->output) == 0 || left <= 0)
            return;
        poll(&(struct pollfd){ .fd = channel->fd, .events = POLLOUT }, 1, (int)left);
    }
}

size_t channel_unsent(const struct channel *channel)
{
    return buf_len(&channel->output);
}
