#include "server/queue/client/records.h"

static void ignore_result(void *arg, enum store_result result, struct wire *reply)
{
}

void record_put(struct store_client *writer, const char *shelf, const struct store_record *record,
                unsigned flags, request_done_fn *done, void *arg)
{
    struct store_op op = { .kind = STORE_PUT_RECORD,
                           .change_record = { .shelf = shelf, .record = *record } };
    store_client_submit(writer, &op, flags, done != NULL ? done : ignore_result, arg);
}

void record_swap(struct store_client *writer, const char *shelf, const struct store_record *record,
                 struct span expected, unsigned flags, request_done_fn *done, void *arg)
{
    struct store_op op = { .kind = STORE_SWAP_RECORD,
                           .change_record = { shelf, *record, expected } };
    store_client_submit(writer, &op, flags, done != NULL ? done : ignore_result, arg);
}

void record_drop(struct store_client *writer, const char *shelf, const char *key, unsigned flags,
                 request_done_fn *done, void *arg)
{
    struct store_op op = { .kind = STORE_DROP_RECORD,
                           .change_record = { .shelf = shelf, .record.key = key } };
    store_client_submit(writer, &op, flags, done != NULL ? done : ignore_result, arg);
}

void records_from(struct store_client *client, const char *shelf, const char *key, int64_t limit,
                  unsigned flags, request_done_fn *done, void *arg)
{
    struct store_op op = { .kind = STORE_LIST_RECORDS, .list_records = { shelf, key, limit } };
    store_client_submit(client, &op, flags, done, arg);
}

void records_after(struct store_client *client, const char *shelf, const char *key, int64_t limit,
                   unsigned flags, request_done_fn *done, void *arg)
{
    char *least_greater = xasprintf("%s\x01", key);
    records_from(client, shelf, least_greater, limit, flags, done, arg);
    free(least_greater);
}

static void on_page(void *arg, enum store_result result, struct wire *reply)
{
    struct recall *recall = arg;
    const char *last = NULL;
    bool wanted = true;
    for (struct store_record record; wanted && store_record_next(reply, &record); last = record.key)
        wanted = recall->each(&record);
    if (wanted && last != NULL && result == STORE_MORE)
        records_after(recall->writer, recall->shelf, last, INT32_MAX, 0, on_page, recall);
}

void records_recall(struct store_client *writer, struct recall *recall, const char *first_key)
{
    recall->writer = writer;
    records_from(writer, recall->shelf, first_key, INT32_MAX, 0, on_page, recall);
}
