#include "server/net/http_daemon.h"

#include <string.h>

static void take_turn(void *arg)
{
    struct http_daemon *daemon = arg;
    MHD_run(daemon->mhd);
    /* It has no timeouts of its own, so it asks for one only when work is left. */
    MHD_UNSIGNED_LONG_LONG wait_ms;
    if (MHD_get_timeout(daemon->mhd, &wait_ms) == MHD_YES)
        http_daemon_wake(daemon);
    daemon->turn_over();
}

static void on_events(struct ev_loop *loop, ev_io *watcher, int events)
{
    take_turn(watcher->data);
}

static size_t keep_escapes(void *arg, struct MHD_Connection *peer, char *text)
{
    return strlen(text);
}

static struct MHD_Daemon *start(const struct http_daemon_setup *setup)
{
    unsigned flags = MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME;
#if MHD_VERSION >= 0x00097707
    /* Otherwise it announces a new connection only in its next run, too late to be counted. */
    flags |= MHD_USE_NO_THREAD_SAFETY;
#endif
    struct MHD_OptionItem options[5] = { { MHD_OPTION_END, 0, NULL } }, *next = options;
    if (setup->key != NULL) {
        flags |= MHD_USE_TLS;
        *next++ = (struct MHD_OptionItem){ MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)setup->key };
        *next++ = (struct MHD_OptionItem){ MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)setup->cert };
        *next++ = (struct MHD_OptionItem){ MHD_OPTION_HTTPS_PRIORITIES, 0,
                                           (void *)"NORMAL:-VERS-TLS1.0:-VERS-TLS1.1" };
    }
    if (setup->keeps_escapes)
        *next =
            (struct MHD_OptionItem){ MHD_OPTION_UNESCAPE_CALLBACK, (intptr_t)keep_escapes, NULL };
    /* clang-format off */
    return MHD_start_daemon(flags, 0, NULL, NULL, setup->request, NULL,
        MHD_OPTION_NOTIFY_CONNECTION, setup->connection, NULL,
        MHD_OPTION_NOTIFY_COMPLETED, setup->request_over, NULL,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, setup->connection_memory,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)INT32_MAX,
        MHD_OPTION_ARRAY, options,
        MHD_OPTION_END);
    /* clang-format on */
}

bool http_daemon_start(struct http_daemon *daemon, const struct http_daemon_setup *setup)
{
    *daemon = (struct http_daemon){ .mhd = start(setup), .turn_over = setup->turn_over };
    if (daemon->mhd == NULL)
        return false;
    task_init(&daemon->turn, take_turn, daemon);
    ev_io_init(&daemon->events, on_events,
               MHD_get_daemon_info(daemon->mhd, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, EV_READ);
    daemon->events.data = daemon;
    ev_io_start(process_loop, &daemon->events);
    return true;
}

void http_daemon_stop(struct http_daemon *daemon)
{
    ev_io_stop(process_loop, &daemon->events);
    MHD_stop_daemon(daemon->mhd);
    task_cancel(&daemon->turn);
    daemon->mhd = NULL;
}

void http_daemon_add(struct http_daemon *daemon, int fd, const struct endpoint *from)
{
    MHD_add_connection(daemon->mhd, fd, &from->any, endpoint_size(from));
    http_daemon_wake(daemon);
}

void http_daemon_resume(struct http_daemon *daemon, struct MHD_Connection *peer)
{
    MHD_resume_connection(peer);
    http_daemon_wake(daemon);
}

void http_daemon_wake(struct http_daemon *daemon)
{
    task_schedule(&daemon->turn);
}

void http_daemon_cut(struct MHD_Connection *peer)
{
    shutdown(MHD_get_connection_info(peer, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
             SHUT_RDWR);
}
