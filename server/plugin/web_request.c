#include "server/plugin/web_request.h"

#include <assert.h>
#include <stdio.h>

#include "base/clock.h"
#include "server/net/services.h"

enum { REDIRECT_LIMIT = 5, SEE_OTHER = 303 };

struct web_request {
    struct web_request **handle;
    struct http_request request; /* It borrows its fields. Its other texts are these: */
    char *url, *content_type;
    struct buf body;
    void (*done)(void *arg, const struct http_response *response);
    void *arg;
    struct http_call *call;
    int64_t deadline_ms;
    int redirects;
};

static void send_request(struct web_request *web)
{
    int64_t left_ms = web->deadline_ms - elapsed_ms();
    web->request.url = web->url;
    web->request.timeout_ms = left_ms > 0 ? left_ms : 0;
    http_send(services_http(), &web->call, &web->request,
              web->content_type != NULL ? "POST" : "GET", web->content_type, buf_peek(&web->body));
}

static const char *why_not_follow(const struct web_request *web,
                                  const struct http_response *response)
{
    if (web->redirects == REDIRECT_LIMIT)
        return "too many redirects";
    if (span_starts(span_of(web->url), "https:") &&
        !span_starts(span_of(response->location), "https:"))
        return "a redirect leads from HTTPS to HTTP";
    return NULL;
}

static void follow(struct web_request *web, const struct http_response *response)
{
    web->redirects++;
    free(web->url);
    web->url = xstrdup(response->location);
    if (response->status == SEE_OTHER) {
        free(web->content_type);
        web->content_type = NULL;
        buf_free(&web->body);
    }
    send_request(web);
}

static void on_response(void *arg, const struct http_response *given)
{
    struct web_request *web = arg;
    struct http_response response = *given;
    char status[40];
    if (response.error == NULL && response.location != NULL) {
        response.error = why_not_follow(web, &response);
        if (response.error == NULL) {
            follow(web, &response);
            return;
        }
    } else if (response.error == NULL && response.status / 100 != 2) {
        snprintf(status, sizeof status, "HTTP status %ld", response.status);
        response.error = status;
    }
    struct web_request ended = *web;
    web_request_cancel(web->handle);
    ended.done(ended.arg, &response);
}

void web_post(struct web_request **handle, const struct http_request *request,
              const char *content_type, struct buf *body)
{
    assert(*handle == NULL);
    struct web_request *web = *handle = xmalloc(sizeof *web);
    *web = (struct web_request){ .handle = handle,
                                 .url = xstrdup(request->url),
                                 .content_type = xstrdup(content_type),
                                 .done = request->done,
                                 .arg = request->arg,
                                 .deadline_ms = elapsed_ms() + request->timeout_ms };
    web->request = (struct http_request){ .user_agent = "godwit/" PACKAGE_VERSION,
                                          .fields = request->fields,
                                          .response_limit = request->response_limit,
                                          .local_name = true,
                                          .done = on_response,
                                          .arg = web };
    web->body = *body;
    *body = (struct buf){ 0 };
    send_request(web);
}

void web_request_cancel(struct web_request **handle)
{
    struct web_request *web = *handle;
    if (web == NULL)
        return;
    *handle = NULL;
    http_cancel(&web->call);
    free(web->url);
    free(web->content_type);
    buf_free(&web->body);
    free(web);
}
