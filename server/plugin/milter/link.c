#include "server/plugin/milter/link.h"

#include <assert.h>

#include "base/clock.h"
#include "proto/milter/address.h"
#include "server/net/services.h"
#include "server/net/stream.h"
#include "server/plugin/milter/macros.h"

enum {
    WINDOW = 128 << 10,
    /* A milter that keeps reporting progress gets this many timeouts for one question. */
    MOST_TIMEOUTS = 10,
};

struct milter_link {
    const struct milter_link_events *events;
    void *arg;
    struct milter_address address;
    char *host;
    enum dns_type family;
    struct lookup *lookup;
    struct stream *stream;
    struct milter_client client;
    char *fault; /* It may come between two questions. */

    const struct milter_question *question; /* NULL when it has been answered. */
    enum milter_step next, last;
    struct span header; /* What is left of it. */
    struct buf slice;   /* Of the body. */
    struct task resume;
    struct timer patience;
    int64_t timeout_ms, deadline_ms;
};

static void answer(struct milter_link *link, const struct milter_reply *reply)
{
    link->question = NULL;
    timer_stop(&link->patience);
    link->events->answered(link->arg, reply);
}

static void fail(struct milter_link *link, struct span cause)
{
    if (link->fault == NULL)
        link->fault = span_dup(cause);
    lookup_cancel(&link->lookup);
    stream_free(&link->stream);
    if (link->question != NULL)
        answer(link, &(struct milter_reply){ .kind = MILTER_FAULT, .text = span_of(link->fault) });
}

static bool send_field(struct milter_link *link, struct buf *out)
{
    struct header_field field;
    if (!header_next(&link->header, &field))
        return false;
    milter_header(&link->client, &field, out);
    return true;
}

static bool send_piece(struct milter_link *link, struct buf *out)
{
    if (!milter_wants(&link->client, MILTER_BODY))
        return false;
    if (buf_len(&link->slice) < MILTER_DATA_LIMIT)
        spool_read(link->question->body, &link->slice);
    struct span piece = span_head(buf_peek(&link->slice), MILTER_DATA_LIMIT);
    if (piece.len == 0)
        return false;
    milter_body(&link->client, piece, out);
    buf_consume(&link->slice, piece.len);
    return true;
}

static void send_client(struct milter_client *client, struct buf *out)
{
    uint64_t port = 0;
    span_to_u64(span_of(json_get_text(client->macros, "client_port")), &port);
    milter_connect(client, text_in(client->macros, MILTER_CLIENT_HOST),
                   json_get_text(client->macros, "client_addr"), (uint16_t)port, out);
}

/* True if there may be more of the same step. */
static bool send_step(struct milter_link *link, struct buf *out)
{
    struct milter_client *client = &link->client;
    switch (link->next) {
    case MILTER_NEGOTIATE:
        milter_negotiate(client, out);
        return false;
    case MILTER_CONNECT:
        send_client(client, out);
        return false;
    case MILTER_HELO:
        milter_helo(client, text_in(client->macros, "s"), out);
        return false;
    case MILTER_MAIL:
    case MILTER_RCPT:
        milter_path(client, link->next, link->question->address, link->question->parameters, out);
        return false;
    case MILTER_HEADER:
        return send_field(link, out);
    case MILTER_BODY:
        return send_piece(link, out);
    default:
        milter_mark(client, link->next, out);
        return false;
    }
}

static void wait_for_milter(struct milter_link *link)
{
    int64_t left_ms = link->deadline_ms - elapsed_ms();
    if (left_ms <= 0)
        fail(link, SPAN("timed out"));
    else
        timer_start(&link->patience, left_ms < link->timeout_ms ? left_ms : link->timeout_ms);
}

static void proceed(void *arg)
{
    struct milter_link *link = arg;
    if (link->question == NULL)
        return;
    while (!link->client.is_waiting && stream_unsent(link->stream) < WINDOW) {
        if (link->next > link->last) {
            answer(link, &(struct milter_reply){ .kind = MILTER_CONTINUE });
            return;
        }
        if (!send_step(link, stream_output(link->stream)))
            link->next++;
    }
    wait_for_milter(link);
}

