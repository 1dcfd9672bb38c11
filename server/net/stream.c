#include "server/net/stream.h"

#include <assert.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/loop.h"
#include "server/net/shortage.h"
#include "server/net/tls_filter.h"

enum {
    READ_SIZE = 128 << 10,
    ENCRYPT_SIZE = 128 << 10,
    KEPT_CAPACITY = 512, /* An emptied buffer above this is freed: most connections are idle. */
};

enum phase {
    PHASE_CONNECTING,
    PHASE_OPEN,
    PHASE_PEER_FINISHED, /* Output still flows. */
    PHASE_BROKEN,
};

/* What has happened that the owner has yet to hear. */
struct news {
    bool connected, secured, input, wrote;
};

struct stream {
    int fd;
    const struct stream_events *events;
    void *arg;
    ev_io reader, writer;
    struct task turn_end;
    struct buf input, output;
    struct tls_filter tls;
    enum phase phase;
    char *cause; /* Of PHASE_BROKEN. */
    const char *shortage;
    struct news news;
    bool close_told;
    bool telling, freed;
};

static void break_off(struct stream *stream, const char *cause)
{
    if (stream->phase != PHASE_BROKEN)
        stream->cause = xstrdup(cause);
    stream->phase = PHASE_BROKEN;
    ev_io_stop(process_loop, &stream->reader);
    ev_io_stop(process_loop, &stream->writer);
}

static void break_on_error(struct stream *stream, int error)
{
    stream->shortage = shortage_of_error(error);
    break_off(stream, strerror(error));
}

static bool in_handshake(const struct stream *stream)
{
    return stream->tls.ssl != NULL && !stream->tls.secured;
}

