/* server/ipc/call.h - asks something of the queue process, over the channel that this process has
 * to it anyway. For what is rare or slow, such as the API's questions; mail has frames of its own.
 * server/ipc/methods.h is the other side. Statuses are HTTP's, so the API can pass them on. */
#ifndef GODWIT_SERVER_IPC_CALL_H
#define GODWIT_SERVER_IPC_CALL_H

#include "base/json.h"
#include "server/ipc/frame.h"

struct call;

/* The status of an answer whose `next` is an order for server/api/chore.h. The API calls again,
 * with the result as the parameter "made". */
enum { CALL_NEEDS_CHORE = 102 };

/* Valid during `done`. If the queue is gone or too slow: 503 and {"error": TEXT}. */
struct call_answer {
    int status;
    const char *content_type;
    struct span body;
    json_t *next; /* If set, there is more: call again with this as the parameter "next". */
};

typedef void call_done_fn(void *arg, const struct call_answer *answer);

/* Takes over parameters, an object or NULL. done runs once, from the loop, unless the call is
 * cancelled. *handle must be NULL at the start and stay where it is; it is cleared before done. */
void call_queue(struct call **handle, const char *method, json_t *parameters, call_done_fn *done,
                void *arg);
void call_cancel(struct call **handle); /* The queue may still act. Harmless when idle. */
/* As call_queue(), but sent however far behind the queue is: for giving back what an earlier call
 * took, which bounds their number. With a NULL handle, it wants no answer. */
void settle_with_queue(struct call **handle, const char *method, json_t *parameters,
                       call_done_fn *done, void *arg);

/* For frames that want no answer: the channel, or NULL if the queue is gone or far behind. */
struct channel *calls_channel(void);

/* For whoever owns the channel. Detaching fails every open call. */
void calls_attach(struct channel *queue);
void calls_detach(void);
bool calls_take_answer(struct wire *payload); /* For LINK_ANSWER. False if malformed. */

/* For methods.c, which is the other side. */
struct call_request {
    int64_t tag; /* 0 wants no answer. */
    const char *method;
    struct span parameters; /* JSON, or empty. */
};

bool link_read_call(struct wire *in, struct call_request *request);
void link_send_answer(struct channel *to, int64_t tag, const struct call_answer *answer);

#endif
