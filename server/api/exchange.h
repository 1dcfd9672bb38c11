/* server/api/exchange.h - a request and its reply on libmicrohttpd. Shared by http.c, which keeps
 * the connections, request.c and reply.c; routes use request.h. */
#ifndef GODWIT_SERVER_API_EXCHANGE_H
#define GODWIT_SERVER_API_EXCHANGE_H

#include "base/libmicrohttpd.h"
#include "server/api/request.h"

struct connection;

struct http_reply {
    int status; /* 0 until the route replies. */
    char *type, *header_name, *header_value;
    const char *policy;
    struct buf unsent;
    enum { REPLY_WHOLE, REPLY_OPEN, REPLY_AWAITED, REPLY_CUT } state;
    struct z_stream_s *gzip;
};

struct exchange {
    struct request request;
    struct connection *connection;
    struct MHD_Connection *peer;
    uint64_t declared; /* Content-Length, or 0. */
    uint64_t received, discarded, limit;
    size_t held;
    bool paused, ended;
    struct http_reply reply;
};

static inline struct exchange *exchange_of(const struct request *request)
{
    return CONTAINER_OF(request, struct exchange, request);
}

/* request.c. The first two answer as libmicrohttpd's access handler does. */
enum MHD_Result exchange_begin(struct exchange *exchange);
enum MHD_Result exchange_continue(struct exchange *exchange, const char *bytes, size_t *count);
void exchange_count_held(struct exchange *exchange, size_t size); /* Whatever the limit. */
void exchange_free(struct exchange *exchange);

/* reply.c */
enum MHD_Result reply_send(struct exchange *exchange);
void reply_free(struct http_reply *reply);

/* http.c. Only a callback from libmicrohttpd may suspend; the client's time stands still then. */
void connection_suspend(struct connection *connection);
void connection_resume(struct connection *connection);
void connection_poll_again(struct connection *connection);
void connection_progressed(struct connection *connection, size_t bytes);
bool connections_are_closing(void);

#endif
