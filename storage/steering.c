#include "storage/steering.h"

static void reply_envelope(void *arg, const char *id, struct span envelope)
{
    struct store_op *op = arg;
    buf_clear(&op->reply);
    buf_append(&op->reply, envelope);
    op->result = STORE_DONE;
}

bool steering_run(struct store *store, const struct steering_backend *backend, struct store_op *op)
{
    struct suppression entry;
    switch (op->kind) {
    case STORE_CLAIM_NAMED:
        return backend->claim_named(store, op);
    case STORE_MOVE:
        return backend->move(store, op);
    case STORE_SUPPRESS:
        return !suppression_next(&(struct wire){ .rest = op->value }, &entry) ||
               backend->suppress(store, &entry);
    case STORE_UNSUPPRESS:
        return backend->unsuppress(store, op->file);
    case STORE_MATCH_SUPPRESSED:
        return !suppression_next(&(struct wire){ .rest = op->value }, &entry) ||
               backend->match_suppressed(store, &entry, op);
    case STORE_FIND:
        return search_run(store, backend, op);
    case STORE_TALLY:
        return tally_run(store, backend, op);
    case STORE_ENVELOPE:
        op->result = STORE_MISSING;
        return backend->each_envelope(store, &op->id, 1, ENVELOPE_WHOLE, reply_envelope, op);
    default:
        return backend->list_suppressed(store, op);
    }
}
