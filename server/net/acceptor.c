#include "server/net/acceptor.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"

enum {
    BURST = 8,     /* Leaves part of a rush to the other processes. */
    REST_MS = 100, /* A connection that cannot be accepted keeps its listener readable. */
};

struct acceptor {
    accepted_fn *accepted;
    void *arg;
    struct timer rest;
    int64_t next_warning_ms;
    size_t count;
    ev_io listeners[];
};

static void start_watching(void *arg)
{
    struct acceptor *acceptor = arg;
    for (size_t i = 0; i < acceptor->count; i++)
        ev_io_start(process_loop, &acceptor->listeners[i]);
}

static void stop_watching(struct acceptor *acceptor)
{
    for (size_t i = 0; i < acceptor->count; i++)
        ev_io_stop(process_loop, &acceptor->listeners[i]);
}

static void rest(struct acceptor *acceptor, int error)
{
    if (elapsed_ms() >= acceptor->next_warning_ms) {
        log_warn("cannot accept connections for now: %s", strerror(error));
        acceptor->next_warning_ms = elapsed_ms() + MINUTE_MS;
    }
    stop_watching(acceptor);
    timer_start(&acceptor->rest, REST_MS);
}

/* False if there is no use in trying again now. */
static bool accept_one(struct acceptor *acceptor, int listener)
{
    struct endpoint raw = { 0 };
    int fd = accept4(listener, &raw.any, &(socklen_t){ sizeof raw }, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        if (errno == ECONNABORTED || errno == EINTR)
            return true;
        if (errno != EAGAIN)
            rest(acceptor, errno);
        return false;
    }
    struct endpoint peer;
    if (endpoint_from_sockaddr(&raw.any, &peer))
        acceptor->accepted(acceptor->arg, fd, &peer);
    else
        close(fd);
    return true;
}

static void accept_up_to(struct acceptor *acceptor, int listener, int most)
{
    while (most > 0 && accept_one(acceptor, listener))
        most--;
}

static void on_connection(struct ev_loop *loop, ev_io *listener, int events)
{
    accept_up_to(listener->data, listener->fd, BURST);
}

struct acceptor *acceptor_new(const int *fds, size_t count, accepted_fn *accepted, void *arg)
{
    struct acceptor *acceptor = xcalloc(1, sizeof *acceptor + count * sizeof(ev_io));
    acceptor->accepted = accepted;
    acceptor->arg = arg;
    acceptor->count = count;
    timer_init(&acceptor->rest, start_watching, acceptor);
    for (size_t i = 0; i < count; i++) {
        fcntl(fds[i], F_SETFL, O_NONBLOCK);
        ev_io_init(&acceptor->listeners[i], on_connection, fds[i], EV_READ);
        acceptor->listeners[i].data = acceptor;
    }
    start_watching(acceptor);
    return acceptor;
}

void acceptor_take_waiting(struct acceptor *acceptor)
{
    for (size_t i = 0; i < acceptor->count; i++)
        accept_up_to(acceptor, acceptor->listeners[i].fd, SOMAXCONN);
}

void acceptor_free(struct acceptor **handle)
{
    struct acceptor *acceptor = *handle;
    if (acceptor == NULL)
        return;
    stop_watching(acceptor);
    timer_stop(&acceptor->rest);
    for (size_t i = 0; i < acceptor->count; i++)
        close(acceptor->listeners[i].fd);
    free(acceptor);
    *handle = NULL;
}
