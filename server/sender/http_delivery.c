#include "server/sender/http_delivery.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/random.h"
#include "proto/mail_form.h"
#include "server/ipc/fence.h"
#include "server/net/client_tls.h"
#include "server/net/http_client.h"

enum { BOUNDARY_SIZE = 40, BACKLOG_LIMIT = 256 * 1024, RESPONSE_LIMIT = 64 * 1024 };
enum { HTTP_REQUEST_TIMEOUT = 408, HTTP_TOO_MANY_REQUESTS = 429 };

struct http_delivery {
    struct http_delivery_request request;
    struct mail_form form;
    char boundary[BOUNDARY_SIZE];
    /* The message's start until the form is opened, and then what the server has yet to get. */
    struct buf backlog;
    bool opened, under_way, sent;
    struct timer first_chunks_timeout;
    struct task give_back;
    struct http_call *call;
};

static struct result judge(const struct http_delivery *delivery,
                           const struct http_response *response)
{
    long status = response->status;
    struct span text = span_trim(response->body);
    if (status / 100 == 2 && delivery->sent) {
        struct result result = result_local(FAILED_MESSAGE, NULL, STATUS(2, 0, 0), "HTTP %ld%s%.*s",
                                            status, text.len > 0 ? " " : "", SPAN_ARG(text));
        result.verdict = VERDICT_DELIVERED;
        result.reply.code = 250;
        return result;
    }
    if (response->shortage != NULL && !delivery->under_way)
        return result_of_shortage(response->shortage);
    if (status < 300)
        return result_local(
            FAILED_HOST, "http", STATUS(4, 4, 2), "HTTP error: %s: %s", response->host,
            response->error != NULL ? response->error : "it answered before it had the message");
    bool final =
        status / 100 == 4 && status != HTTP_REQUEST_TIMEOUT && status != HTTP_TOO_MANY_REQUESTS;
    return result_local(FAILED_MESSAGE, "http", STATUS(final ? 5 : 4, 0, 0),
                        "HTTP error: %s answered %ld%s%.*s", response->host, status,
                        text.len > 0 ? " " : "", SPAN_ARG(text));
}

static void on_response(void *arg, const struct http_response *response)
{
    struct http_delivery *delivery = arg;
    struct result result = judge(delivery, response);
    struct hop hop = { .http_status = response->status };
    span_copy(hop.name, sizeof hop.name, span_of(response->host));
    delivery->request.done(delivery->request.arg, &result, &hop);
}

static void give_back(void *arg)
{
    struct http_delivery *delivery = arg;
    delivery->request.done(delivery->request.arg, &(struct result){ .verdict = VERDICT_RETURNED },
                           &(struct hop){ 0 });
}

static bool on_read(void *arg, char *to, size_t *size)
{
    struct http_delivery *delivery = arg;
    if (!fence_allows_delivery()) {
        task_schedule(&delivery->give_back);
        *size = 0;
        return true;
    }
    struct span some = span_head(buf_peek(&delivery->backlog), *size);
    *size = some.len;
    delivery->under_way = true;
    if (some.len > 0)
        memcpy(to, some.ptr, some.len);
    buf_consume(&delivery->backlog, some.len);
    if (buf_len(&delivery->backlog) < BACKLOG_LIMIT)
        body_ask_ahead(delivery->request.body);
    delivery->sent = buf_len(&delivery->backlog) == 0 && body_is_complete(delivery->request.body);
    return !delivery->sent;
}

static bool has_credentials(const char *url)
{
    const char *authority = url + strlen("http:");
    authority += strspn(authority, "/");
    return memchr(authority, '@', strcspn(authority, "/?#")) != NULL;
}

static const char *objection(void *arg, const struct endpoint *address)
{
    const struct http_delivery *delivery = arg;
    const struct zone_config *zone = delivery->request.sender->zone;
    const char *url = delivery->request.route->url;
    bool in_clear = span_starts(span_of(url), "http:");
    if (in_clear && zone->require_tls)
        return "requireTLS forbids without HTTPS";
    if (in_clear && has_credentials(url) && !zone->allow_insecure_auth &&
        !endpoint_is_loopback(address))
        return "gets the URL's credentials only by HTTPS, or with allowInsecureAuth";
    return route_objection(&delivery->request.route->rules, address);
}