static void on_readable(void *arg)
{
    struct milter_link *link = arg;
    struct span input = stream_input(link->stream), rest = input;
    struct milter_reply reply;
    const char *objection = NULL;
    do {
        milter_read(&link->client, &rest, &reply);
        if (reply.kind > MILTER_PROGRESS)
            objection = link->events->requested(link->arg, &reply);
    } while (reply.kind >= MILTER_PROGRESS && objection == NULL);
    stream_consume(link->stream, input.len - rest.len);
    if (objection != NULL)
        fail(link, span_of(objection));
    else if (reply.kind == MILTER_FAULT)
        fail(link, reply.text);
    /* What follows a verdict would otherwise be taken for the verdict on the next step. */
    else if (reply.kind != MILTER_NEED_MORE && rest.len > 0)
        fail(link, SPAN("it spoke out of turn"));
    else if (reply.kind == MILTER_NEED_MORE || reply.kind == MILTER_CONTINUE)
        proceed(link);
    else
        answer(link, &reply);
}

static void on_closed(void *arg, const char *cause)
{
    fail(arg, span_of(cause != NULL ? cause : "it closed the connection"));
}

static const struct stream_events stream_events = {
    .connected = proceed, .readable = on_readable, .wrote = proceed, .closed = on_closed
};

static void connect_to(struct milter_link *link, struct endpoint address)
{
    endpoint_set_port(&address, link->address.port);
    link->stream = stream_connect(&address, NULL, &stream_events, link);
}

static void on_addresses(void *arg, const struct dns_answer *found)
{
    struct milter_link *link = arg;
    if (found->count > 0) {
        connect_to(link, found->records[0].address);
    } else if (link->family == DNS_A) {
        link->family = DNS_AAAA;
        resolver_find_host(services_resolver(), &link->lookup, DNS_AAAA, link->host, on_addresses,
                           link);
    } else {
        fail(link, SPAN("no address was found for its host"));
    }
}

static void reach_milter(struct milter_link *link)
{
    struct endpoint address;
    timer_start(&link->patience, link->timeout_ms);
    if (link->address.path.len > 0)
        link->stream = stream_connect_unix(link->address.path, &stream_events, link);
    else if (endpoint_parse(link->address.host, 0, &address))
        connect_to(link, address);
    else
        resolver_find_host(services_resolver(), &link->lookup, DNS_A, link->host, on_addresses,
                           link);
}

static void on_resume(void *arg)
{
    struct milter_link *link = arg;
    if (link->fault != NULL)
        fail(link, span_of(link->fault));
    else if (link->stream == NULL)
        reach_milter(link);
    else
        proceed(link);
}

static void on_timeout(void *arg)
{
    fail(arg, SPAN("timed out"));
}

struct milter_link *milter_link_new(const char *address, const json_t *macros, int64_t timeout_ms,
                                    const struct milter_link_events *events, void *arg)
{
    struct milter_link *link = xmalloc(sizeof *link);
    *link = (struct milter_link){ .events = events,
                                  .arg = arg,
                                  .family = DNS_A,
                                  .client.macros = macros,
                                  .timeout_ms = timeout_ms };
    milter_address_parse(address, &link->address);
    link->host = span_dup(link->address.host);
    task_init(&link->resume, on_resume, link);
    timer_init(&link->patience, on_timeout, link);
    return link;
}

void milter_link_ask(struct milter_link *link, const struct milter_question *question)
{
    static const enum milter_step steps[][2] = {
        [ABOUT_SENDER] = { MILTER_NEGOTIATE, MILTER_MAIL },
        [ABOUT_RECIPIENT] = { MILTER_RCPT, MILTER_RCPT },
        [ABOUT_MESSAGE] = { MILTER_DATA, MILTER_END },
    };
    assert(link->question == NULL);
    link->question = question;
    link->next = steps[question->topic][0];
    link->last = steps[question->topic][1];
    link->deadline_ms = elapsed_ms() + MOST_TIMEOUTS * link->timeout_ms;
    if (question->topic == ABOUT_MESSAGE) {
        link->header = buf_peek(question->header);
        spool_rewind(question->body);
    }
    task_schedule(&link->resume);
}

void milter_link_free(struct milter_link **handle)
{
    struct milter_link *link = *handle;
    if (link == NULL)
        return;
    if (link->stream != NULL)
        milter_quit(&link->client, stream_output(link->stream));
    stream_free(&link->stream);
    lookup_cancel(&link->lookup);
    task_cancel(&link->resume);
    timer_stop(&link->patience);
    milter_client_free(&link->client);
    buf_free(&link->slice);
    free(link->host);
    free(link->fault);
    free(link);
    *handle = NULL;
}
