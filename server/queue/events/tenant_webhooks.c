#include "server/queue/events/tenant_webhooks.h"

#include <string.h>

#include "server/net/address_class.h"
#include "server/net/services.h"
#include "server/queue/client/records.h"
#include "server/queue/events/poster.h"
#include "server/queue/tenant/journal.h"

#define SHELF "tenant-outboxes" /* A key's prefix is "TENANT WEBHOOK-ID KIND", and a tab. */
#define MAX_AGE_MS (3 * DAY_MS)

enum { BATCH_SIZE = 100, BATCH_MS = 1000, TIMEOUT_MS = 10000, SEARCH_EVERY_MS = 15000 };

struct open_webhook {
    LIST_ENTRY(open_webhook) link;
    struct index_entry entry;
    char *tenant, *id;
    json_t *settings; /* As last applied; NULL once it has been deleted. */
    struct outbox *events, *refused;
};

static const struct queue_context *context;
static LIST_HEAD(, open_webhook) open_webhooks = LIST_HEAD_INITIALIZER(open_webhooks);
static struct index by_id;
static struct timer next_search;
/* By allowPrivate. A shared client would lend a guarded request an unguarded one's connection. */
static struct http_client *clients[2];

const char *tenant_webhook_objection(void *ignored, const struct endpoint *address)
{
    /* These carry an IPv4 address, which a gateway may take to be a private one. */
    static const char *const translated[] = { "::/96", "::ffff:0:0:0/96", "64:ff9b::/32",
                                              "2001::/32", "2002::/16" };
    for (size_t i = 0; i < COUNT_OF(translated); i++) {
        struct network network;
        if (network_parse(span_of(translated[i]), &network) && network_contains(&network, address))
            return "stands for an IPv4 address";
    }
    if (address_classify(address) != ADDRESS_PUBLIC || address_is_this_machine(address))
        return "is local, private or reserved";
    return NULL;
}

static void configure(struct open_webhook *open, const json_t *webhook)
{
    json_decref(open->settings);
    open->settings = json_deep_copy(webhook);
    if (webhook == NULL) {
        outbox_close(open->events);
        outbox_close(open->refused);
        return;
    }
    bool allow_private = json_is_true(json_object_get(webhook, "allowPrivate"));
    if (clients[allow_private] == NULL)
        clients[allow_private] = http_client_new(services_resolver(), NULL);
    struct outbox_settings settings = {
        .url = text_in(webhook, "url"),
        .secret = text_in(webhook, "secret"),
        .client = clients[allow_private],
        .objection = allow_private ? NULL : tenant_webhook_objection,
        .batch_size = 1,
        .batch_ms = BATCH_MS,
        .timeout_ms = TIMEOUT_MS,
        .max_age_ms = MAX_AGE_MS,
    };
    outbox_configure(open->refused, &settings);
    settings.batch_size = BATCH_SIZE;
    settings.refused = open->refused;
    outbox_configure(open->events, &settings);
}

static struct outbox *new_outbox(const struct open_webhook *open, const char *name,
                                 const char *kind)
{
    char *label = xasprintf("%s.tenants.%s.%s", kind, open->tenant, name);
    char *prefix = xasprintf("%s %s %s\t", open->tenant, open->id, kind);
    struct outbox *outbox = outbox_new(label, SHELF, prefix);
    free(label);
    free(prefix);
    return outbox;
}

static struct open_webhook *open_webhook(const char *tenant, const char *name,
                                         const json_t *webhook)
{
    struct open_webhook *open = index_find(&by_id, span_of(text_in(webhook, "id")));
    if (open == NULL) {
        open = xmalloc(sizeof *open);
        *open = (struct open_webhook){ .tenant = xstrdup(tenant),
                                       .id = xstrdup(text_in(webhook, "id")) };
        open->events = new_outbox(open, name, "webhooks");
        open->refused = new_outbox(open, name, "refused");
        index_add(&by_id, &open->entry, span_of(open->id), open);
        LIST_INSERT_HEAD(&open_webhooks, open, link);
    }
    if (open->settings == NULL)
        configure(open, webhook);
    return open;
}

static void open_webhook_free(struct open_webhook *open)
{
    index_remove(&by_id, &open->entry);
    LIST_REMOVE(open, link);
    outbox_free(open->events);
    outbox_free(open->refused);
    json_decref(open->settings);
    free(open->tenant);
    free(open->id);
    free(open);
}

