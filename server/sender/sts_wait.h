/* server/sender/sts_wait.h - gives a route its MTA-STS policy. Where it is not known whether there
 * is one, it decides whether the mail waits or goes. */
#ifndef GODWIT_SERVER_SENDER_STS_WAIT_H
#define GODWIT_SERVER_SENDER_STS_WAIT_H

#include "server/sender/sender.h"

/* With an obstacle, the mail must not be sent now. */
typedef void sts_wait_fn(void *arg, const struct result *obstacle);

/* A zeroed one is idle. Its fields are private. */
struct sts_wait {
    struct sender_process *sender;
    const struct job *job;
    struct route *route;
    struct sts_waiter waiter;
    sts_wait_fn *done;
    void *arg;
};

/* Borrows all it is given. done runs once unless the wait is cancelled: before this returns, if the
 * route can have no policy. */
void sts_wait_start(struct sts_wait *wait, struct sender_process *sender, const struct job *job,
                    struct route *route, sts_wait_fn *done, void *arg);
void sts_wait_cancel(struct sts_wait *wait); /* Harmless when idle. */

#endif
