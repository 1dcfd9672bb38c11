#include "storage/steering.h"

static void reply_envelope(void *arg, const char *id, struct span envelope)
{
    struct store_op *op = arg;
    buf_clear(&op->reply);
    buf_append(&op->reply, envelope);
    op->result = STORE_DONE;
}

bool envelope_run(struct store *store, struct store_op *op)
{
    op->result = STORE_MISSING;
    return store->backend->each_envelope(store, &op->id, 1, ENVELOPE_WHOLE, reply_envelope, op);
}
