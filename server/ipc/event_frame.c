#include "server/ipc/event_frame.h"

enum field_kind { AS_TEXT, AS_NUMBER, AS_BOOLEAN };

void link_send_event(struct channel *channel, const struct event_frame *event)
{
    struct buf *out = channel_begin(channel, LINK_EVENT);
    wire_put_int(out, event->level);
    wire_put_text(out, event->name);
    for (const struct log_field *field = event->fields; field->key != NULL; field++) {
        wire_put_text(out, field->key);
        wire_put_int(out, field->is_boolean ? AS_BOOLEAN : field->is_number ? AS_NUMBER : AS_TEXT);
        if (field->is_number)
            wire_put_int(out, field->number);
        else
            wire_put_span(out, field->text);
    }
    channel_end(channel);
}

bool link_read_event(struct wire *in, struct event_frame *event)
{
    event->level = (enum log_level)wire_int_below(in, LEVEL_DEBUG + 1);
    event->name = wire_text(in);
    struct log_field *field = event->fields;
    for (; wire_more(in) && field < event->fields + EVENT_FRAME_FIELDS; field++) {
        const char *key = wire_text(in);
        int64_t kind = wire_int_below(in, AS_BOOLEAN + 1);
        *field = kind == AS_BOOLEAN  ? FIELD_BOOL(key, wire_int(in) != 0)
                 : kind == AS_NUMBER ? FIELD_INT(key, wire_int(in))
                                     : FIELD_SPAN(key, wire_span(in));
    }
    field->key = NULL;
    return wire_finished(in) && event->level != LEVEL_SILENT;
}
