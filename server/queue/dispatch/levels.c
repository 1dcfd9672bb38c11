#include "server/queue/dispatch/levels.h"

#include <inttypes.h>
#include <string.h>

#include "server/queue/client/records.h"
#include "server/queue/dispatch/schedule.h"
#include "server/queue/limits/redis_sync.h"

#define SHELF "windows" /* Each value is the level and the gap between probes, in decimal. */
#define KEEP_MS (7 * DAY_MS)

enum { KEY_LIMIT = 900 };

static const struct queue_context *context;

void levels_hear(struct span news)
{
    uint64_t level, gap_ms;
    if (!span_to_u64(span_cut(&news, ' '), &level) || level > INT32_MAX ||
        !span_to_u64(span_cut(&news, ' '), &gap_ms) || gap_ms > INT32_MAX)
        return;
    char *key = span_dup(news);
    schedule_tell(&(struct sched_event){ .kind = SCHED_LEVEL_HEARD,
                                         .level = { key, (int64_t)level, (int64_t)gap_ms } });
    free(key);
}

static bool on_record(const struct store_record *record)
{
    char *news = xasprintf("%.*s %s", SPAN_ARG(record->value), record->key);
    levels_hear(span_of(news));
    free(news);
    return true;
}

void levels_start(const struct queue_context *queue)
{
    static struct recall recall = { .shelf = SHELF, .each = on_record };
    context = queue;
    records_recall(queue->writer, &recall, "");
}

void levels_keep(const char *site, int64_t level, int64_t probe_gap_ms)
{
    struct buf text = { 0 };
    buf_printf(&text, "%" PRId64 " %" PRId64, level, probe_gap_ms);
    if (strlen(site) <= KEY_LIMIT && level > 0)
        record_put(
            context->writer, SHELF,
            &(struct store_record){ site, context_now_ms(context) + KEEP_MS, buf_peek(&text) },
            REQUEST_PATIENT, NULL, NULL);
    else if (strlen(site) <= KEY_LIMIT)
        record_drop(context->writer, SHELF, site, REQUEST_PATIENT, NULL, NULL);
    buf_printf(&text, " %s", site);
    redis_sync_tell_level(buf_peek(&text));
    buf_free(&text);
}
