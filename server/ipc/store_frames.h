/* server/ipc/store_frames.h - the frames between the queue process and a store worker. Only one
 * batch is out at a time. */
#ifndef GODWIT_SERVER_IPC_STORE_FRAMES_H
#define GODWIT_SERVER_IPC_STORE_FRAMES_H

#include "server/ipc/frame.h"
#include "storage/op.h"

enum { WORKER_BATCH_OPS = 1024 };

/* Adds an operation, which store_op_put() has packed, to a WORKER_BATCH that is being built. */
void worker_put_op(struct buf *batch, bool replay, struct span op);
bool worker_read_batch(struct wire *in, struct store_op ops[WORKER_BATCH_OPS], size_t *count);

struct worker_health {
    const char *error; /* "" (or NULL, when sending) unless the store is failing. */
    int64_t clock_offset_ms;
};

void worker_send_results(struct channel *channel, struct worker_health health,
                         const struct store_op *ops, size_t count);
/* The health comes first, then a result for each operation. One that is malformed is STORE_AGAIN.
 */
struct worker_health worker_read_health(struct wire *in);
enum store_result worker_next_result(struct wire *in, struct span *reply);

#endif
