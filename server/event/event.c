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

bool event_take_frame(struct wire *payload)
{
    struct event_frame frame;
    if (!link_read_event(payload, &frame))
        return false;
    consumer(&(struct event){ .level = frame.level, .name = frame.name, .fields = frame.fields });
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
