#include "server/master/signpost.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/loop.h"
#include "base/text_file.h"
#include "server/auth/directions.h"
#include "server/ipc/master_socket.h"

enum { BACKLOG = 64, ACCEPT_RETRY_MS = 1000 };

static struct {
    ev_io listener;
    struct timer retry;
    struct buf with_token, without_token;
} signpost;

void signpost_point_to(const struct generation *generation)
{
    file_snapshot_replay(buf_peek(&generation->api_files));
    json_t *directions = directions_new(generation->config);
    file_snapshot_end();
    buf_clear(&signpost.with_token);
    buf_clear(&signpost.without_token);
    json_write(directions, &signpost.with_token);
    json_object_del(directions, "token");
    json_write(directions, &signpost.without_token);
    json_decref(directions);
}

static void on_connection(struct ev_loop *loop, ev_io *watcher, int events)
{
    int fd = accept4(watcher->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && errno != EAGAIN) {
        /* Out of descriptors, the listener would stay readable and spin the loop. */
        ev_io_stop(loop, watcher);
        timer_start(&signpost.retry, ACCEPT_RETRY_MS);
    }
    if (fd < 0)
        return;
    struct ucred peer;
    socklen_t size = sizeof peer;
    bool trusted = getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
                   (peer.uid == 0 || peer.uid == geteuid());
    struct span packet = buf_peek(trusted ? &signpost.with_token : &signpost.without_token);
    send(fd, packet.ptr, packet.len, MSG_NOSIGNAL);
    close(fd);
}

static void watch_listener(void *arg)
{
    ev_io_start(process_loop, &signpost.listener);
}

bool signpost_listen(const struct config_source *source, struct buf *error)
{
    char *prefix = directions_socket_prefix(source->file != NULL ? source->file : "");
    int fd = master_socket_listen(prefix, BACKLOG);
    if (fd < 0)
        buf_printf(error, "cannot listen for godwitctl: %s\n", strerror(errno));
    free(prefix);
    if (fd < 0)
        return false;
    timer_init(&signpost.retry, watch_listener, NULL);
    ev_io_init(&signpost.listener, on_connection, fd, EV_READ);
    watch_listener(NULL);
    return true;
}
