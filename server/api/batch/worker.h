/* server/api/batch/worker.h - runs work.h for a request in a process of its own, so that the loop
 * never waits for it. Its output is read only as it is taken, which bounds the memory. A few
 * workers run at a time, and no caller has them all. */
#ifndef GODWIT_SERVER_API_BATCH_WORKER_H
#define GODWIT_SERVER_API_BATCH_WORKER_H

#include <sys/queue.h>

#include "base/loop.h"
#include "server/api/request.h"

/* Starts zeroed, and must stay where it is. */
struct batch_worker {
    enum { WORKER_IDLE, WORKER_WAITING, WORKER_RUNNING, WORKER_ENDED } state;
    TAILQ_ENTRY(batch_worker) link;
    struct request *request;
    json_t *const *answers;
    struct task *progressed;
    ev_io reader;
    struct buf output;
};

/* Borrows its arguments, and empties the request's body. `progressed` is scheduled when there may
 * be more to take, and when the worker has ended. */
void batch_worker_start(struct batch_worker *worker, struct request *request,
                        json_t *const *answers, struct task *progressed);
/* These give NULL or nothing if more must be awaited, or if the worker has ended. */
json_t *batch_worker_take_line(struct batch_worker *worker);
struct span batch_worker_take(struct batch_worker *worker, size_t most); /* Valid until the loop. */
void batch_worker_stop(struct batch_worker *worker);

size_t batch_workers_running(void);

#endif
