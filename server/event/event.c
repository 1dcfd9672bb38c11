#include "server/event/event.h"

#include <string.h>

#include "server/ipc/call.h"

enum { TOLD_FIELDS_LIMIT = 64 };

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
    json_t *fields = json_object();
    event_add_to_json(event, fields);
    tell_queue("event", json_pack("{sosiso}", "name", json_of_text(event->name), "level",
                                  (int)event->level, "fields", fields));
}

void event_take_told(json_t *parameters)
{
    struct log_field fields[TOLD_FIELDS_LIMIT + 1] = { 0 };
    size_t count = 0;
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(parameters, "fields"), key, value) {
        if (count == TOLD_FIELDS_LIMIT)
            break;
        fields[count++] = json_is_boolean(value)   ? FIELD_BOOL(key, json_is_true(value))
                          : json_is_integer(value) ? FIELD_INT(key, json_integer_value(value))
                                                   : FIELD_SPAN(key, json_span(value));
    }
    int64_t level = json_get_int(parameters, "level");
    const char *name = json_get_text(parameters, "name");
    if (name != NULL && level >= LEVEL_ERROR && level <= LEVEL_DEBUG)
        consumer(&(struct event){ .level = (enum log_level)level, .name = name, .fields = fields });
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
