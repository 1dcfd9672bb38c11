/* server/sender/attempt_hooks.h - runs the sender's hooks for one attempt to reach one recipient,
 * all on the same `delivery` object.
 *
 * Each step calls `next` once, perhaps before it returns, unless another step begins first or the
 * hooks are freed. The objection is NULL if the attempt may go on. */
#ifndef GODWIT_SERVER_SENDER_ATTEMPT_HOOKS_H
#define GODWIT_SERVER_SENDER_ATTEMPT_HOOKS_H

#include "server/sender/hook_view.h"
#include "server/sender/sender.h"

struct attempt_hooks;

typedef void hooks_next_fn(void *arg, const struct result *objection);

bool attempt_hooks_are_wanted(void); /* Whether any sender hook has a handler. */
/* NULL if none has. Borrows sender, and what job points to. */
struct attempt_hooks *attempt_hooks_new(const struct sender_process *sender, const struct job *job,
                                        const char *from);
void attempt_hooks_free(struct attempt_hooks **handle); /* Clears *handle, which may be NULL. */
void attempt_hooks_cancel(struct attempt_hooks *hooks);

void attempt_hooks_fetch(struct attempt_hooks *hooks, hooks_next_fn *next, void *arg);
/* After a fetch that passed: the job to route, and its header. They last as long as the hooks. */
const struct edited_job *attempt_hooks_fetched(const struct attempt_hooks *hooks);
struct span attempt_hooks_header(const struct attempt_hooks *hooks);

void attempt_hooks_connecting(struct attempt_hooks *hooks, hooks_next_fn *next, void *arg);
void attempt_hooks_connect(struct attempt_hooks *hooks, const struct route *route,
                           const struct target *target, hooks_next_fn *next, void *arg);
void attempt_hooks_tls_error(struct attempt_hooks *hooks, const struct result *error,
                             hooks_next_fn *next, void *arg);

/* The hooks between having a connection and signing, which edit *header. hop is NULL for HTTP. If
 * the attempt moves to another connection, they start afresh from the same `envelope` and
 * `dkim`. */
void attempt_hooks_prepare(struct attempt_hooks *hooks, const struct hop *hop, bool reused,
                           struct buf *header, hooks_next_fn *next, void *arg);
/* After they passed: the job to sign and send. It lasts until they next do. */
const struct edited_job *attempt_hooks_prepared(const struct attempt_hooks *hooks);

/* Here `next` gets the result to report, which may differ, and lasts as long as the hooks. */
void attempt_hooks_conclude(struct attempt_hooks *hooks, const struct result *result,
                            const struct hop *hop, hooks_next_fn *next, void *arg);

#endif
