#include "server/ipc/store_frames.h"

void worker_put_op(struct buf *batch, bool replay, struct span op)
{
    wire_put_int(batch, replay);
    buf_append(batch, op);
}

bool worker_read_batch(struct wire *in, struct store_op ops[WORKER_BATCH_OPS], size_t *count)
{
    for (*count = 0; wire_more(in) && *count < WORKER_BATCH_OPS; ++*count) {
        bool replay = wire_int(in) != 0;
        store_op_get(in, &ops[*count]);
        ops[*count].replay = replay;
    }
    return wire_finished(in);
}

void worker_send_results(struct channel *channel, struct worker_health health,
                         const struct store_op *ops, size_t count)
{
    struct buf *out = channel_begin(channel, WORKER_RESULTS);
    wire_put_text(out, health.error);
    wire_put_int(out, health.clock_offset_ms);
    for (const struct store_op *op = ops; op < ops + count; op++) {
        wire_put_int(out, op->result);
        wire_put_span(out, op->result != STORE_AGAIN ? buf_peek(&op->reply) : SPAN(""));
    }
    channel_end(channel);
}

struct worker_health worker_read_health(struct wire *in)
{
    const char *error = wire_text(in);
    return (struct worker_health){ error, wire_int(in) };
}

enum store_result worker_next_result(struct wire *in, struct span *reply)
{
    enum store_result result = (enum store_result)wire_int_below(in, STORE_UNAVAILABLE);
    *reply = wire_span(in);
    return in->bad ? STORE_AGAIN : result;
}
