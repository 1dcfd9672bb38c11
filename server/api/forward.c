/* server/api/forward.c - passes a request to the queue process (server/queue/admin/routes.h), whose
 * answer is the reply. An answer in pieces is streamed, and each is asked for once the client has
 * taken the last. If a later piece fails, the connection is cut so that the client notices. */
#include "server/api/chore.h"
#include "server/api/form.h"
#include "server/api/parameters.h"
#include "server/api/router.h"
#include "server/ipc/call.h"

struct forwarding {
    struct call *call;
    struct chore *chore;
    json_t *parameters;
    bool streaming;
};

static void ask(struct request *request);

static void on_chore_done(void *arg, json_t *result)
{
    struct request *request = arg;
    struct forwarding *forwarding = request->state;
    if (result == NULL) {
        reply_error(request, 503, "That could not be done now, try again later");
    } else if (json_get_text(result, "error") != NULL) {
        reply_json(request, 400, json_incref(result));
    } else {
        json_object_set(forwarding->parameters, "made", result);
        ask(request);
    }
}

static void on_answer(void *arg, const struct call_answer *answer)
{
    struct request *request = arg;
    struct forwarding *forwarding = request->state;
    if (answer->status == CALL_NEEDS_CHORE) {
        chore_start(&forwarding->chore, request->caller, answer->next, on_chore_done, request);
        return;
    }
    if (answer->next != NULL)
        json_object_set(forwarding->parameters, "next", answer->next);
    if (!forwarding->streaming && answer->next == NULL)
        reply_with(request, answer->status, answer->content_type, answer->body);
    else if (!forwarding->streaming)
        reply_begin(request, answer->status, answer->content_type, answer->body);
    else if (answer->status < 300)
        reply_piece(request, answer->body, answer->next == NULL);
    else
        reply_cut(request);
    forwarding->streaming = true;
}

static void ask(struct request *request)
{
    struct forwarding *forwarding = request->state;
    call_queue(&forwarding->call, request->method, json_incref(forwarding->parameters), on_answer,
               request);
}

static void forward(struct request *request)
{
    json_t *body = request_hold(request, 0) ? form_read(request) : NULL;
    if (body == NULL || !parameters_check(request, body, false)) {
        json_decref(body);
        return;
    }
    struct forwarding *forwarding = request->state = xcalloc(1, sizeof *forwarding);
    forwarding->parameters = json_pack("{sOsoso}", "path", request->path_parameters, "query",
                                       request_query(request), "body", body);
    if (request_tenant(request) != NULL)
        json_set_text(forwarding->parameters, "tenant", request_tenant(request)->tenant);
    ask(request);
}

static void release(struct request *request)
{
    struct forwarding *forwarding = request->state;
    call_cancel(&forwarding->call);
    chore_cancel(&forwarding->chore);
    json_decref(forwarding->parameters);
    free(forwarding);
}

const struct handler forward_handler = { .end = forward, .more = ask, .release = release };
