#include "server/queue/cluster/dead_nodes.h"

#include "server/queue/client/records.h"

#define SHELF "dead-nodes" /* By instance id. Each value is JSON. */
#define KEEP_MS (7 * DAY_MS)

enum { NODES_LIMIT = 100 };

static json_t *listed;

const json_t *dead_nodes(void)
{
    return listed;
}

static void on_listed(void *arg, enum store_result result, struct wire *records)
{
    if (result == STORE_UNAVAILABLE)
        return;
    json_decref(listed);
    listed = json_array();
    for (struct store_record record; store_record_next(records, &record);) {
        json_t *node = json_read(record.value, NULL);
        if (json_get_text(node, "id") != NULL)
            json_array_append(listed, node);
        json_decref(node);
    }
}

void dead_nodes_read(const struct queue_context *context)
{
    records_from(context->reader, SHELF, "", NODES_LIMIT, REQUEST_OPTIONAL | REQUEST_TIMES_OUT,
                 on_listed, NULL);
}

void dead_node_note(const struct queue_context *context, const struct store_node *lease,
                    int64_t adopted_rows)
{
    int64_t now_ms = context_now_ms(context);
    json_t *node = json_object(), *zones = json_array();
    for (struct wire names = { .rest = lease->zones }; wire_more(&names);)
        json_array_append_new(zones, json_of_text(wire_text(&names)));
    json_set_text(node, "id", lease->id);
    json_set_text(node, "host", lease->host);
    json_object_set_new(node, "renewed", json_of_time(lease->renewed_ms));
    json_object_set_new(node, "zones", zones);
    json_set_text(node, "adoptedBy", context->config->queue.instance_id);
    json_object_set_new(node, "adoptedAt", json_of_time(now_ms));
    json_set_int(node, "adopted", adopted_rows);
    struct buf value = { 0 };
    json_write(node, &value);
    record_put(context->writer, SHELF,
               &(struct store_record){ lease->id, now_ms + KEEP_MS, buf_peek(&value) }, 0, NULL,
               NULL);
    buf_free(&value);
    json_decref(node);
}

void dead_node_forget(const struct queue_context *context, const char *instance_id,
                      request_done_fn *done, void *arg)
{
    record_drop(context->writer, SHELF, instance_id, 0, done, arg);
}