static json_t *webhooks_of(const char *tenant_name)
{
    const struct tenant *tenant = tenant_find(tenant_name);
    return tenant != NULL ? json_object_get(tenant->document, "webhooks") : NULL;
}

static const json_t *find_by_id(const char *tenant_name, struct span id, const char **name)
{
    json_t *webhooks = webhooks_of(tenant_name), *webhook;
    json_object_foreach (webhooks, *name, webhook)
        if (span_equal(span_of(text_in(webhook, "id")), id))
            return webhook;
    return NULL;
}

static void on_tenant_changed(const char *tenant_name)
{
    struct open_webhook *open;
    LIST_FOREACH (open, &open_webhooks, link) {
        if (tenant_name != NULL && strcmp(open->tenant, tenant_name) != 0)
            continue;
        const char *name;
        const json_t *webhook = find_by_id(open->tenant, span_of(open->id), &name);
        if (!json_equal(webhook, open->settings))
            configure(open, webhook);
    }
    if (tenant_name == NULL && tenant_count() > 0 && timer_running(&next_search))
        timer_start(&next_search, 0);
}

static bool wants(const json_t *webhook, const char *event_name)
{
    const json_t *events = json_object_get(webhook, "events");
    for (size_t i = 0; i < json_array_size(events); i++) {
        struct span wanted = json_span(json_array_get(events, i));
        if (span_is(wanted, "*") || span_is(wanted, event_name))
            return true;
    }
    return false;
}

size_t tenant_webhooks_for(struct span tenant_name, const char *event_name,
                           struct outbox *outboxes[TENANT_WEBHOOKS_LIMIT])
{
    char tenant[TENANT_NAME_LIMIT + 1];
    if (tenant_name.len == 0 || !span_copy(tenant, sizeof tenant, tenant_name))
        return 0;
    size_t count = 0;
    const char *name;
    json_t *webhooks = webhooks_of(tenant), *webhook;
    json_object_foreach (webhooks, name, webhook)
        if (count < TENANT_WEBHOOKS_LIMIT && wants(webhook, event_name))
            outboxes[count++] = open_webhook(tenant, name, webhook)->events;
    return count;
}

const struct outbox *tenant_webhook_outbox(const json_t *webhook)
{
    const struct open_webhook *open = index_find(&by_id, span_of(text_in(webhook, "id")));
    return open != NULL ? open->events : NULL;
}

/* The records of a webhook that has been deleted are left to expire. */
static void wake_owner_of(struct span prefix)
{
    char *tenant = span_dup(span_cut(&prefix, ' '));
    const char *name;
    const json_t *webhook = find_by_id(tenant, span_cut(&prefix, ' '), &name);
    if (webhook != NULL) {
        struct open_webhook *open = open_webhook(tenant, name, webhook);
        poster_patrol((span_is(prefix, "refused") ? open->refused : open->events)->poster);
    }
    free(tenant);
}

/* Visits the first record of each outbox. */
static void on_record_seen(void *arg, enum store_result result, struct wire *records)
{
    struct store_record record;
    if (!store_record_next(records, &record)) {
        timer_start(&next_search, SEARCH_EVERY_MS);
        return;
    }
    struct span key = span_of(record.key), prefix = span_cut(&key, '\t');
    wake_owner_of(prefix);
    char *beyond = xasprintf("%.*s%c", SPAN_ARG(prefix), '\t' + 1);
    records_from(context->reader, SHELF, beyond, 1, 0, on_record_seen, &next_search);
    free(beyond);
}

static void search(void *arg)
{
    for (struct open_webhook *next, *each = LIST_FIRST(&open_webhooks); each != NULL; each = next) {
        next = LIST_NEXT(each, link);
        if (each->settings == NULL && outbox_is_stored(each->events) &&
            outbox_is_stored(each->refused))
            open_webhook_free(each);
    }
    if (tenant_count() > 0)
        records_from(context->reader, SHELF, "", 1, 0, on_record_seen, &next_search);
    else
        timer_start(&next_search, SEARCH_EVERY_MS);
}

void tenant_webhooks_start(const struct queue_context *queue)
{
    context = queue;
    timer_init(&next_search, search, NULL);
    timer_start(&next_search, SEARCH_EVERY_MS);
    tenants_watch(on_tenant_changed);
}

void tenant_webhooks_stop(void)
{
    timer_stop(&next_search);
    store_client_cancel(context->reader, &next_search);
    for (struct open_webhook *open; (open = index_any(&by_id)) != NULL;)
        open_webhook_free(open);
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        http_client_free(&clients[i]);
}
