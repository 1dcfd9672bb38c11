/* server/queue/methods.h - what other processes may ask of this one; see server/ipc/call.h. */
#ifndef GODWIT_SERVER_QUEUE_METHODS_H
#define GODWIT_SERVER_QUEUE_METHODS_H

#include "server/ipc/call.h"

/* One call, which is answered exactly once, at once or later. That frees it. Answering is harmless
 * if the caller has gone or wants no answer. */
struct question;

/* parameters is an object, and lasts until the answer. */
typedef void method_fn(struct question *question, json_t *parameters);

void method_add(const char *name, method_fn *run); /* At start. Borrows name. */

void answer_json(struct question *question, int status, json_t *body); /* Takes over body. */
void answer_error(struct question *question, int status, const char *format, ...) PRINTF_LIKE(3);
/* In pieces, if `next` is set; this takes that over. Keep each piece under a few megabytes. */
void answer_with(struct question *question, const struct call_answer *answer);

/* For whoever owns a channel. */
bool methods_take_call(struct channel *channel, struct wire *payload); /* False if malformed. */
void methods_forget(const struct channel *channel);                    /* Before freeing it. */

#endif
