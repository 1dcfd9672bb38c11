/* server/api/reply.c - holds a route's reply until the client takes it. */
#define ZLIB_CONST
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <zlib.h>

#include "base/log.h"
#include "server/api/exchange.h"

enum {
    BLOCK_SIZE = 32 << 10,
    WORTH_COMPRESSING = 1024,
    GZIP_WINDOW_BITS = 15 + 16,
    GZIP_MEMORY_LEVEL = 8,
    GZIP_MEMORY = 256 << 10,
    TEXT_SIZE = 800,
};

#define NOTHING_ALLOWED "default-src 'none'; frame-ancestors 'none'"

static bool accepts_gzip(const struct request *request)
{
    for (struct span rest = span_of(request_header(request, "Accept-Encoding")); rest.len > 0;) {
        struct span weight = span_cut(&rest, ',');
        if (!span_is(span_trim(span_cut(&weight, ';')), "gzip"))
            continue;
        char number[8];
        span_copy(number, sizeof number, span_skip(span_trim(weight), strlen("q=")));
        return weight.len == 0 || strtod(number, NULL) > 0;
    }
    return false;
}

static void start_gzip(struct exchange *exchange)
{
    z_stream *gzip = exchange->reply.gzip = xcalloc(1, sizeof *gzip);
    if (deflateInit2(gzip, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS, GZIP_MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        must_allocate(NULL);
    exchange_count_held(exchange, GZIP_MEMORY);
}

static void compress_piece(struct http_reply *reply, struct span piece, bool last)
{
    z_stream *gzip = reply->gzip;
    gzip->next_in = (const Bytef *)piece.ptr;
    gzip->avail_in = (uInt)piece.len;
    do {
        gzip->next_out = (Bytef *)buf_reserve(&reply->unsent, BLOCK_SIZE);
        gzip->avail_out = BLOCK_SIZE;
        deflate(gzip, last ? Z_FINISH : Z_SYNC_FLUSH);
        buf_commit(&reply->unsent, BLOCK_SIZE - gzip->avail_out);
    } while (gzip->avail_out == 0);
}

void reply_piece(struct request *request, struct span piece, bool last)
{
    struct exchange *exchange = exchange_of(request);
    struct http_reply *reply = &exchange->reply;
    size_t capacity = reply->unsent.capacity;
    if (reply->gzip != NULL)
        compress_piece(reply, piece, last);
    else
        buf_append(&reply->unsent, piece);
    exchange_count_held(exchange, reply->unsent.capacity - capacity);
    reply->state = last ? REPLY_WHOLE : REPLY_OPEN;
    request_pause(request, false);
}

void reply_cut(struct request *request)
{
    exchange_of(request)->reply.state = REPLY_CUT;
    request_pause(request, false);
}

static void start_reply(struct request *request, int status, const char *type, struct span body,
                        bool whole)
{
    struct exchange *exchange = exchange_of(request);
    if (exchange->reply.status != 0)
        return;
    exchange->reply.status = status;
    exchange->reply.type = xstrdup(type);
    if ((!whole || body.len >= WORTH_COMPRESSING) && accepts_gzip(request))
        start_gzip(exchange);
    reply_piece(request, body, whole);
}

void reply_begin(struct request *request, int status, const char *type, struct span first)
{
    start_reply(request, status, type, first, false);
}

void reply_with(struct request *request, int status, const char *type, struct span body)
{
    start_reply(request, status, type, body, true);
}

void reply_header(struct request *request, const char *name, const char *value)
{
    struct http_reply *reply = &exchange_of(request)->reply;
    if (reply->status != 0 || reply->header_name != NULL)
        return;
    reply->header_name = xstrdup(name);
    reply->header_value = xstrdup(value);
}

void reply_policy(struct request *request, const char *policy)
{
    exchange_of(request)->reply.policy = policy;
}

void reply_json(struct request *request, int status, json_t *body)
{
    struct buf text = { 0 };
    json_write(body, &text);
    json_decref(body);
    reply_with(request, status, "application/json", buf_peek(&text));
    buf_free(&text);
}

void reply_error(struct request *request, int status, const char *format, ...)
{
    char text[TEXT_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    reply_json(request, status, json_pack("{so}", "error", json_of_text(text)));
}

int status_of_mistake(const struct request *request)
{
    return request_tenant(request) != NULL ? 400 : 500;
}

static int status_for_tenant(const struct failure *failure)
{
    if (failure->code == 421 && failure->status.subject == 7 && failure->status.detail == 8)
        return 401;
    if (failure->code == 450 || (failure->code >= 500 && failure->status.subject == 7))
        return 403;
    return failure->code < 500 ? 503 : failure->code == 552 ? 413 : 400;
}

/* A 450 is what a plugin's refusal gets if it names no code, and promises no other answer later. */
void reply_failure(struct request *request, const struct failure *failure)
{
    int status = request_tenant(request) != NULL ? status_for_tenant(failure) : 500;
    char wait[16];
    snprintf(wait, sizeof wait, "%d", failure->retry_after_s > 0 ? failure->retry_after_s : 10);
    if (status == 401)
        reply_header(request, "WWW-Authenticate", "Bearer");
    else if (failure->code < 500 && failure->code != 450)
        reply_header(request, "Retry-After", wait);
    reply_error(request, failure->retry_after_s > 0 ? 429 : status, "%s", failure->cause);
}

void reply_refusal(struct request *request, int status, const char *code, const char *format, ...)
{
    char text[TEXT_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    reply_json(request, status, json_pack("{ssso}", "code", code, "message", json_of_text(text)));
}

static ssize_t on_writable(void *arg, uint64_t position, char *to, size_t room)
{
    struct exchange *exchange = arg;
    struct http_reply *reply = &exchange->reply;
    struct span block = span_head(buf_peek(&reply->unsent), room);
    if (block.len > 0) {
        memcpy(to, block.ptr, block.len);
        buf_consume(&reply->unsent, block.len);
        connection_progressed(exchange->connection, block.len);
        return (ssize_t)block.len;
    }
    if (reply->state == REPLY_WHOLE)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (reply->state == REPLY_CUT)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    connection_suspend(exchange->connection);
    if (reply->state == REPLY_OPEN) {
        reply->state = REPLY_AWAITED;
        exchange->request.handler->more(&exchange->request);
    }
    return 0;
}

static void add_headers(const struct exchange *exchange, struct MHD_Response *response)
{
    const struct http_reply *reply = &exchange->reply;
    const char *const headers[][2] = {
        { "Content-Type", reply->type },
        { "Content-Encoding", reply->gzip != NULL ? "gzip" : NULL },
        { "Connection", connections_are_closing() ? "close" : NULL },
        { reply->header_name, reply->header_value },
        { "Cache-Control", "no-store" },
        /* A queued message is a stranger's text, which no browser may run or embed. */
        { "X-Content-Type-Options", "nosniff" },
        { "Content-Security-Policy", reply->policy != NULL ? reply->policy : NOTHING_ALLOWED },
        { "Cross-Origin-Resource-Policy", "same-origin" },
    };
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        if (headers[i][1] != NULL)
            MHD_add_response_header(response, headers[i][0], headers[i][1]);
}

enum MHD_Result reply_send(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    const struct http_reply *reply = &exchange->reply;
    char address[INET6_ADDRSTRLEN];
    log_event(LEVEL_DEBUG, "HTTP", FIELD_TEXT("src", endpoint_address(&request->peer, address)),
              FIELD_TEXT("method", request->verb), FIELD_TEXT("path", request->path),
              FIELD_INT("status", reply->status));
    uint64_t size = reply->state == REPLY_WHOLE ? buf_len(&reply->unsent) : MHD_SIZE_UNKNOWN;
    struct MHD_Response *response = must_allocate(
        MHD_create_response_from_callback(size, BLOCK_SIZE, on_writable, exchange, NULL));
    add_headers(exchange, response);
    enum MHD_Result result = MHD_queue_response(exchange->peer, (unsigned)reply->status, response);
    MHD_destroy_response(response);
    return result;
}

void reply_free(struct http_reply *reply)
{
    if (reply->gzip != NULL)
        deflateEnd(reply->gzip);
    free(reply->gzip);
    free(reply->type);
    free(reply->header_name);
    free(reply->header_value);
    buf_free(&reply->unsent);
}
