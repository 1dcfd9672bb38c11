#include "server/queue/events/consumers.h"

#include "server/event/gelf.h"
#include "server/event/remote_log.h"
#include "server/queue/events/history.h"
#include "server/queue/events/history_upkeep.h"
#include "server/queue/events/metrics.h"
#include "server/queue/events/outbox.h"
#include "server/queue/events/tag_counts.h"
#include "server/queue/events/tenant_webhooks.h"
#include "server/queue/events/webhooks.h"

static const struct queue_context *context;

static void consume(const struct event *event)
{
    if (failed_login_take(event, context->metrics->failed_logins))
        return;
    metrics_consume(event);
    history_consume(event);
    tag_counts_consume(context, event);
    webhooks_consume(event);
    gelf_consume(event);
    remote_log_consume(event);
}

static void log_only(const struct event *event)
{
}

bool consumers_want_details(void)
{
    const struct events_config *settings = &context->config->events;
    return settings->history || settings->gelf.enabled || webhooks_exist() ||
           remote_log_is_wanted();
}

void consumers_configure(void)
{
    gelf_follow(context->config);
    remote_log_follow(context->config);
    webhooks_configure(context);
    history_upkeep_soon();
}

void consumers_start(const struct queue_context *queue)
{
    context = queue;
    history_start(context);
    outboxes_start(context);
    tenant_webhooks_start(context);
    consumers_configure();
    events_deliver_to(consume);
}

void consumers_flush(void)
{
    history_store();
    outboxes_store();
    metrics_end_stop(context);
}

void consumers_stop(void)
{
    events_deliver_to(log_only);
    history_stop();
    outboxes_stop();
    tenant_webhooks_stop();
    remote_log_unfollow();
    gelf_unfollow();
}
