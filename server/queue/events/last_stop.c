#include "server/queue/events/last_stop.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "server/queue/client/records.h"

#define SHELF "stops"
#define KEPT_MS (365 * DAY_MS)

static int64_t took_ms = -1, began_ms;
static bool ended;

static void on_loaded(void *arg, enum store_result result, struct wire *records)
{
    const struct queue_context *context = arg;
    struct store_record record;
    uint64_t number;
    if (store_record_next(records, &record) &&
        strcmp(record.key, context->config->queue.instance_id) == 0 &&
        span_to_u64(record.value, &number))
        took_ms = (int64_t)number;
}

void last_stop_load(const struct queue_context *context)
{
    records_from(context->reader, SHELF, context->config->queue.instance_id, 1, REQUEST_OPTIONAL,
                 on_loaded, (void *)context);
}

int64_t last_stop_took_ms(void)
{
    return took_ms;
}

void last_stop_begin(void)
{
    if (began_ms == 0)
        began_ms = elapsed_ms();
}

void last_stop_end(const struct queue_context *context)
{
    if (ended)
        return;
    ended = true;
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, elapsed_ms() - began_ms);
    record_put(context->writer, SHELF,
               &(struct store_record){ context->config->queue.instance_id,
                                       context_now_ms(context) + KEPT_MS, span_of(text) },
               REQUEST_OPTIONAL, NULL, NULL);
}
