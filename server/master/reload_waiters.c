#include "server/master/reload_waiters.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/loop.h"
#include "server/ipc/master_socket.h"
#include "server/ipc/reload_socket.h"

enum { WAITER_LIMIT = 64, ACCEPT_RETRY_MS = 1000 };

static struct {
    ev_io listener;
    struct timer retry;
    struct waiter {
        int fd;
        bool accepted;
    } items[WAITER_LIMIT];
    size_t count;
} waiters;

static void remove_waiter(size_t index)
{
    close(waiters.items[index].fd);
    waiters.items[index] = waiters.items[--waiters.count];
}

static void remove_those_gone(void)
{
    for (size_t i = waiters.count; i-- > 0;) {
        if (poll(&(struct pollfd){ .fd = waiters.items[i].fd }, 1, 0) > 0)
            remove_waiter(i);
    }
}

static bool may_wait(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           (peer.uid == 0 || peer.uid == geteuid());
}

void reload_waiters_gather(void)
{
    remove_those_gone();
    /* The backlog holds one more than listen() was told. */
    for (int i = 0; i <= WAITER_LIMIT; i++) {
        int fd = accept4(waiters.listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0 && errno != EAGAIN) {
            /* Out of descriptors, the listener would stay readable and spin the loop. */
            ev_io_stop(process_loop, &waiters.listener);
            timer_start(&waiters.retry, ACCEPT_RETRY_MS);
        }
        if (fd < 0)
            return;
        if (waiters.count < WAITER_LIMIT && may_wait(fd))
            waiters.items[waiters.count++] = (struct waiter){ .fd = fd };
        else
            close(fd);
    }
}

static void on_connection(struct ev_loop *loop, ev_io *watcher, int events)
{
    reload_waiters_gather();
}

static void watch_listener(void *arg)
{
    ev_io_start(process_loop, &waiters.listener);
}

bool reload_waiters_listen(struct buf *error)
{
    char prefix[64];
    snprintf(prefix, sizeof prefix, RELOAD_SOCKET_PREFIX "%d/", getpid());
    int fd = master_socket_listen(prefix, WAITER_LIMIT);
    if (fd < 0) {
        buf_printf(error, "cannot listen for godwitctl reload: %s\n", strerror(errno));
        return false;
    }
    timer_init(&waiters.retry, watch_listener, NULL);
    ev_io_init(&waiters.listener, on_connection, fd, EV_READ);
    watch_listener(NULL);
    return true;
}

static void answer(bool accepted, enum reload_verdict verdict, struct span reasons)
{
    struct buf packet = { 0 };
    buf_append_byte(&packet, (char)verdict);
    buf_append(&packet, span_head(reasons, RELOAD_ANSWER_LIMIT - 1));
    for (size_t i = waiters.count; i-- > 0;) {
        if (waiters.items[i].accepted == accepted) {
            send(waiters.items[i].fd, buf_peek(&packet).ptr, buf_len(&packet), MSG_NOSIGNAL);
            remove_waiter(i);
        }
    }
    buf_free(&packet);
}

void reload_waiters_refused(struct span reasons)
{
    answer(false, RELOAD_REFUSED, reasons);
}

void reload_waiters_accepted(void)
{
    for (size_t i = 0; i < waiters.count; i++)
        waiters.items[i].accepted = true;
}

void reload_waiters_done(void)
{
    answer(true, RELOAD_DONE, SPAN(""));
}

void reload_waiters_failed(struct span reasons)
{
    answer(true, RELOAD_FAILED, reasons);
}
