#include "server/event/event.h"

#include <string.h>

#include "server/ipc/call.h"
#include "server/ipc/event_frame.h"

static void (*consumer)(const struct event *event);

const struct log_field *event_next_field(const struct event *event, const struct log_field *last)
{
    const struct log_field *field = last != NULL ? last + 1 : event->fields;
    while (field->key != NULL && !field_is_set(field))
        field++;
    if (field->key != NULL)
        return field;
    const struct log_field *end = event->fields;
    while (end->key != NULL)
        end++;
    if (field != end || event->details == NULL)
        return NULL;
    for (field = event->details; field->key != NULL; field++)
        if (field_is_set(field))
            return field;
    return NULL;
}

struct span event_text(const struct event *event, const char *key)
{
    for (const struct log_field *field = NULL; (field = event_next_field(event, field)) != NULL;)
        if (strcmp(field->key, key) == 0)
            return field->text;
    return SPAN("");
}

json_t *event_field_to_json(const struct log_field *field)
{
    if (field->is_boolean)
        return json_boolean(field->number != 0);
    return field->is_number ? json_integer(field->number) : json_of_span(field->text);
}

void event_add_to_json(const struct event *event, json_t *object)
{
    for (const struct log_field *field = NULL; (field = event_next_field(event, field)) != NULL;)
        if (json_object_get(object, field->key) == NULL)
            json_object_set_new(object, field->key, event_field_to_json(field));
}

static void tell(const struct event *event)
{
    struct channel *queue = calls_channel();
    struct event_frame frame = { .level = event->level, .name = event->name };
    const struct log_field *field = NULL;
    for (size_t i = 0; i < EVENT_FRAME_FIELDS && (field = event_next_field(event, field)); i++)
        frame.fields[i] = *field;
    if (queue != NULL)
        link_send_event(queue, &frame);
}

/* Webhooks, the history and the figures take these as facts about queued mail or the relay, which
 * only the queue process knows. */
static bool is_for_the_queue_to_tell(const struct event *event)
{
    static const char *const names[] = {
        "QUEUED",
        "STORED",
        "ACCEPTED",
        "DEFERRED",
        "REJECTED",
        "POSTPONED",
        "DELETED",
        "HELD",
        "UNHELD",
        "RETRIED",
        "REROUTED",
        "PAUSED",
        "RESUMED",
        "SUPPRESSED",
        "UNSUPPRESSED",
        "COLLECTED",
        "QUEUE_BOUNCE",
        "SKIPBOUNCE",
        "BOUNCE_SEND_FAILED",
        "TRANSCRIPT",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (span_is(span_of(event->name), names[i]))
            return true;
    return span_starts(span_of(event->name), "TENANT_") ||
           (span_is(span_of(event->name), "DROP") && event_text(event, "seq").len > 0);
}

bool event_take_frame(struct wire *payload)
{
    struct event_frame frame;
    if (!link_read_event(payload, &frame))
        return false;
    struct event event = { .level = frame.level, .name = frame.name, .fields = frame.fields };
    if (!is_for_the_queue_to_tell(&event))
        consumer(&event);
    return true;
}

void events_deliver_to(void (*consume)(const struct event *event))
{
    consumer = consume;
}

void event_publish(const struct event *event)
{
    log_fields(event->level, event->name, event->fields);
    if (consumer != NULL)
        consumer(event);
    else
        tell(event);
}
