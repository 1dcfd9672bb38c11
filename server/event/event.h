/* server/event/event.h - something happened to a message. It is logged where it happened, and the
 * queue process hands it to GELF, the UDP log, webhooks, the history, the metrics and the log:entry
 * hook. Any process with a channel to the queue may emit. Everything is borrowed for the call.
 *     event_emit("SPAMCHECK", FIELD_TEXT("id", id), FIELD_TEXT("result", action)); */
#ifndef GODWIT_SERVER_EVENT_EVENT_H
#define GODWIT_SERVER_EVENT_EVENT_H

#include "base/json.h"
#include "base/log.h"
#include "base/wire.h"

struct event {
    enum log_level level;
    const char *name;
    const struct log_field *fields;  /* Ends with a NULL key. */
    const struct log_field *details; /* More of them, for all but the log. May be NULL. */
    struct span conversation;        /* A trace, for the history; in the queue process only. */
    bool changes_row; /* Its row is changed next, so memory bounds how many there are. */
};

void event_publish(const struct event *event);
#define event_emit_at(event_level, event_name, ...)                                                \
    event_publish(&(struct event){                                                                 \
        .level = (event_level), .name = (event_name), .fields = FIELDS(__VA_ARGS__) })
#define event_emit(name, ...) event_emit_at(LEVEL_INFO, name, __VA_ARGS__)

/* For consumers */

/* Visits the fields that are set, then the details. Start with NULL; NULL at the end. */
const struct log_field *event_next_field(const struct event *event, const struct log_field *last);
struct span event_text(const struct event *event, const char *key); /* Empty if there is none. */
json_t *event_field_to_json(const struct log_field *field);
void event_add_to_json(const struct event *event, json_t *object); /* Keeps keys that it has. */

/* Makes this the queue process: its events go to consume. */
void events_deliver_to(void (*consume)(const struct event *event));
bool event_take_frame(struct wire *payload); /* For LINK_EVENT. False if malformed. */

#endif
