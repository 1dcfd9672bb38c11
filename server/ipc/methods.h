/* server/ipc/methods.h - the queue process's side of call.h: what may be asked of it, and by whom.
 * A child that calls a method which is not for its role loses its channel. */
#ifndef GODWIT_SERVER_IPC_METHODS_H
#define GODWIT_SERVER_IPC_METHODS_H

#include "base/loop.h"
#include "server/ipc/call.h"

/* One call, which is answered exactly once, at once or later. That frees it. Answering is harmless
 * if the caller has gone or wants no answer. */
struct question;

/* parameters is an object, and lasts until the answer. */
typedef void method_fn(struct question *question, json_t *parameters);

/* At start; they borrow name. The first is for the API alone, which has checked who is asking. */
void method_add(const char *name, method_fn *run);
void method_add_for(unsigned roles, const char *name, method_fn *run);

const char *question_tenant(const struct question *question); /* Who asks; NULL for the operator. */

void answer_json(struct question *question, int status, json_t *body); /* Takes over body. */
void answer_error(struct question *question, int status, const char *format, ...) PRINTF_LIKE(3);
/* If the handler has not answered within after_ms, `late` is called, and may give the caller
 * answer_meanwhile(). A NULL `late` takes that back. */
void question_watch(struct question *question, int64_t after_ms, loop_fn *late);
/* The caller gets this instead of the handler's answer, which is still owed. Takes over body. */
void answer_meanwhile(struct question *question, int status, json_t *body);
/* In pieces, if `next` is set; this takes that over. Keep each piece under a few megabytes. */
void answer_with(struct question *question, const struct call_answer *answer);

/* For whoever owns a channel. False if the call is malformed, or not the peer's to make. */
bool methods_take_call(struct channel *channel, enum role peer, struct wire *payload);
void methods_forget(const struct channel *channel); /* Before freeing it. */

#endif