/* Returns 0 when all has left, else an errno. */
static int send_buffer(struct stream *stream, struct buf *buf)
{
    struct span bytes = buf_peek(buf);
    if (bytes.len == 0)
        return 0;
    ssize_t sent = send(stream->fd, bytes.ptr, bytes.len, MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EINTR ? EAGAIN : errno;
    buf_consume(buf, (size_t)sent);
    stream->news.wrote |= !in_handshake(stream);
    return (size_t)sent == bytes.len ? 0 : EAGAIN;
}

static void end_input(struct stream *stream)
{
    if (in_handshake(stream)) {
        break_off(stream, "TLS handshake failed: the peer closed the connection");
        return;
    }
    stream->phase = PHASE_PEER_FINISHED;
    ev_io_stop(process_loop, &stream->reader);
}

static void decrypt(struct stream *stream, struct span bytes)
{
    bool was_secured = stream->tls.secured;
    enum tls_result result = tls_filter_receive(&stream->tls, bytes, &stream->input);
    stream->news.secured |= stream->tls.secured && !was_secured;
    if (result == TLS_FAILED) {
        send_buffer(stream, &stream->tls.outgoing); /* The alert that says why. */
        break_off(stream, stream->tls.failure);
    } else if (result == TLS_ENDED) {
        end_input(stream);
    }
    if (stream_unsent(stream) > 0)
        task_schedule(&stream->turn_end);
}

/* A peer that does not read must not make us pile up answers to its TLS messages either. */
static bool has_room(const struct stream *stream)
{
    return buf_len(&stream->input) < STREAM_INPUT_LIMIT &&
           buf_len(&stream->tls.early) < SSL3_RT_MAX_PLAIN_LENGTH &&
           buf_len(&stream->tls.outgoing) < 4 * (size_t)ENCRYPT_SIZE;
}

/* Returns how much came. All streams read through one buffer and keep only what they got. */
static size_t read_once(struct stream *stream, size_t room)
{
    static char scratch[READ_SIZE];
    size_t before = buf_len(&stream->input);
    ssize_t got = recv(stream->fd, scratch, room < READ_SIZE ? room : READ_SIZE, 0);
    if (got > 0 && stream->tls.ssl != NULL)
        decrypt(stream, (struct span){ scratch, (size_t)got });
    else if (got > 0)
        buf_append(&stream->input, (struct span){ scratch, (size_t)got });
    else if (got == 0)
        end_input(stream);
    else if (errno != EAGAIN && errno != EINTR)
        break_on_error(stream, errno);
    stream->news.input |= buf_len(&stream->input) > before;
    return got > 0 ? (size_t)got : 0;
}

/* A peer that hangs up on us has often said why, or left whole messages. So this passes the input
 * limit, by what the kernel holds. */
static void read_last_words(struct stream *stream)
{
    int waiting = 0;
    ioctl(stream->fd, FIONREAD, &waiting);
    for (size_t left = (size_t)waiting, got = 1; left > 0 && got > 0; left -= got)
        got = stream->phase == PHASE_OPEN ? read_once(stream, left) : 0;
}

static bool wants_input(const struct stream *stream)
{
    return stream->phase == PHASE_OPEN && has_room(stream);
}

/* The watcher is only stopped when it fires unwanted, so a moment without room costs no
 * epoll_ctl(). */
static void resume_reading(struct stream *stream)
{
    if (wants_input(stream))
        ev_io_start(process_loop, &stream->reader);
}

static int send_output(struct stream *stream, bool last)
{
    struct tls_filter *tls = &stream->tls;
    if (tls->ssl == NULL)
        return send_buffer(stream, &stream->output);
    int error;
    do {
        struct span plain = span_head(buf_peek(&stream->output), ENCRYPT_SIZE);
        if (tls->secured && plain.len > 0 && buf_len(&tls->outgoing) < ENCRYPT_SIZE) {
            if (tls_filter_send(tls, plain) != TLS_OK)
                return EPROTO;
            buf_consume(&stream->output, plain.len);
        }
        if (last && buf_len(&stream->output) == 0)
            tls_filter_close(tls);
        error = send_buffer(stream, &tls->outgoing);
    } while (error == 0 && tls->secured && buf_len(&stream->output) > 0);
    return error;
}

static void flush(struct stream *stream)
{
    int error = send_output(stream, false);
    if (error == 0) {
        ev_io_stop(process_loop, &stream->writer);
    } else if (error == EAGAIN) {
        ev_io_start(process_loop, &stream->writer);
    } else {
        read_last_words(stream);
        if (stream->tls.failure != NULL)
            break_off(stream, stream->tls.failure);
        else
            break_on_error(stream, error);
    }
    resume_reading(stream);
}

static void destroy(struct stream *stream)
{
    tls_filter_free(&stream->tls);
    buf_free(&stream->input);
    buf_free(&stream->output);
    free(stream->cause);
    free(stream);
}

static void shrink_if_empty(struct buf *buf)
{
    if (buf_len(buf) == 0 && buf->capacity > KEPT_CAPACITY)
        buf_free(buf);
}

static void tell(struct stream *stream, bool *news, void (*callback)(void *arg))
{
    if (!*news || stream->freed)
        return;
    *news = false;
    if (callback != NULL)
        callback(stream->arg);
}

/* The only place that calls the owner, who may free the stream: so it comes last. */
static void tell_owner(struct stream *stream)
{
    const struct stream_events *events = stream->events;
    if (stream->phase == PHASE_BROKEN && stream->close_told && stream_unsent(stream) > 0) {
        /* `closed` cannot come twice, and the owner may be waiting for its last words to leave. */
        buf_clear(&stream->output);
        buf_clear(&stream->tls.outgoing);
        stream->news.wrote = true;
    }
    stream->telling = true;
    tell(stream, &stream->news.connected, events->connected);
    tell(stream, &stream->news.secured, events->secured);
    tell(stream, &stream->news.input, events->readable);
    tell(stream, &stream->news.wrote, events->wrote);
    bool over = stream->phase == PHASE_BROKEN || stream->phase == PHASE_PEER_FINISHED;
    if (over && !stream->close_told && !stream->freed) {
        stream->close_told = true;
        events->closed(stream->arg, stream->cause);
    }
    stream->telling = false;
    if (stream->freed) {
        destroy(stream);
        return;
    }
    shrink_if_empty(&stream->input);
    shrink_if_empty(&stream->output);
    shrink_if_empty(&stream->tls.outgoing);
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct stream *stream = watcher->data;
    if (!wants_input(stream)) {
        ev_io_stop(loop, watcher);
        return;
    }
    read_once(stream, STREAM_INPUT_LIMIT - buf_len(&stream->input));
    tell_owner(stream);
}

static void finish_connecting(struct stream *stream)
{
    int error = 0;
    if (getsockopt(stream->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof error }) != 0)
        error = errno;
    if (error != 0) {
        break_on_error(stream, error);
        return;
    }
    stream->phase = PHASE_OPEN;
    stream->news.connected = true;
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct stream *stream = watcher->data;
    if (stream->phase == PHASE_CONNECTING)
        finish_connecting(stream);
    if (stream->phase != PHASE_BROKEN)
        flush(stream);
    tell_owner(stream);
}

static void on_turn_end(void *arg)
{
    struct stream *stream = arg;
    if (stream->phase != PHASE_BROKEN && !ev_is_active(&stream->writer))
        flush(stream);
    tell_owner(stream);
}

static struct stream *allocate(int fd, enum phase phase, const struct stream_events *events,
                               void *arg)
{
    struct stream *stream = xmalloc(sizeof *stream);
    *stream = (struct stream){ .fd = fd, .phase = phase, .events = events, .arg = arg };
    ev_io_init(&stream->reader, on_readable, fd, EV_READ);
    ev_io_init(&stream->writer, on_writable, fd, EV_WRITE);
    stream->reader.data = stream->writer.data = stream;
    task_init(&stream->turn_end, on_turn_end, stream);
    if (fd >= 0)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    return stream;
}

struct stream *stream_new(int fd, const struct stream_events *events, void *arg)
{
    struct stream *stream = allocate(fd, PHASE_OPEN, events, arg);
    resume_reading(stream);
    return stream;
}

