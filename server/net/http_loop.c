#include "server/net/http_loop.h"

#include "base/alloc.h"

enum { IDLE_CONNECTION_LIMIT = 4 };

static void act(struct http_loop *loop, curl_socket_t fd, int events)
{
    int count = 0;
    curl_multi_socket_action(loop->multi, fd, events, &count);
    for (const CURLMsg *news; (news = curl_multi_info_read(loop->multi, &count)) != NULL;)
        if (news->msg == CURLMSG_DONE)
            loop->ended(news->easy_handle, news->data.result);
}

static void on_timer(void *arg)
{
    act(arg, CURL_SOCKET_TIMEOUT, 0);
}

static void on_socket_ready(struct ev_loop *loop, ev_io *watcher, int events)
{
    act(watcher->data, watcher->fd,
        (events & EV_READ ? CURL_CSELECT_IN : 0) | (events & EV_WRITE ? CURL_CSELECT_OUT : 0));
}

static int on_socket_state(CURL *transfer, curl_socket_t fd, int wanted, void *arg, void *assigned)
{
    struct http_loop *loop = arg;
    ev_io *watcher = assigned;
    loop->reads(transfer, wanted == CURL_POLL_IN || wanted == CURL_POLL_INOUT ? fd : -1);
    if (watcher != NULL)
        ev_io_stop(process_loop, watcher);
    if (wanted == CURL_POLL_REMOVE) {
        free(watcher);
        return 0;
    }
    if (watcher == NULL)
        watcher = xmalloc(sizeof *watcher);
    ev_io_init(watcher, on_socket_ready, fd,
               (wanted & CURL_POLL_IN ? EV_READ : 0) | (wanted & CURL_POLL_OUT ? EV_WRITE : 0));
    watcher->data = loop;
    ev_io_start(process_loop, watcher);
    curl_multi_assign(loop->multi, fd, watcher);
    return 0;
}

static int on_timer_change(CURLM *multi, long after_ms, void *arg)
{
    struct http_loop *loop = arg;
    /* libcurl does not ask again for a timer that fired a moment early by its own clock. */
    ev_now_update(process_loop);
    if (after_ms < 0)
        timer_stop(&loop->timer);
    else
        timer_start(&loop->timer, after_ms + (after_ms > 0));
    return 0;
}

void http_loop_init(struct http_loop *loop, void (*ended)(CURL *transfer, CURLcode code),
                    void (*reads)(CURL *transfer, int fd))
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
    *loop = (struct http_loop){ .ended = ended, .reads = reads };
    timer_init(&loop->timer, on_timer, loop);
}

bool http_loop_open(struct http_loop *loop)
{
    if (loop->multi != NULL)
        return true;
    loop->multi = curl_multi_init();
    if (loop->multi == NULL)
        return false;
    curl_multi_setopt(loop->multi, CURLMOPT_SOCKETFUNCTION, on_socket_state);
    curl_multi_setopt(loop->multi, CURLMOPT_SOCKETDATA, loop);
    curl_multi_setopt(loop->multi, CURLMOPT_TIMERFUNCTION, on_timer_change);
    curl_multi_setopt(loop->multi, CURLMOPT_TIMERDATA, loop);
    curl_multi_setopt(loop->multi, CURLMOPT_MAXCONNECTS, (long)IDLE_CONNECTION_LIMIT);
    return true;
}

void http_loop_free(struct http_loop *loop)
{
    if (loop->multi != NULL)
        curl_multi_cleanup(loop->multi);
    timer_stop(&loop->timer);
    curl_global_cleanup();
}
