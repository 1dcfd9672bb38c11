#include "server/queue/client/records.h"

#include "server/queue/queue.h"

static void ignore_result(void *arg, enum store_result result, struct wire *reply)
{
}

void record_put(const char *shelf, const struct store_record *record, unsigned flags,
                request_done_fn *done, void *arg)
{
    struct store_op op = { .kind = STORE_PUT_RECORD,
                           .shelf = shelf,
                           .id = record->key,
                           .time_ms = record->expires_ms,
                           .value = record->value };
    store_client_submit(queue.writer, &op, flags, done != NULL ? done : ignore_result, arg);
}

void record_swap(const char *shelf, const struct store_record *record, struct span expected,
                 unsigned flags, request_done_fn *done, void *arg)
{
    struct store_op op = { .kind = STORE_SWAP_RECORD,
                           .shelf = shelf,
                           .id = record->key,
                           .time_ms = record->expires_ms,
                           .value = record->value,
                           .expected = expected };
    store_client_submit(queue.writer, &op, flags, done != NULL ? done : ignore_result, arg);
}

void record_drop(const char *shelf, const char *key, unsigned flags, request_done_fn *done,
                 void *arg)
{
    struct store_op op = { .kind = STORE_DROP_RECORD, .shelf = shelf, .id = key };
    store_client_submit(queue.writer, &op, flags, done != NULL ? done : ignore_result, arg);
}

void records_from(const char *shelf, const char *key, int64_t limit, unsigned flags,
                  request_done_fn *done, void *arg)
{
    struct store_op op = { .kind = STORE_LIST_RECORDS, .shelf = shelf, .id = key, .limit = limit };
    store_client_submit(queue.reader, &op, flags, done, arg);
}

void records_after(const char *shelf, const char *key, int64_t limit, unsigned flags,
                   request_done_fn *done, void *arg)
{
    char *least_greater = xasprintf("%s\x01", key);
    records_from(shelf, least_greater, limit, flags, done, arg);
    free(least_greater);
}