static bool bind_local(struct stream *stream, const struct endpoint *local)
{
    /* A port chosen at connect() need only be unique for that peer. */
    setsockopt(stream->fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){ 1 }, sizeof(int));
    if (bind(stream->fd, &local->any, endpoint_size(local)) == 0)
        return true;
    stream->shortage = shortage_of_error(errno);
    const char *reason = strerror(errno);
    char address[INET6_ADDRSTRLEN];
    char *cause = xasprintf("cannot send from %s: %s", endpoint_address(local, address), reason);
    break_off(stream, cause);
    free(cause);
    return false;
}

struct stream *stream_connect(const struct endpoint *remote, const struct endpoint *local,
                              const struct stream_events *events, void *arg)
{
    int fd = socket(remote->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int socket_error = errno;
    struct stream *stream = allocate(fd, PHASE_CONNECTING, events, arg);
    if (fd < 0) {
        break_on_error(stream, socket_error);
    } else if (local == NULL || bind_local(stream, local)) {
        if (connect(fd, &remote->any, endpoint_size(remote)) == 0 || errno == EINPROGRESS) {
            ev_io_start(process_loop, &stream->writer);
        } else {
            int error = errno;
            break_off(stream, strerror(error));
            stream->shortage = shortage_of_connect(error, remote, local);
        }
    }
    if (stream->phase == PHASE_BROKEN)
        task_schedule(&stream->turn_end);
    return stream;
}

struct stream *stream_connect_unix(struct span path, const struct stream_events *events, void *arg)
{
    struct sockaddr_un remote = { .sun_family = AF_UNIX };
    span_copy(remote.sun_path, sizeof remote.sun_path, path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int error = fd >= 0 && connect(fd, (struct sockaddr *)&remote, sizeof remote) == 0 ? 0 : errno;
    struct stream *stream = allocate(fd, PHASE_CONNECTING, events, arg);
    if (error == 0) {
        ev_io_start(process_loop, &stream->writer);
    } else {
        break_on_error(stream, error);
        task_schedule(&stream->turn_end);
    }
    return stream;
}

void stream_free(struct stream **handle)
{
    struct stream *stream = *handle;
    if (stream == NULL)
        return;
    *handle = NULL;
    if (stream->phase == PHASE_OPEN || stream->phase == PHASE_PEER_FINISHED)
        send_output(stream, true);
    ev_io_stop(process_loop, &stream->reader);
    ev_io_stop(process_loop, &stream->writer);
    task_cancel(&stream->turn_end);
    if (stream->fd >= 0)
        close(stream->fd);
    stream->freed = true;
    if (!stream->telling)
        destroy(stream);
}

struct span stream_input(const struct stream *stream)
{
    return buf_peek(&stream->input);
}

void stream_consume(struct stream *stream, size_t count)
{
    buf_consume(&stream->input, count);
    resume_reading(stream);
}

struct buf *stream_output(struct stream *stream)
{
    task_schedule(&stream->turn_end);
    return &stream->output;
}

size_t stream_unsent(const struct stream *stream)
{
    return buf_len(&stream->output) + buf_len(&stream->tls.outgoing);
}

void stream_start_tls(struct stream *stream, SSL *tls)
{
    assert(stream->tls.ssl == NULL);
    buf_clear(&stream->input);
    stream->news.input = false;
    tls_filter_start(&stream->tls, tls);
    stream->tls.outgoing = stream->output;
    stream->output = (struct buf){ 0 };
    if (stream->phase == PHASE_PEER_FINISHED)
        end_input(stream);
    else if (stream->phase != PHASE_BROKEN)
        decrypt(stream, SPAN(""));
    task_schedule(&stream->turn_end);
}

static void advance_handshake(struct stream *stream, struct span bytes)
{
    if (stream->phase == PHASE_OPEN)
        decrypt(stream, bytes);
    task_schedule(&stream->turn_end);
}

void stream_start_tls_with_input(struct stream *stream, SSL *tls)
{
    struct buf early = stream->input;
    stream->input = (struct buf){ 0 };
    stream_start_tls(stream, tls);
    advance_handshake(stream, buf_peek(&early));
    buf_free(&early);
}

void stream_resume_handshake(struct stream *stream)
{
    advance_handshake(stream, SPAN(""));
}

SSL *stream_tls(const struct stream *stream)
{
    return stream->tls.secured ? stream->tls.ssl : NULL;
}

const char *stream_shortage(const struct stream *stream)
{
    return stream->shortage;
}

int stream_socket(const struct stream *stream)
{
    return stream->fd;
}

bool stream_local_endpoint(const struct stream *stream, struct endpoint *local)
{
    struct endpoint raw = { 0 };
    return getsockname(stream->fd, &raw.any, &(socklen_t){ sizeof raw }) == 0 &&
           endpoint_from_sockaddr(&raw.any, local);
}
