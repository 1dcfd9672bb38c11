/* server/api/request.c - takes a request's body to its handler, within the limits. */
#include <inttypes.h>

#include "server/api/access.h"
#include "server/api/api.h"
#include "server/api/exchange.h"
#include "server/api/form.h"
#include "server/api/parameters.h"
#include "server/api/router.h"

enum {
    PLAIN_BODY_LIMIT = 1 << 20,
    /* Many clients read no reply until they have sent all, so this much is read for nothing. */
    DISCARD_LIMIT = 64 << 20,
};

static size_t all_held;

const char *request_header(const struct request *request, const char *name)
{
    return MHD_lookup_connection_value(exchange_of(request)->peer, MHD_HEADER_KIND, name);
}

int request_socket(const struct request *request)
{
    return MHD_get_connection_info(exchange_of(request)->peer, MHD_CONNECTION_INFO_CONNECTION_FD)
        ->connect_fd;
}

static enum MHD_Result add_argument(void *query, enum MHD_ValueKind kind, const char *name,
                                    const char *value)
{
    json_t *key = form_decode(span_of(name));
    json_object_set_new(query, json_string_value(key), form_decode(span_of(value)));
    json_decref(key);
    return MHD_YES;
}

json_t *request_query(const struct request *request)
{
    json_t *query = json_object();
    MHD_get_connection_values(exchange_of(request)->peer, MHD_GET_ARGUMENT_KIND, add_argument,
                              query);
    return query;
}

void request_pause(struct request *request, bool paused)
{
    struct exchange *exchange = exchange_of(request);
    exchange->paused = paused;
    if (!paused)
        connection_resume(exchange->connection);
}

void request_resume(void *request)
{
    request_pause(request, false);
}

void exchange_count_held(struct exchange *exchange, size_t size)
{
    exchange->held += size;
    all_held += size;
}

bool request_hold(struct request *request, size_t size)
{
    if (all_held + size <= (uint64_t)api.config->api.max_buffered) {
        exchange_count_held(exchange_of(request), size);
        return true;
    }
    reply_header(request, "Retry-After", "1");
    reply_error(request, 503, "No memory is left for this request within api.maxBuffered");
    return false;
}

static bool has_replied(const struct exchange *exchange)
{
    return exchange->reply.status != 0;
}

static bool fits(struct exchange *exchange, uint64_t size)
{
    if (size > exchange->limit)
        reply_refusal(&exchange->request, 413, "PayloadTooLarge",
                      "Request body size exceeds %" PRIu64, exchange->limit);
    return size <= exchange->limit;
}

static void start_handler(struct request *request)
{
    struct exchange *exchange = exchange_of(request);
    if (!parameters_check_query(request))
        return;
    int64_t limit = request->handler->takes_mail ? api.config->api.max_size : PLAIN_BODY_LIMIT;
    exchange->limit = limit > 0 ? (uint64_t)limit : UINT64_MAX;
    uint64_t room = (uint64_t)api.config->api.max_buffered;
    if (request->handler->data == NULL && exchange->limit > room)
        exchange->limit = room;
    const char *coding = request_header(request, "Content-Encoding");
    if (coding != NULL && !span_is(span_of(coding), "identity"))
        reply_refusal(request, 415, "UnsupportedMediaType", "The body must not be compressed");
    else if (fits(exchange, exchange->declared) && request->handler->begin != NULL)
        request->handler->begin(request);
}

static bool expects_more(const struct exchange *exchange)
{
    return exchange->received < exchange->declared ||
           request_header(&exchange->request, "Transfer-Encoding") != NULL;
}

/* libmicrohttpd would read any other coding until the connection ends, and call that whole. */
static bool read_framing(struct exchange *exchange)
{
    const char *coding = request_header(&exchange->request, "Transfer-Encoding");
    const char *length = request_header(&exchange->request, "Content-Length");
    if (coding != NULL)
        return length == NULL && span_is(span_of(coding), "chunked");
    return length == NULL || span_to_u64(span_of(length), &exchange->declared);
}

enum MHD_Result exchange_begin(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    if (!read_framing(exchange)) {
        reply_refusal(request, 400, "BadRequest", "Send either Content-Length or a chunked body");
        return reply_send(exchange);
    }
    if (router_find(request))
        access_admit(request, start_handler);
    /* A reply at this point ends the connection. */
    if (has_replied(exchange) &&
        (exchange->declared > DISCARD_LIMIT || request_header(request, "Expect") != NULL))
        return reply_send(exchange);
    return MHD_YES;
}

static void take_data(struct exchange *exchange, struct span bytes)
{
    struct request *request = &exchange->request;
    if (!fits(exchange, exchange->received))
        return;
    if (request->handler->data != NULL)
        request->handler->data(request, bytes);
    else if (request_hold(request, bytes.len))
        buf_append(&request->body, bytes);
}

static enum MHD_Result finish(struct exchange *exchange)
{
    if (!has_replied(exchange) && !exchange->ended) {
        exchange->ended = true;
        access_confirm(&exchange->request, exchange->request.handler->end);
    }
    if (has_replied(exchange))
        return reply_send(exchange);
    connection_suspend(exchange->connection);
    return MHD_YES;
}

enum MHD_Result exchange_continue(struct exchange *exchange, const char *bytes, size_t *count)
{
    if (exchange->paused) {
        connection_suspend(exchange->connection);
        return MHD_YES;
    }
    if (*count == 0)
        return finish(exchange);
    exchange->received += *count;
    if (has_replied(exchange))
        exchange->discarded += *count;
    else
        take_data(exchange, (struct span){ bytes, *count });
    connection_progressed(exchange->connection, *count);
    *count = 0;
    if (exchange->discarded > DISCARD_LIMIT)
        return MHD_NO;
    if (expects_more(exchange))
        connection_poll_again(exchange->connection);
    return MHD_YES;
}

void exchange_free(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    identity_cancel(&request->admission.lookup);
    if (request->state != NULL)
        request->handler->release(request);
    all_held -= exchange->held;
    buf_free(&request->body);
    json_decref(request->path_parameters);
    reply_free(&exchange->reply);
    free(exchange);
}
