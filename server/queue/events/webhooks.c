#include "server/queue/events/webhooks.h"

#include <string.h>

#include "proto/tags.h"
#include "server/config/settings.h"
#include "server/net/http_client.h"
#include "server/queue/events/outbox.h"
#include "server/queue/events/serial.h"
#include "server/queue/events/tenant_webhooks.h"
#include "server/queue/tenant/registry.h"

#define BOUNCE_TIMEOUT_MS (15 * SECOND_MS)
#define BOUNCE_MAX_AGE_MS (30 * DAY_MS)

struct webhook {
    struct outbox *outbox;
    const struct toml *events;
};

static const struct queue_context *context;
static struct webhook *webhooks;
static size_t webhook_count;
static struct outbox *bounces;
static json_t *prepared; /* QUEUED events by message id. */

static struct webhook webhook_of(const struct toml *entry)
{
    struct outbox_settings batches = { .url = node_text(node_at(entry, "url")),
                                       .secret = node_text(node_at(entry, "secret")),
                                       .batch_size = node_at(entry, "batchSize")->integer,
                                       .batch_ms = node_at(entry, "batchTime")->integer,
                                       .timeout_ms = node_at(entry, "timeout")->integer,
                                       .max_age_ms = node_at(entry, "maxAge")->integer };
    struct outbox_settings singly = batches;
    singly.batch_size = 1;
    char *name = xasprintf("refused.webhooks.%s", entry->key.ptr);
    batches.refused = outbox_open(name, &singly);
    free(name);
    name = xasprintf("webhooks.%s", entry->key.ptr);
    struct webhook webhook = { outbox_open(name, &batches), node_at(entry, "events") };
    free(name);
    return webhook;
}

void webhooks_configure(const struct queue_context *queue)
{
    context = queue;
    const struct config *config = context->config;
    for (struct outbox *outbox = NULL; (outbox = outbox_next(outbox)) != NULL;)
        outbox_close(outbox);
    const struct toml *entries = node_at(config->tree, "webhooks");
    free(webhooks);
    webhooks = xcalloc(toml_count(entries) + 1, sizeof *webhooks);
    webhook_count = 0;
    for (const struct toml *entry = toml_first(entries); entry != NULL; entry = toml_next(entry))
        webhooks[webhook_count++] = webhook_of(entry);

    struct outbox_settings forms = { .url = config->events.http_bounce_url,
                                     .batch_size = 1,
                                     .timeout_ms = BOUNCE_TIMEOUT_MS,
                                     .max_age_ms = BOUNCE_MAX_AGE_MS };
    bounces = config->events.http_bounce ? outbox_open("core/http-bounce", &forms) : NULL;
}

static bool wants(const struct webhook *webhook, const char *name)
{
    for (const struct toml *each = toml_first(webhook->events); each != NULL;
         each = toml_next(each))
        if (span_is(each->text, "*") || span_is(each->text, name))
            return true;
    return false;
}

bool webhooks_exist(void)
{
    return webhook_count > 0 || tenant_count() > 0;
}

bool webhooks_want(const char *event_name, struct span tenant)
{
    struct outbox *own[TENANT_WEBHOOKS_LIMIT];
    for (size_t i = 0; i < webhook_count; i++)
        if (wants(&webhooks[i], event_name))
            return true;
    return tenant_webhooks_for(tenant, event_name, own) > 0;
}

static json_t *entry_of(const struct event *event)
{
    char serial[SERIAL_SIZE];
    json_t *entry = json_object();
    json_set_text(entry, "eventId", serial_new(serial));
    json_set_text(entry, "event", event->name);
    json_object_set_new(entry, "time", json_of_time(context_now_ms(context)));
    json_set_text(entry, "node", context->config->queue.instance_id);
    event_add_to_json(event, entry);
    tags_show_as_array(entry);
    return entry;
}

/* With a node, the entry goes behind those that this one has stored. */
static void add(struct outbox *outbox, const char *node, struct span text, bool bounded)
{
    if (node != NULL)
        outbox_add_for(outbox, node, text);
    else
        outbox_add(outbox, text, bounded);
}

static void post(const char *event_name, const json_t *entry, const char *node, bool bounded)
{
    struct buf text = { 0 };
    json_write(entry, &text);
    for (size_t i = 0; i < webhook_count; i++)
        if (wants(&webhooks[i], event_name))
            add(webhooks[i].outbox, node, buf_peek(&text), bounded);
    struct outbox *own[TENANT_WEBHOOKS_LIMIT];
    size_t count = tenant_webhooks_for(span_of(json_get_text(entry, "tenant")), event_name, own);
    for (size_t i = 0; i < count; i++)
        add(own[i], node, buf_peek(&text), bounded);
    buf_free(&text);
}

void webhooks_consume(const struct event *event)
{
    if (!webhooks_exist() || !webhooks_want(event->name, event_text(event, "tenant")))
        return;
    json_t *entry = entry_of(event);
    const json_t *earlier =
        strcmp(event->name, "QUEUED") == 0 ? webhooks_prepared(json_get_text(entry, "id")) : NULL;
    post(event->name, earlier != NULL ? earlier : entry, NULL,
         earlier != NULL || event->changes_row);
    json_decref(entry);
}

void webhooks_prepare(const struct event *queued)
{
    json_t *entry = entry_of(queued);
    if (prepared == NULL)
        prepared = json_object();
    json_object_set_new(prepared, json_get_text(entry, "id"), entry);
}

json_t *webhooks_prepared(const char *id)
{
    return json_object_get(prepared, id);
}

void webhooks_forget(const char *id)
{
    json_object_del(prepared, id);
}

void webhooks_post_prepared(const json_t *entry)
{
    const char *node = json_get_text(entry, "node");
    if (node != NULL)
        post("QUEUED", entry, node, true);
}

bool webhooks_want_bounces(void)
{
    return bounces != NULL;
}

void webhooks_add_bounce(const json_t *bounce)
{
    static const char *const keys[] = { "id",       "sessionId", "to",       "seq", "returnPath",
                                        "category", "time",      "response", "fbl" };
    struct buf form = { 0 }, number = { 0 };
    json_write(json_object_get(bounce, "time"), &number);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        http_form_add(&form, keys[i],
                      strcmp(keys[i], "time") == 0 ? buf_text(&number)
                                                   : json_get_text(bounce, keys[i]));
    outbox_add(bounces, buf_peek(&form), true);
    buf_free(&form);
    buf_free(&number);
}