static void post(struct http_delivery *delivery)
{
    struct sender_process *sender = delivery->request.sender;
    if (sender->http == NULL)
        sender->http = http_client_new(sender->resolver, tls_authorities(sender->tls));
    char type[sizeof "multipart/form-data; boundary=" + BOUNDARY_SIZE];
    snprintf(type, sizeof type, "multipart/form-data; boundary=%s", delivery->boundary);
    http_post(sender->http, &delivery->call,
              &(struct http_request){ .url = delivery->request.route->url,
                                      .user_agent = sender->config->upload_user_agent,
                                      .timeout_ms = sender->zone->connect_timeout_ms,
                                      .response_limit = RESPONSE_LIMIT,
                                      .local_name = true,
                                      .ipv4_only = delivery->request.route->rules.ignore_ipv6,
                                      .objection = objection,
                                      .done = on_response,
                                      .arg = delivery },
              &(struct http_upload){ .content_type = type,
                                     .read = on_read,
                                     .pause_timeout_ms = sender->zone->data_block_timeout_ms,
                                     .end_timeout_ms = sender->zone->data_end_timeout_ms });
}

static void open_form(struct http_delivery *delivery)
{
    struct buf start = delivery->backlog;
    delivery->backlog = (struct buf){ 0 };
    mail_form_open(&delivery->form, buf_peek(&start), &delivery->backlog);
    buf_append(&delivery->backlog, buf_peek(&start));
    buf_free(&start);
    delivery->opened = true;
    timer_stop(&delivery->first_chunks_timeout);
    post(delivery);
}

void http_delivery_add_chunk(struct http_delivery *delivery, struct span chunk)
{
    bool complete = body_is_complete(delivery->request.body);
    buf_append(&delivery->backlog, chunk);
    if (!delivery->opened && (complete || buf_len(&delivery->backlog) >= MAIL_FORM_PREVIEW_SIZE))
        open_form(delivery);
    if (complete)
        mail_form_close(&delivery->form, &delivery->backlog);
    if (delivery->opened) {
        http_resume(delivery->call);
    } else {
        body_ask_ahead(delivery->request.body);
        timer_start(&delivery->first_chunks_timeout,
                    delivery->request.sender->zone->data_block_timeout_ms);
    }
}

static void on_first_chunks_timeout(void *arg)
{
    struct http_delivery *delivery = arg;
    struct result result = result_local(FAILED_MESSAGE, "other", STATUS(4, 3, 0),
                                        "Storage error: timed out reading the body");
    delivery->request.done(delivery->request.arg, &result, &(struct hop){ 0 });
}

struct http_delivery *http_delivery_start(const struct http_delivery_request *request)
{
    const struct job *job = request->body->job;
    struct http_delivery *delivery = xmalloc(sizeof *delivery);
    *delivery = (struct http_delivery){
        .request = *request,
        .form = { .boundary = delivery->boundary,
                  .id = job->id,
                  .seq = job->seq,
                  .from = request->from,
                  .to = job->recipient,
                  .header = span_head(request->header, request->header.len - strlen("\r\n")),
                  .length = (int64_t)request->header.len + job->body_length },
    };
    uint64_t noise[2];
    random_bytes(noise, sizeof noise);
    snprintf(delivery->boundary, sizeof delivery->boundary, "%016" PRIx64 "%016" PRIx64, noise[0],
             noise[1]);
    timer_init(&delivery->first_chunks_timeout, on_first_chunks_timeout, delivery);
    task_init(&delivery->give_back, give_back, delivery);
    buf_append(&delivery->backlog, request->header);
    http_delivery_add_chunk(delivery, request->body->first);
    return delivery;
}

bool http_delivery_is_under_way(const struct http_delivery *delivery)
{
    return delivery->under_way;
}

void http_delivery_free(struct http_delivery **handle)
{
    struct http_delivery *delivery = *handle;
    if (delivery == NULL)
        return;
    *handle = NULL;
    http_cancel(&delivery->call);
    task_cancel(&delivery->give_back);
    timer_stop(&delivery->first_chunks_timeout);
    buf_free(&delivery->backlog);
    free(delivery);
}
