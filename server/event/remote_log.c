#include "server/event/remote_log.h"

#include <string.h>

#include "proto/msgpack.h"
#include "server/event/datagram.h"
#include "server/hook/hook.h"

enum { RESPONSE_LIMIT = 312 };

static struct datagram_target target;

static void copy_key(json_t *entry, const char *from, const char *to)
{
    json_t *value = json_object_get(entry, from);
    if (value != NULL && json_object_get(entry, to) == NULL)
        json_object_set(entry, to, value);
}

static void rename_key(json_t *entry, const char *from, const char *to)
{
    copy_key(entry, from, to);
    json_object_del(entry, from);
}

static void adapt_attempt(json_t *entry)
{
    bool secure = json_object_get(entry, "tls") != NULL;
    rename_key(entry, "tls", "tlsVersion");
    json_object_set_new(entry, "tls", json_boolean(secure));
    json_object_set_new(entry, "secure", json_boolean(secure));
    rename_key(entry, "message-id", "messageId");
    copy_key(entry, "from", "returnPath");
    if (json_object_get(entry, "nextattempt") != NULL)
        copy_key(entry, "attempt", "defcount");
    struct span response = json_span(json_object_get(entry, "response"));
    if (response.len > RESPONSE_LIMIT)
        json_object_set_new(entry, "response", json_of_span(span_head(response, RESPONSE_LIMIT)));
}

static void adapt_arrival(json_t *entry)
{
    if (json_object_get(entry, "from") != NULL &&
        json_span(json_object_get(entry, "from")).len == 0)
        json_set_text(entry, "from", "<>");
}

static void adapt_refusal(json_t *entry)
{
    adapt_arrival(entry);
    rename_key(entry, "cause", "error");
    copy_key(entry, "response", "error");
}

static void adapt_drop(json_t *entry)
{
    rename_key(entry, "cause", "reason");
    copy_key(entry, "to", "recipient");
    rename_key(entry, "suppressedAddress", "suppressed address");
    rename_key(entry, "suppressedDomain", "suppressed domain");
}

static void adapt_notice(json_t *entry)
{
    json_set_text(entry, "queued", json_object_get(entry, "notice") != NULL ? "yes" : "no");
    rename_key(entry, "type", "bounceType");
    rename_key(entry, "notice", "bounceId");
    rename_key(entry, "cause", "error");
}

/* Other events keep their names and keys. */
static const struct {
    const char *name, *action;
    void (*adapt)(json_t *entry);
} adapted[] = {
    { "QUEUED", "QUEUED", adapt_arrival },
    { "ACCEPTED", "ACCEPTED", adapt_attempt },
    { "DEFERRED", "DEFERRED", adapt_attempt },
    { "REJECTED", "REJECTED", adapt_attempt },
    { "DISCARDED", "NOQUEUE", adapt_refusal },
    { "REFUSED", "NOQUEUE", adapt_refusal },
    { "NOQUEUE", "NOQUEUE", adapt_refusal },
    { "DROP", "DROP", adapt_drop },
    { "DELETED", "DELETED", adapt_drop },
    { "QUEUE_BOUNCE", "QUEUE_BOUNCE", adapt_notice },
    { "BOUNCE_SEND_FAILED", "QUEUE_BOUNCE", adapt_notice },
};

static json_t *entry_of(const struct event *event)
{
    json_t *entry = json_object();
    json_set_text(entry, "action", event->name);
    event_add_to_json(event, entry);
    for (size_t i = 0; i < COUNT_OF(adapted); i++) {
        if (strcmp(adapted[i].name, event->name) == 0) {
            json_set_text(entry, "action", adapted[i].action);
            adapted[i].adapt(entry);
        }
    }
    return entry;
}

bool remote_log_is_wanted(void)
{
    return target.followed || hook_wanted(HOOK_LOG_ENTRY);
}

void remote_log_consume(const struct event *event)
{
    if (!remote_log_is_wanted() || event_text(event, "id").len == 0)
        return;
    json_t *entry = entry_of(event);
    if (target.followed) {
        struct buf packed = { 0 };
        msgpack_write_flat(entry, &packed);
        datagram_send(&target, buf_peek(&packed));
        buf_free(&packed);
    }
    if (hook_wanted(HOOK_LOG_ENTRY))
        hook_announce(HOOK_LOG_ENTRY, &(struct hook_arguments){ .values = { entry } });
    json_decref(entry);
}

void remote_log_open(const struct config *config)
{
    if (config->events.remote.port != 0)
        datagram_aim(&target, &config->events.remote);
}

struct endpoint remote_log_address(void)
{
    return target.address;
}

void remote_log_inherit(const struct endpoint *address)
{
    target.address = *address;
}

void remote_log_follow(const struct config *config)
{
    remote_log_unfollow();
    if (config->events.remote.port != 0)
        datagram_follow(&target, &config->events.remote);
}

void remote_log_unfollow(void)
{
    datagram_unfollow(&target);
}
