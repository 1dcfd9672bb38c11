/* server/sender/dialer.h - gets a new connection that is ready for MAIL, from the best host of a
 * route that will give one. */
#ifndef GODWIT_SERVER_SENDER_DIALER_H
#define GODWIT_SERVER_SENDER_DIALER_H

#include "server/sender/attempt_hooks.h"

struct dialer;

/* One of these answers each call that starts it or has it go on, perhaps before it returns. It may
 * free the dialer, and `failed` must, along with any hook that still runs. */
struct dialer_events {
    void (*ready)(void *arg, struct connection *connection); /* The callee owns it. */
    /* The relay's host has failed, and it has another. Change the route, then resume. */
    void (*next_host)(void *arg);
    /* It rejects only if no host might do better later. hop is zeroed if none was reached. */
    void (*failed)(void *arg, const struct result *result, const struct hop *hop);
};

/* Borrows all it is given. */
struct dial_request {
    struct sender_process *sender;
    const struct route *route;
    bool needs_smtputf8;
    struct trace *trace;
    struct attempt_hooks *hooks; /* May be NULL. */
    const struct dialer_events *events;
    void *arg;
};

void dialer_start(struct dialer **handle, const struct dial_request *request);
void dialer_resume(struct dialer *dialer); /* After `next_host`. */
/* After `ready`, when that host has failed after all: tries those that are left. */
void dialer_go_on(struct dialer *dialer, const struct result *failure, const struct hop *hop,
                  bool ipv4_only);
void dialer_free(struct dialer **handle); /* Cancels it and clears *handle, which may be NULL. */

#endif
