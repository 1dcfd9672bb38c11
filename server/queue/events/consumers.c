#include "server/queue/events/consumers.h"

#include "server/event/gelf.h"
#include "server/event/remote_log.h"
#include "server/queue/events/history.h"
#include "server/queue/events/last_stop.h"
#include "server/queue/events/metrics.h"
#include "server/queue/events/outbox.h"
#include "server/queue/events/webhooks.h"
#include "server/queue/queue.h"

static void consume(const struct event *event)
{
    metrics_consume(event);
    history_consume(event);
    webhooks_consume(event);
    gelf_consume(event);
    remote_log_consume(event);
}

static void log_only(const struct event *event)
{
}

bool consumers_want_details(void)
{
    const struct events_config *settings = &queue.config->events;
    return settings->history || settings->gelf.enabled || webhooks_exist() ||
           remote_log_is_wanted();
}

void consumers_configure(void)
{
    gelf_follow(queue.config);
    remote_log_follow(queue.config);
    webhooks_configure(queue.config);
}

void consumers_start(void)
{
    metrics_start();
    history_start();
    outboxes_start();
    consumers_configure();
    events_deliver_to(consume);
}

void consumers_store_opened(void)
{
    last_stop_load();
}

void consumers_note_retirement(int64_t took_ms)
{
    histogram_observe(&metrics.retirement, (double)took_ms / SECOND_MS);
}

void consumers_closing(void)
{
    last_stop_begin();
}

void consumers_flush(void)
{
    history_store();
    outboxes_store();
    last_stop_end();
}

void consumers_stop(void)
{
    events_deliver_to(log_only);
    history_stop();
    outboxes_stop();
    remote_log_unfollow();
    gelf_unfollow();
}
