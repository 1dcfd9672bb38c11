/* server/net/http_daemon.h - libmicrohttpd's server, driven by the loop. The caller accepts the
 * connections, counts them and keeps their deadlines. */
#ifndef GODWIT_SERVER_NET_HTTP_DAEMON_H
#define GODWIT_SERVER_NET_HTTP_DAEMON_H

#include "base/endpoint.h"
#include "base/libmicrohttpd.h"
#include "base/loop.h"

struct http_daemon_setup {
    const char *key, *cert;   /* PEM, or NULL for plain HTTP. */
    size_t connection_memory; /* Holds a request's header, and half of it is the read buffer. */
    MHD_AccessHandlerCallback request;
    MHD_NotifyConnectionCallback connection;
    MHD_RequestCompletedCallback request_over; /* May be NULL. */
    bool keeps_escapes;                        /* Paths and queries come as they were sent. */
    void (*turn_over)(void); /* libmicrohttpd has done all that it could for now. */
};

struct http_daemon {
    struct MHD_Daemon *mhd; /* NULL unless it runs. */
    ev_io events;
    struct task turn;
    void (*turn_over)(void);
};

bool http_daemon_start(struct http_daemon *daemon, const struct http_daemon_setup *setup);
/* libmicrohttpd aborts if a connection is still suspended. */
void http_daemon_stop(struct http_daemon *daemon);

void http_daemon_add(struct http_daemon *daemon, int fd,
                     const struct endpoint *from); /* Takes fd. */
void http_daemon_resume(struct http_daemon *daemon, struct MHD_Connection *peer);
void http_daemon_wake(struct http_daemon *daemon); /* It takes a turn soon. */
void http_daemon_cut(struct MHD_Connection *peer); /* It is closed in a later turn. */

#endif
