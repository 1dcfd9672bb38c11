/* server/queue/admin/routes.h - the handlers that server/ipc/routes.list names, and what they
 * share. The API has checked the caller and the parameters, and passes them as
 *     {"path": {NAME: text}, "query": {NAME: text}, "body": the JSON or form, or {}},
 * with "tenant" if one is asking. A finder then finds only that tenant's mail.
 * A handler's answer is the HTTP reply; docs/reference/api.md describes them. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_ROUTES_H
#define GODWIT_SERVER_QUEUE_ADMIN_ROUTES_H

#include "server/ipc/methods.h"
#include "server/queue/client/context.h"

#define IN_API(...)
#define IN_QUEUE(verb, path, scope, handler, takes) method_fn handler;
#include "server/ipc/routes.list"

#define NO_SUCH_MESSAGE "Selected message does not exist"
enum { USUAL_PAGE = 100, LARGEST_PAGE = 1000 };

const char *path_text(const json_t *parameters, const char *name);  /* "" if it is absent. */
const char *query_text(const json_t *parameters, const char *name); /* The same. */
/* A whole number, or one written as text. `fallback` if it is absent; -1 if it is anything else. */
int64_t count_in(const json_t *object, const char *name, int64_t fallback);

const struct queue_context *admin_context(void); /* What admin_start() was given. */
bool zone_is_known(
    const char *name); /* Whether this node's settings have it, or any node runs it. */

const char *node_shortage(void); /* What this node lacks to take or send mail, or NULL. */

bool store_is_open(struct question *question);     /* If it is not, this has answered with 503. */
void answer_store_away(struct question *question); /* It promises that nothing was changed. */

/* A write that has reached the store cannot be taken back, so an operator's never times out. Call
 * this with each. If the store is slow to confirm it, the caller gets 202 and the handler goes on.
 */
void answer_pending_if_late(struct question *question);

#endif
