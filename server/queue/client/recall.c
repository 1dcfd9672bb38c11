#include "server/queue/client/recall.h"

#include "server/queue/queue.h"

static void on_page(void *arg, enum store_result result, struct wire *reply)
{
    struct recall *recall = arg;
    const char *last = NULL;
    bool wanted = true;
    for (struct store_record record; wanted && store_record_next(reply, &record); last = record.key)
        wanted = recall->each(&record);
    if (wanted && last != NULL && result == STORE_MORE) {
        char *least_greater = xasprintf("%s\x01", last);
        recall_from(recall, least_greater);
        free(least_greater);
    }
}

void recall_from(struct recall *recall, const char *first_key)
{
    struct store_op op = {
        .kind = STORE_LIST_RECORDS, .shelf = recall->shelf, .id = first_key, .limit = INT32_MAX
    };
    store_client_submit(queue.writer, &op, 0, on_page, recall);
}
